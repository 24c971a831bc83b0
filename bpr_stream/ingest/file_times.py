"""A time cell in, Unix microseconds out: the contract's forms, and those of databases and spreadsheets."""

import re
import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache
from pathlib import Path

from bpr_stream.errors import InputError, RejectedError
from bpr_stream.ingest.values import to_time_us

_MOMENT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})[-/. ] ?(?P<b>\d{1,2}|[a-z]{3,9})[-/., ] ?(?P<c>\d{1,4})"
    r"(?:(?:,? |T)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?P<seconds>:\d\d(?:[.,]\d+)?)?"
    r"(?: ?(?P<half>[ap]m))?(?: ?(?:UTC|GMT|Z))?(?: ?(?P<offset>[-+]\d\d(?::?\d\d)?)(?: UTC)?)?)?",
    re.IGNORECASE | re.ASCII,
)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: nth for nth, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 4, 9)}
_ORDERS = ("mdy", "dmy", "ymd")


class DateOrders:
    """Which of day, month and year comes first in one file, as far as its dates tell."""

    def __init__(self, path: Path, cells: Iterable[tuple[int, object]]) -> None:
        self.possible = set(_ORDERS)
        self._path = path
        self._doubt: tuple[int, re.Match[str]] | None = None
        for line, cell in cells:
            match = _match(cell)
            if not match or not _needs_order(match) or not (readings := _readings(*match.group(*"abc"))):
                continue
            if not self.possible & readings.keys():
                raise self._error(line, match, "has day and month in another order than the dates above it")
            self.possible &= readings.keys()
            if len({readings[order] for order in self.possible}) > 1:
                self._doubt = self._doubt or (line, match)

    def settle(self, others: Iterable["DateOrders"]) -> str:
        """A file of one day's events cannot tell, so it follows the other files where they agree."""
        if len(self.possible) == 1 or not self._doubt:
            return min(self.possible)
        if len(agreed := self.possible.intersection(*(other.possible for other in others))) == 1:
            return min(agreed)
        raise self._error(*self._doubt, "is ambiguous, as no date tells the day from the month")

    def _error(self, line: int, match: re.Match[str], problem: str) -> InputError:
        orders = sorted(self.possible | _readings(*match.group(*"abc")).keys())
        ways = " or ".join(f"--set {shlex.quote(f'files.time_format={_format(match, order)}')}" for order in orders)
        return InputError(f"{self._path}, line {line}: {match.string!r} {problem}. Choose with {ways}.")


def time_reader(time_format: str | None, order: Callable[[], str]) -> Callable[[object], int]:
    """A function from a cell to its time. It asks for `order` only once a date needs one."""
    if time_format:
        # `strptime` would accept the machine's own zone for %Z, and then take it for UTC.
        time_format = time_format.replace("%Z", "UTC")
        _check(time_format)

    def read(cell: object) -> int:
        if cell is None or cell == "":
            raise RejectedError("bad_timestamp", "The row has no timestamp.")
        if time_format and isinstance(cell, str | int):
            return formatted(str(cell).strip(), time_format)
        try:
            return to_time_us(cell)
        except RejectedError:
            if not isinstance(cell, str):
                raise
        return spelled(cell)

    @lru_cache(maxsize=1024)  # baskets and bursts repeat their time
    def formatted(text: str, pattern: str) -> int:
        with suppress(ValueError):
            return to_time_us(datetime.strptime(text, pattern).isoformat())
        # Other files of the same command may hold the contract's forms, but a bad 20261340 is not Unix time.
        if not (text.isdigit() and re.fullmatch("(%[a-zA-Z])+", pattern)):
            with suppress(RejectedError):
                return to_time_us(text)
        raise RejectedError("bad_timestamp", f"The timestamp {text!r:.60} does not fit {pattern!r}.")

    @lru_cache(maxsize=1024)
    def spelled(text: str) -> int:
        iso = text.strip()
        if (match := _match(text)) and (readings := _readings(*match.group(*"abc"))):
            day = readings[order()] if _needs_order(match) else next(iter(readings.values()))
            iso = f"{day}T{_clock(match)}"
        with suppress(RejectedError):
            return to_time_us(iso)
        raise RejectedError("bad_timestamp", f"The timestamp {text!r:.60} is not a time in a known form.")

    return read


def _check(time_format: str) -> None:
    try:
        datetime.strptime(datetime(2026, 3, 1, tzinfo=UTC).strftime(time_format), time_format)
    except (ValueError, re.error) as error:
        raise InputError(
            f"files.time_format is {time_format!r}, which cannot be used: {error}. "
            "Write it as in --set 'files.time_format=%d/%m/%Y %H:%M'."
        ) from None


def _match(cell: object) -> re.Match[str] | None:
    return _MOMENT.fullmatch(" ".join(cell.split())) if isinstance(cell, str) else None


def _needs_order(match: re.Match[str]) -> bool:
    return len(match["a"]) <= 2 and match["b"].isdigit()


@lru_cache(maxsize=4096)
def _readings(*parts: str) -> dict[str, date]:
    """The date that three parts make in each order in which they make one."""
    readings = {}
    for order in _ORDERS:
        year, month, day = (parts[order.index(letter)] for letter in "ymd")
        # By convention 01-Mar-26 has its year last.
        if len(year) == 4 or (len(year) == 2 and (order != "ymd" or month.isdigit())):
            century = 0 if len(year) == 4 else 2000 if year < "69" else 1900
            with suppress(ValueError):
                nth = _MONTHS.get(month.lower()) or int(month)
                readings[order] = date(century + int(year), nth, int(day))
    return readings


def _clock(match: re.Match[str]) -> str:
    hour = int(match["hour"] or 0)
    if match["half"] and hour <= 12:
        hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
    return f"{hour:02}:{match['minute'] or '00'}{match['seconds'] or ':00'}{match['offset'] or ''}"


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
