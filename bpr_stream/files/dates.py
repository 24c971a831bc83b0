"""Converts a file's time cells to Unix microseconds: ISO 8601, Unix time, and what databases and spreadsheets write."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from itertools import combinations, repeat
from operator import floordiv, itemgetter, sub
from pathlib import Path

import msgspec

from bpr_stream.errors import InputError, RejectedError
from bpr_stream.events.times import is_implausible
from bpr_stream.events.values import Failures, each, joined
from bpr_stream.files.table import CHUNK_ROWS, Column
from bpr_stream.text.times import EPOCH, ORDERS, as_iso, match_time, needs_order, readings, to_time_us

_ORDER_NAMES = {"mdy": "the month", "dmy": "the day", "ymd": "the year"}
_USUAL_US = range(to_time_us("1990-01-01"), to_time_us("2200-01-01"))
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]+)?")
_DIGIT_DATE = re.compile(r"(19\d\d|2[01]\d\d|9999)(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d)?)?(?:\.0+)?")
_DAY_NUMBERS = range(32_874, 51_136)  # a spreadsheet's days from 1990 to 2039
_DAY_OF_1970 = 25_569
# The shares of a column's numbers that must be such dates.
_DATE_SHARE = 0.6
_DAY_SHARE = 0.99

_decode_wholes = msgspec.json.Decoder(list[int]).decode

# Gives the time of a number that is no Unix time, or None if it has another form.
NumberForm = Callable[[str], int | None]


class DateOrders:
    """Which of day, month and year comes first in one file, as far as its dates tell."""

    def __init__(self, path: Path, cells: Iterable[tuple[int, object]]) -> None:
        self.possible = set(ORDERS)
        self._path = path
        # For two orders, the first date that they read differently.
        self._ambiguities: dict[tuple[str, str], tuple[int, re.Match[str]]] = {}
        for line, cell in cells:
            match = match_time(cell)
            if not match or not needs_order(match) or not (days := readings(match)):
                continue
            if not self.possible & days.keys():
                raise InputError(
                    f"{path}, line {line}: {match.string!r} has its parts in another order than the dates above it, "
                    "so no format fits every row. Export the dates as in 2026-03-14, or put each order in a file of "
                    "its own."
                )
            self.possible &= days.keys()
            for one, other in combinations(sorted(self.possible), 2):
                if days[one] != days[other]:
                    self._ambiguities.setdefault((one, other), (line, match))

    def settle(self, others: Iterable["DateOrders"]) -> str:
        """Choose this file's order. If its own dates cannot tell, as with one day's events, follow the other files."""
        orders = self.possible.intersection(*(other.possible for other in others)) or self.possible
        ambiguities = [example for pair, example in self._ambiguities.items() if orders.issuperset(pair)]
        if not ambiguities:
            return min(orders)
        line, match = ambiguities[0]
        firsts = " or ".join(_ORDER_NAMES[order] for order in sorted(orders))
        ways = " or ".join(
            f"--set {shlex.quote(f'files.time_format={_format(match, order)}')}" for order in sorted(orders)
        )
        raise InputError(
            f"{self._path}, line {line}: {match.string!r} is ambiguous, as no date tells whether {firsts} comes "
            f"first. Choose with {ways}."
        )


class TimeColumn:
    """Reads the cells of one column of times.

    `cells` starts a pass over the column's lines and cells. One is made only once a cell is met whose meaning depends
    on the others, such as 1/2/2026 or 46095.5. `peers` are the columns of the files that are read with it.
    """

    def __init__(
        self,
        path: Path,
        time_format: str | None,
        cells: Callable[[], Iterable[tuple[int, object]]],
        peers: Sequence["TimeColumn"] = (),
    ) -> None:
        self._path = path
        # `strptime` would accept the machine's own zone for %Z, and then take it for UTC.
        self._format = time_format and time_format.replace("%Z", "UTC")
        if self._format:
            _check(self._format)
        self._cells = cells
        self._peers = peers
        self._is_spelled = False  # whether it has dates such as 1/2/2026, which are then looked for first

    def read_all(self, cells: Column, failures: Failures) -> Column:
        """A column of whole Unix times or of ISO 8601, the common cases, is converted at once."""
        with suppress(ValueError, TypeError, OverflowError, RejectedError):
            if not self._format:
                is_whole = type(cells[0]) is int or joined(cells).encode().isdigit()
                return self._read_whole(cells) if is_whole else _read_iso(cells)
        return each(["" if cell is None else cell for cell in cells], self.read, failures)

    def _read_whole(self, cells: Column) -> list[int]:
        """Only the extremes are checked. Raises ValueError unless all are Unix times of one unit."""
        is_text = type(cells[0]) is str
        numbers = _decode_wholes(f"[{','.join(cells)}]") if is_text else msgspec.convert(cells, list[int])
        low = min(numbers)
        high = max(numbers)
        scale = to_time_us(low) // low if low > 0 else 0
        is_usual = low * scale in _USUAL_US and high * scale in _USUAL_US
        if not (scale and to_time_us(high) == high * scale and (is_usual or not self._number_form)):
            raise ValueError
        return [number * scale for number in numbers]

    def read(self, cell: object) -> int:
        """Raises RejectedError."""
        if cell == "":
            raise RejectedError("bad_timestamp", "The row has no timestamp.")
        if self._format and isinstance(cell, str | int):
            return _formatted(str(cell).strip(), self._format)
        if self._is_spelled and isinstance(cell, str) and _needs_order(cell):
            return _spelled(cell, self._order)
        try:
            time_us = to_time_us(cell)
        except RejectedError:
            if not isinstance(cell, str):
                raise
            self._is_spelled = self._is_spelled or _needs_order(cell)
            return _spelled(cell, self._order if _needs_order(cell) else None)
        if time_us in _USUAL_US or not (text := _number_text(cell)) or not self._number_form:
            return time_us
        meant_us = self._number_form(text)
        if meant_us is None:
            raise RejectedError("bad_timestamp", f"The timestamp {text} is no date, as the others of its column are.")
        return meant_us

    @cached_property
    def _orders(self) -> DateOrders:
        return DateOrders(self._path, self._cells())

    @cached_property
    def _order(self) -> str:
        return self._orders.settle(peer._orders for peer in self._peers)

    @cached_property
    def _number_form(self) -> NumberForm | None:
        """What reads the column's numbers, if they are not Unix times."""
        fits = Counter[NumberForm]({_digit_date_us: 0, _day_number_us: 0})
        count = 0
        for count, text in enumerate(filter(None, (_number_text(cell) for _, cell in self._cells())), 1):
            for form in fits:
                fits[form] += form(text) is not None
            if count == CHUNK_ROWS and not fits.total():
                break
        [(form, fitting)] = fits.most_common(1)
        # Seconds or a counter may pass through the range of day numbers, but hardly through valid dates.
        share = _DATE_SHARE if form is _digit_date_us else _DAY_SHARE
        return form if fitting > share * count else None


def _read_iso(cells: Column) -> list[int]:
    """Raises ValueError or TypeError unless all are times in ISO 8601, with a zone in all or in none."""
    moments = list(map(datetime.fromisoformat, cells))
    if set(map(itemgetter(4), cells)) != {"-"}:  # digits alone are Unix time
        raise ValueError
    epoch = EPOCH if moments[0].tzinfo else EPOCH.replace(tzinfo=None)
    return list(map(floordiv, map(sub, moments, repeat(epoch)), repeat(timedelta(microseconds=1))))


def _number_text(cell: object) -> str | None:
    text = str(cell).strip()
    return text if _NUMBER.fullmatch(text) else None


@lru_cache(maxsize=1024)
def _digit_date_us(text: str) -> int | None:
    """The time of 20260314, 202603142005 or 20260314200500."""
    match = _DIGIT_DATE.fullmatch(text)
    if match:
        with suppress(RejectedError):
            return to_time_us("{}-{}-{}T{}:{}:{}".format(*match.groups("00")))
    return None


def _day_number_us(text: str) -> int | None:
    """To the nearest second, as a spreadsheet shows it."""
    days = float(text)
    return round((days - _DAY_OF_1970) * 86_400) * 1_000_000 if int(days) in _DAY_NUMBERS else None


@lru_cache(maxsize=1024)  # baskets and bursts repeat their time
def _formatted(text: str, pattern: str) -> int:
    with suppress(ValueError):
        return to_time_us(datetime.strptime(text, pattern).isoformat())
    # Other rows may leave out the seconds, and other files hold other forms. But a bad 20261340 is not Unix time.
    if not (text.isdigit() and re.fullmatch("(%[a-zA-Z])+", pattern)):
        with suppress(RejectedError):
            return to_time_us(as_iso(text, _order_of(pattern)))
    raise RejectedError("bad_timestamp", f"The timestamp {text!r:.60} does not fit {pattern!r}.")


@lru_cache(maxsize=1024)
def _needs_order(text: str) -> bool:
    match = match_time(text)
    return bool(match and needs_order(match) and readings(match))


@lru_cache(maxsize=1024)
def _spelled(text: str, order: str | None) -> int:
    with suppress(RejectedError):
        return to_time_us(as_iso(text, order))
    raise RejectedError("bad_timestamp", f"The timestamp {text!r:.60} is not a time in a known form.")


def _check(time_format: str) -> None:
    try:
        datetime.strptime(datetime(2026, 3, 1, tzinfo=UTC).strftime(time_format), time_format)
    except (ValueError, re.error) as error:
        raise InputError(
            f"files.time_format is {time_format!r}, which cannot be used: {error}. "
            "Write it as in --set 'files.time_format=%d/%m/%Y %H:%M'."
        ) from None


def looks_like_time(cell: object, now_us: float) -> bool:
    """Whether a cell is a date in any order, or a number that is a plausible Unix time."""
    match = match_time(cell)
    if match and readings(match):
        return True
    try:
        return not is_implausible(to_time_us(cell), now_us)
    except RejectedError:
        return False


def _order_of(pattern: str) -> str:
    return "".join(re.findall("%([dmyY])", pattern)).lower()


def _format(match: re.Match[str], order: str) -> str:
    """The `files.time_format` that reads this very text in the given order."""
    codes = {"d": "%d", "m": "%m", "y": "%Y" if len(match["c"]) == 4 else "%y"}
    groups = {group: codes[letter] for group, letter in zip("abc", order, strict=True)} | {
        "hour": "%I" if match["half"] else "%H",
        "minute": "%M",
        "seconds": re.sub(r"\d+$", "%f", re.sub(r"^:\d\d", ":%S", match["seconds"] or "")),
        "half": "%p",
        "offset": "%z",
    }
    text = match.string
    for group, code in reversed(groups.items()):
        if match[group]:
            text = text[: match.start(group)] + code + text[match.end(group) :]
    return text
