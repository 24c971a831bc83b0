"""Converts a file's time cells to Unix microseconds: ISO 8601, Unix time, and what databases and spreadsheets write."""

import re
import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import combinations
from pathlib import Path

from bpr_stream.errors import InputError, RejectedError
from bpr_stream.events.times import is_implausible
from bpr_stream.text.times import ORDERS, as_iso, match_time, needs_order, readings, to_time_us

_ORDER_NAMES = {"mdy": "the month", "dmy": "the day", "ymd": "the year"}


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
        # Other rows may leave out the seconds, and other files hold other forms. But a bad 20261340 is not Unix time.
        if not (text.isdigit() and re.fullmatch("(%[a-zA-Z])+", pattern)):
            with suppress(RejectedError):
                return to_time_us(as_iso(text, _order_of(pattern)))
        raise RejectedError("bad_timestamp", f"The timestamp {text!r:.60} does not fit {pattern!r}.")

    @lru_cache(maxsize=1024)
    def spelled(text: str) -> int:
        match = match_time(text)
        iso = as_iso(text, order() if match and needs_order(match) and readings(match) else None)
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
