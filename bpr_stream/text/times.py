"""Reads times as databases, spreadsheets and programs print them, for events and settings alike."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from bpr_stream.errors import RejectedError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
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


def to_time_us(value: object) -> int:
    """ISO 8601 or a spelling that can mean only one time (UTC if it has no zone), or Unix time of any unit."""
    try:
        if isinstance(value, str):
            value = value.strip()  # or a padded 1701011200000 would be read as a date in 1701
            if value.replace(".", "", 1).isdigit():
                return _unix_us(float(value) if "." in value else int(value))
            try:
                moment = datetime.fromisoformat(value)
            except ValueError:
                moment = datetime.fromisoformat(as_iso(value))
            since = moment - (_NAIVE_EPOCH if moment.tzinfo is None else EPOCH)
            return (since.days * 86_400 + since.seconds) * 1_000_000 + since.microseconds
        if isinstance(value, (int, float)) and not isinstance(value, bool):
            return _unix_us(value)
    except (ValueError, OverflowError):
        pass
    raise RejectedError("bad_timestamp", f"The timestamp {value!r:.60} is neither ISO 8601 nor Unix time.")


def _unix_us(number: float) -> int:
    size = abs(number)
    if size < 10**11:
        return round(number * 1_000_000)
    if size < 10**14:
        return round(number * 1000)
    if size < 10**17:
        return round(number)
    if size < 10**20:
        return int(number // 1000)
    raise OverflowError


def to_iso(time_us: int) -> str:
    """In UTC. Raises OverflowError outside the years 1 to 9999."""
    return (_NAIVE_EPOCH + timedelta(microseconds=time_us)).isoformat() + "Z"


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
    match = match_time(text)
    if match and (days := readings(match)):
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
