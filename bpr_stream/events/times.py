"""Reads times as databases, spreadsheets and programs print them, and warns of times that look misread."""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache

import numpy as np

from bpr_stream.records import Flags, Longs

ORDERS = ("mdy", "dmy", "ymd")

_MOMENT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})[-/. ] ?(?P<b>\d{1,2}|[a-z]{3,9})[-/., ] ?(?P<c>\d{1,4})"
    r"(?:(?:,? |T)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?P<seconds>:\d\d(?:[.,]\d+)?)?"
    r"(?: ?(?P<half>[ap]m))?(?: ?(?:UTC|GMT|Z))?"
    # After an offset the zone's name adds nothing. Go, JavaScript and Java print it in these three ways.
    r"(?: ?(?P<offset>[-+]\d\d(?::?\d\d)?)(?: (?![ap]m)[a-z]{2,5}| \([a-z ]+\))?)?(?:\[(?(offset)[\w/+-]+|UTC)\])?)?",
    re.IGNORECASE | re.ASCII,
)
_MAX_CHARACTERS = 200
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: nth for nth, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 4, 9)}

_EARLIEST_US = int(np.datetime64("1990", "us").astype(np.int64))
_DAY_US = 24 * 3600 * 10**6  # a time with no zone may be that far ahead of UTC
_ODD_SHARE = 0.1  # a smaller share of odd times is blamed on clients' clocks

_FILE_ADVICE = (
    "If they are dates such as 20260314 or 20260314200500, --set 'files.time_format=%Y%m%d' or "
    "'files.time_format=%Y%m%d%H%M%S'. If they are a spreadsheet's day numbers, export them as dates. "
    "If they are no times, name the right column with --set events.timestamp=COLUMN."
)
_TOPIC_ADVICE = (
    "If they are day numbers, such as a DATE from Debezium, or dates such as 20260314, name another field with "
    "--set events.timestamp=PATH, or use each record's own time with --set 'events.timestamp=[]'."
)


def match_time(cell: object) -> re.Match[str] | None:
    """Match a written date or time. The groups a, b and c are the date's three parts, in the order written."""
    if isinstance(cell, str) and len(cell) <= _MAX_CHARACTERS:
        return _MOMENT.fullmatch(" ".join(cell.split()))
    return None


def needs_order(match: re.Match[str]) -> bool:
    """Whether the form leaves open which part is the day, as 3/14/2026 does and 14-Mar-26 does not."""
    return len(match["a"]) <= 2 and match["b"].isdigit()


def readings(match: re.Match[str]) -> dict[str, date]:
    """The date that the three parts give under each of the ORDERS that makes a valid one."""
    return _readings(*match.group(*"abc"))


def as_iso(text: str, order: str | None = None) -> str:
    """The time in ISO 8601, or else the text itself. A form that needs an order is left alone if none is given."""
    if (match := match_time(text)) and (days := readings(match)):
        day = days.get(order or "") if needs_order(match) else next(iter(days.values()))
        if day:
            return f"{day}T{_clock(match)}"
    return text.strip()


@lru_cache(maxsize=4096)
def _readings(*parts: str) -> dict[str, date]:
    days = {}
    for order in ORDERS:
        year, month, day = (parts[order.index(letter)] for letter in "ymd")
        # By convention 01-Mar-26 has its year last.
        if len(year) == 4 or (len(year) == 2 and (order != "ymd" or month.isdigit())):
            century = 0 if len(year) == 4 else 2000 if year < "69" else 1900
            with suppress(ValueError):
                nth = _MONTHS.get(month.lower()) or int(month)
                days[order] = date(century + int(year), nth, int(day))
    return days


def _clock(match: re.Match[str]) -> str:
    hour = int(match["hour"] or 0)
    if match["half"] and hour <= 12:
        hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
    return f"{hour:02}:{match['minute'] or '00'}{match['seconds'] or ':00'}{match['offset'] or ''}"


def is_implausible(times_us: Longs | int, now_us: float) -> Flags:
    return np.logical_or(times_us < _EARLIEST_US, times_us > now_us + _DAY_US)


def implausible_times_warning(times_us: Longs, now_us: float, *, from_files: bool = False) -> str | None:
    """A warning if a tenth of the times or more are before 1990, or over a day ahead. A sample of them will do.

    `from_files` only chooses the advice, as a message's time has no setting for its format.
    """
    odd = times_us[is_implausible(times_us, now_us)]
    if not len(odd) or len(odd) < _ODD_SHARE * len(times_us):
        return None
    first, last = (np.datetime64(int(time_us), "us").astype("datetime64[Y]") for time_us in (odd.min(), odd.max()))
    how_many = "Every time falls" if len(odd) == len(times_us) else f"{len(odd) / len(times_us):.0%} of the times fall"
    years = f"in {first}" if first == last else f"between {first} and {last}"
    sides = ["before 1990"] * bool(odd.min() < _EARLIEST_US) + ["in the future"] * bool(odd.max() >= _EARLIEST_US)
    return (
        f"{how_many} {years}, which is {' or '.join(sides)}. A bare number is read as Unix time. "
        f"{_FILE_ADVICE if from_files else _TOPIC_ADVICE}"
    )
