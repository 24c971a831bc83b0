"""Checks and converts ids, event types and timestamps from messages or files, singly or a column at a time."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import repeat
from numbers import Integral
from operator import attrgetter, sub
from types import NoneType
from typing import Any

import numpy as np

from bpr_stream.config.placeholders import ALL_PLACEHOLDERS, Placeholders
from bpr_stream.errors import RejectedError
from bpr_stream.records import MAX_ID_BYTES, Longs
from bpr_stream.text.times import EPOCH, to_time_us

_EXACT_FLOATS = 2.0**53
_LARGEST_VALUE = 1e15

# The first failure of each row, by the row's index.
Failures = dict[int, RejectedError]

_NO_TIME = -(2**63)
_SPAN_PARTS = [attrgetter(name) for name in ("days", "seconds", "microseconds")]


def is_placeholder(id_: object) -> bool:
    """For a value that `events.keep_ids` does not apply to, such as a field's."""
    return id_ in ALL_PLACEHOLDERS


def to_id(value: object, role: str) -> str:
    """Text of 1 to 256 bytes is kept exactly, and a whole number becomes its decimal text."""
    if type(value) is str and 0 < len(value) <= MAX_ID_BYTES and value.isascii():
        return value
    if isinstance(value, str | int | Integral) and not isinstance(value, bool):
        text = str(value)
    elif isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_FLOATS:
        text = str(int(value))
    else:
        raise RejectedError(f"bad_{role}", f"The {role} id {value!r:.60} is neither text nor a whole number.")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise RejectedError(f"bad_{role}", f"The {role} id {text!r:.60} is not valid Unicode.") from None
    if not 1 <= size <= MAX_ID_BYTES:
        raise RejectedError(f"bad_{role}", f"The {role} id has {size} bytes; ids have 1 to {MAX_ID_BYTES}.")
    return text


def to_type(value: object) -> str | None:
    """An event's type as text, so that the rating 4 is the same type in a message and in a file."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Integral | float):
        return str(value).removesuffix(".0")
    raise RejectedError("bad_type", f"The event type {value!r:.60} is neither text nor a number.")


def to_values(cells: Iterable[Any]) -> list[float]:
    """Revenues, from numbers or their text. No value is 0, and one that is no number is NaN: its event still counts."""
    return [0.0 if cell is None else _to_value(cell) for cell in cells]


def _to_value(cell: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        value = float(cell)
        if abs(value) < _LARGEST_VALUE and not isinstance(cell, bool):
            return value
    return math.nan


def each(cells: Iterable[Any], convert: Callable[[Any], Any], failures: Failures, empty: Any = None) -> list[Any]:
    """Convert each cell. None gives `empty`; so does a cell that fails, whose error goes into `failures`."""
    values: list[Any] = []
    for cell in cells:
        try:
            values.append(empty if cell is None else convert(cell))
        except RejectedError as error:
            failures.setdefault(len(values), error.with_traceback(None))  # a traceback would keep the whole batch
            values.append(empty)
    return values


def joined(cells: Sequence[Any]) -> str:
    """The cells concatenated, or "" unless all are non-empty text. A quick test of a whole column."""
    try:
        return "".join(cells) if all(cells) else ""
    except TypeError:
        return ""


def checked_ids(cells: Sequence[Any], role: str, failures: Failures, missing: str) -> Sequence[Any]:
    """A column of ids. `missing` is the error text for a cell with no value."""
    if cells and type(cells[0]) is int and set(map(type, cells)) == {int}:
        cells = list(map(str, cells))
    if joined(cells) and max(map(len, cells)) <= MAX_ID_BYTES // 4:  # no character takes over four bytes
        return cells
    for index, cell in enumerate(cells):
        if cell is None or cell == "":
            failures.setdefault(index, RejectedError(f"missing_{role}", missing))
    return each(cells, partial(to_id, role=role), failures)


def optional_ids(cells: Sequence[Any], placeholders: Placeholders = ALL_PLACEHOLDERS) -> Sequence[str | None]:
    """A column of markets or of messages' ids, which are written as ids are. Any other value is None."""
    texts = cells
    if not (joined(cells) and max(map(len, cells)) <= MAX_ID_BYTES // 4):
        texts = each(cells, partial(to_id, role="value"), {})
    found = placeholders.among(texts)
    return [None if text in found else text for text in texts] if found else texts


def checked_times(cells: Sequence[Any], otherwise_us: Longs, failures: Failures) -> Longs:
    """A column of times; `otherwise_us` fills the empty cells. A column in one common form is converted at once."""
    kinds = set(map(type, cells))
    with suppress(ValueError, TypeError, OverflowError):
        if kinds <= {NoneType}:
            return otherwise_us
        if kinds == {int}:
            numbers = np.array(cells, np.int64)
            low = int(numbers.min())
            high = int(numbers.max())
            scale = to_time_us(low) // low if low > 0 else 0
            if scale and to_time_us(high) == high * scale:  # both ends have one unit
                return numbers * scale
        elif kinds == {str}:
            # A time with no zone raises here and takes the slow path. So do digits that only look like a date.
            spans = list(map(sub, map(datetime.fromisoformat, cells), repeat(EPOCH)))
            days, seconds, rest = (np.fromiter(map(part, spans), np.int64, len(spans)) for part in _SPAN_PARTS)
            return (days * 86_400 + seconds) * 1_000_000 + rest
    times = np.array(each(cells, to_time_us, failures, _NO_TIME), np.int64)
    return np.where(times == _NO_TIME, otherwise_us, times)


def checked_types(cells: Sequence[Any], failures: Failures) -> Sequence[Any]:
    # CSV cannot tell empty text from none, so no format does.
    return cells if joined(cells) else [text or None for text in each(cells, to_type, failures)]
