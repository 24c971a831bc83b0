"""Checks an item's fields and gives each its type, for the catalogue's topics, its files and Python alike."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np

from bpr_stream.errors import RejectedError
from bpr_stream.events.values import joined
from bpr_stream.model.catalogue import Catalogue
from bpr_stream.records import FieldType, ItemUpdate
from bpr_stream.settings import Settings
from bpr_stream.text.times import to_time_us

MAX_FIELDS = 100  # over the whole catalogue
MAX_TAGS = 500  # in one field
MAX_ITEM_BYTES = 32 * 1024  # on one topic

_NAME = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff]{1,100}')
_TEXT_NAMES = ("title", "name", "description")
_TAG_NAMES = ("category", "brand")
_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_READY = {("tags", str), ("text", str), ("boolean", bool)}  # the values that are stored as they come
_WANTED = {
    "tags": f"one text or a list of at most {MAX_TAGS}",
    "text": "a text",
    "number": "a number",
    "boolean": "true or false",
    "time": "ISO 8601 or Unix time",
}


class ItemChecker:
    """Checks one batch of items, in their order, against the catalogue that they are about to change.

    A field with no type in the settings keeps the one that it was first given, for as long as any item has it.
    """

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._most_items = settings.limits.max_items
        self._new_ids: set[str] = set()
        self.types: dict[str, FieldType] = {name: field.type for name, field in catalogue.fields.items()}
        self.types |= {name: field.type for name, field in settings.catalogue.fields.items() if field.type}

    def check(self, item_id: str, given: Mapping[Any, Any] | None, part: int = 0) -> ItemUpdate:
        """With None, the part is removed. Raises RejectedError, and then nothing of the item counts."""
        if given is None:
            return ItemUpdate(item_id, None, part)
        fields = {}
        new_types = dict[str, FieldType]()
        for name, value in given.items():
            kind = self.types.get(name)
            if (kind, type(value)) in _READY and value != "":  # most values, which then cost no call
                fields[name] = value
                continue
            if type(value) not in (str, bool, int):
                value = _plain(value)
            if value is None or value == "":
                continue
            if not kind:
                kind = type_of(_checked_name(name), value)
                if not kind:
                    continue
                new_types[name] = kind
            try:
                fields[name] = _CONVERTERS[kind](value)
            except (ValueError, TypeError, OverflowError):
                raise _misfit(item_id, name, kind, value) from None
        self._check_limits(item_id, fields, len(self.types) + len(new_types))
        self.types |= new_types
        return ItemUpdate(item_id, fields, part)

    def _check_limits(self, item_id: str, fields: dict[str, Any], field_count: int) -> None:
        if field_count > MAX_FIELDS:
            raise RejectedError(
                "bad_field",
                f"With the item {item_id!r} the catalogue would have {field_count:,} fields; the limit is "
                f"{MAX_FIELDS}. Name those that you need in catalogue.fields.",
            )
        try:
            size_bytes = len(msgspec.msgpack.encode(fields))
        except UnicodeEncodeError:
            raise RejectedError("bad_field", f"The item {item_id!r} has a text that is not valid Unicode.") from None
        if size_bytes > MAX_ITEM_BYTES:
            raise RejectedError(
                "too_large",
                f"The fields of the item {item_id!r} have {size_bytes:,} bytes; the limit is {MAX_ITEM_BYTES:,}. "
                "Name those that you need in catalogue.fields.",
            )
        if item_id not in self._new_ids and item_id not in self._catalogue:
            if len(self._catalogue) + len(self._new_ids) >= self._most_items:
                raise RejectedError(
                    "catalogue_full",
                    f"The catalogue has no room for the item {item_id!r}, as limits.max_items is "
                    f"{self._most_items:,}. Raise it, or remove items that are no longer sold.",
                )
            self._new_ids.add(item_id)


def type_by_name(name: str) -> FieldType | None:
    """The type that a field has by its name alone, where the settings give none. `Created At` is `created_at`."""
    name = "_".join(name.lower().split())
    if name in _TEXT_NAMES:
        return "text"
    if name in _TAG_NAMES or name.endswith("_id"):
        return "tags"
    return "time" if name.endswith("_at") else None


def type_of(name: str, value: object) -> FieldType | None:
    """The type of a field that is met for the first time. None for a nested object, which is left out."""
    if isinstance(value, Mapping) or (isinstance(value, list) and isinstance(value[0], Mapping | list)):
        return None
    kind = type_by_name(name)
    if kind:
        return kind
    if isinstance(value, bool):
        return "boolean"
    return "number" if isinstance(value, int | float) else "time" if isinstance(value, date) else "tags"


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
    """A value from NumPy or a database as JSON would have it. NaN and an empty list are no value."""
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
    return list(dict.fromkeys(value if joined(value) else map(to_text, value)))


def _to_number(value: Any) -> float:
    if isinstance(value, bool) or not -1e300 < (number := float(value)) < 1e300:
        raise ValueError
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _to_boolean(value: object) -> bool:
    flag = _BOOLEANS.get(to_text(value).strip().lower())
    if flag is None:
        raise ValueError
    return flag


def _to_time(value: object) -> float:
    seconds = to_seconds(value)
    datetime.fromtimestamp(seconds, UTC)  # refuses a year that cannot be shown
    return seconds


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "tags": _to_tags,
    "text": to_text,
    "number": _to_number,
    "boolean": _to_boolean,
    "time": _to_time,
}


def _checked_name(name: object) -> str:
    if isinstance(name, str) and _NAME.fullmatch(name):
        return name
    raise RejectedError(
        "bad_field", f"{name!r:.120} cannot name a field: use 1 to 100 characters, with no quote or backslash."
    )


def _misfit(item_id: str, name: str, kind: FieldType, value: object) -> RejectedError:
    return RejectedError(
        "bad_field",
        f"The field {name!r} of the item {item_id!r} is {value!r:.60}, but its type is {kind}: {_WANTED[kind]}. "
        f"Correct the value, or set catalogue.fields.{name}.type.",
    )
