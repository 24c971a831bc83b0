"""Gives a field its type and converts its values, for the catalogue's topics, its files and Python alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np

from bpr_stream.events.values import Failures, checked_times, joined
from bpr_stream.records import FieldType
from bpr_stream.text.times import to_time_us

MAX_FIELDS = 100  # over the whole catalogue
MAX_TAGS = 500  # in one field
MAX_ITEM_BYTES = 32 * 1024  # on one topic

MISFIT: Any = object()  # in place of a value that does not suit its field's type

_TEXT_NAMES = ("title", "name", "description")
_TAG_NAMES = ("category", "brand")
_UNKNOWN = ("n/a", "nan", "null", "-")
_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_EXACT_FLOATS = 2**53
_FIRST_SECOND = datetime(1, 1, 1, tzinfo=UTC).timestamp()
_LAST_SECOND = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()


@dataclass(frozen=True, slots=True)
class Unreadable:
    """Stands in place of a number that its source could not decode. It suits no type."""

    reason: str  # it completes "The field ... of the item ... "


def type_by_name(name: str) -> FieldType | None:
    """The type that a field has by its name alone, where the settings give none. `Created At` is `created_at`."""
    name = "_".join(name.lower().split())
    if name in _TEXT_NAMES:
        return "text"
    if name in _TAG_NAMES or name.endswith("_id"):
        return "tags"
    return "time" if name.endswith("_at") else None


def type_of(name: str, value: object) -> FieldType | None:
    """The type of a field that is met for the first time. None for no value, and for a nested object."""
    value = _plain(value)
    if value is None:
        return None
    if isinstance(value, Mapping) or (isinstance(value, list) and isinstance(value[0], Mapping | list)):
        return None
    kind = type_by_name(name)
    if kind:
        return kind
    if isinstance(value, str) and value.lower() in _UNKNOWN:  # it would make tags of a field of numbers
        return None
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float | Unreadable):
        return "number"
    return "time" if isinstance(value, date) else "tags"


def to_text(value: object) -> str:
    """One value as text, which is how rules compare values. 7 and 7.0 are both "7"."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value).removesuffix(".0")
    raise TypeError


def to_seconds(value: object) -> float:
    """A time as Unix seconds. Raises ValueError."""
    return to_time_us(value.isoformat() if isinstance(value, date) else value) / 1e6


def for_people(fields: Mapping[str, Any], types: Mapping[str, FieldType]) -> dict[str, Any]:
    """Checked fields with their times in ISO 8601."""
    return {
        name: datetime.fromtimestamp(value, UTC).isoformat() if types.get(name) == "time" else value
        for name, value in fields.items()
    }


def _plain(value: Any) -> Any:
    """A value from NumPy or a database as JSON would have it. NaN, empty text and an empty list are no value."""
    if isinstance(value, str):
        return str(value) or None
    if type(value) is float:
        return value if value == value else None
    if type(value) is list and joined(value):
        return value
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | set | frozenset):
        values = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [each for each in (x if type(x) is str else _plain(x) for x in values) if each not in (None, "")] or None
    value = float(value) if isinstance(value, Decimal) else value
    return None if isinstance(value, float) and value != value else value


def _to_tags(value: object) -> str | list[str]:
    if not isinstance(value, list):
        return to_text(value)
    if len(value) > MAX_TAGS:
        raise ValueError
    return list(dict.fromkeys(map(to_text, value)))


def _to_paragraphs(value: object) -> str:
    return "\n".join(map(to_text, value)) if isinstance(value, list) else to_text(value)


def _to_number(value: Any) -> float:
    """True is 1, and false is 0."""
    number = float(_BOOLEANS[value] if value in ("true", "false") else value)
    if not -1e300 < number < 1e300:
        raise ValueError
    return int(number) if number.is_integer() and abs(number) < _EXACT_FLOATS else number


def _to_boolean(value: object) -> bool:
    flag = _BOOLEANS.get(to_text(value).strip().lower())
    if flag is None:
        raise ValueError
    return flag


def _to_time(value: object) -> float:
    seconds = to_seconds(value)
    if not _FIRST_SECOND <= seconds <= _LAST_SECOND + 1:  # a year that cannot be shown
        raise ValueError
    return min(seconds, _LAST_SECOND)  # a float rounds the last microsecond of 9999 up


_CONVERTERS: dict[FieldType, Callable[[Any], Any]] = {
    "tags": _to_tags,
    "text": _to_paragraphs,
    "number": _to_number,
    "boolean": _to_boolean,
    "time": _to_time,
}


def converted(kind: FieldType, value: object) -> Any:
    """The value as a field of this type stores it, or None for no value, or MISFIT."""
    value = _plain(value)
    try:
        return None if value is None else _CONVERTERS[kind](value)
    except (ValueError, TypeError, OverflowError):
        return MISFIT


def conversions(kind: FieldType, cells: Sequence[Any]) -> dict[int, Any]:
    """What `converted` gives for a column, by position. It may leave out the cells that are stored as they are."""
    given = set(map(type, cells))
    if kind == "time" and given in ({str}, {int}):
        failures: Failures = {}
        seconds = checked_times(cells, np.zeros(len(cells), np.int64), failures) / 1e6
        if not failures and seconds.min() >= _FIRST_SECOND and seconds.max() <= _LAST_SECOND:
            return dict(enumerate(seconds.tolist()))
    return {place: converted(kind, cells[place]) for place in _unready(kind, cells, given)}


def _unready(kind: FieldType, cells: Sequence[Any], given: set[type]) -> Sequence[int]:
    """The positions of the cells that may need converting. `given` has the cells' Python types."""
    if kind == "boolean":
        return () if given == {bool} else [place for place, cell in enumerate(cells) if type(cell) is not bool]
    if kind == "number":
        if not (given <= {int, float} and min(cells) > -_EXACT_FLOATS and max(cells) < _EXACT_FLOATS):
            return range(len(cells))
        return [place for place, cell in enumerate(cells) if type(cell) is float and not cell % 1 > 0]
    if kind == "time":
        return range(len(cells))
    lists = [cell for cell in cells if type(cell) is list] if kind == "tags" and list in given else []
    ready = {str, list} if _are_tags(lists) else {str}
    if given <= ready and all(cells):
        return ()
    return [place for place, cell in enumerate(cells) if type(cell) not in ready or not cell]


def _are_tags(lists: list[list[Any]]) -> bool:
    """Whether each list has only texts, with none twice and not too many."""
    tags = list(chain.from_iterable(lists))
    if set(map(type, tags)) != {str} or not all(tags):
        return False
    return max(map(len, lists)) <= MAX_TAGS and sum(map(len, map(set, lists))) == len(tags)
