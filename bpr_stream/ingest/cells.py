"""A column of unchecked values in, from messages or from a file; checked ones out, and what failed where."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import repeat
from operator import attrgetter, sub
from types import NoneType
from typing import Any

import numpy as np

from bpr_stream.errors import RejectedError
from bpr_stream.ingest.values import EPOCH, to_id, to_time_us, to_type
from bpr_stream.records import MAX_ID_BYTES, Longs

# The first failure of each row, by the row's index.
Failures = dict[int, RejectedError]

_NO_TIME = -(2**63)
_SPAN_PARTS = [attrgetter(name) for name in ("days", "seconds", "microseconds")]


def each(cells: Iterable[Any], convert: Callable[[Any], Any], failures: Failures, empty: Any = None) -> list[Any]:
    """`empty` stands for None, and for a cell that fails."""
    values: list[Any] = []
    for cell in cells:
        try:
            values.append(empty if cell is None else convert(cell))
        except RejectedError as error:
            failures.setdefault(len(values), error.with_traceback(None))  # a traceback would keep the whole batch
            values.append(empty)
    return values


def joined(cells: Sequence[Any]) -> str:
    """The cells as one text, or nothing unless every one is text and not empty. A quick test of a column."""
    try:
        return "".join(cells) if all(cells) else ""
    except TypeError:
        return ""


def checked_ids(cells: Sequence[Any], role: str, failures: Failures, missing: str) -> Sequence[Any]:
    """`missing` is the detail for a cell with no value."""
    if cells and type(cells[0]) is int and set(map(type, cells)) == {int}:
        cells = list(map(str, cells))
    if joined(cells) and max(map(len, cells)) <= MAX_ID_BYTES // 4:  # no character takes over four bytes
        return cells
    for index, cell in enumerate(cells):
        if cell is None or cell == "":
            failures.setdefault(index, RejectedError(f"missing_{role}", missing))
    return each(cells, partial(to_id, role=role), failures)


def checked_times(cells: Sequence[Any], otherwise_us: Longs, failures: Failures) -> Longs:
    """`otherwise_us` is for the cells with no value. A column of one usual form is read as a whole."""
    kinds = set(map(type, cells))
    with suppress(ValueError, TypeError, OverflowError):
        if kinds <= {NoneType}:
            return otherwise_us
        if kinds == {int}:
            numbers = np.array(cells, np.int64)
            low, high = int(numbers.min()), int(numbers.max())
            scale = to_time_us(low) // low if low > 0 else 0
            if scale and to_time_us(high) == high * scale:  # both ends have one unit
                return numbers * scale
        elif kinds == {str}:
            # A time with no zone cannot be subtracted, and that covers any text of digits which passes for a date.
            spans = list(map(sub, map(datetime.fromisoformat, cells), repeat(EPOCH)))
            days, seconds, rest = (np.fromiter(map(part, spans), np.int64, len(spans)) for part in _SPAN_PARTS)
            return (days * 86_400 + seconds) * 1_000_000 + rest
    times = np.array(each(cells, to_time_us, failures, _NO_TIME), np.int64)
    return np.where(times == _NO_TIME, otherwise_us, times)


def checked_types(cells: Sequence[Any], failures: Failures) -> Sequence[Any]:
    # CSV cannot tell empty text from none, so no format does.
    return cells if joined(cells) else [text or None for text in each(cells, to_type, failures)]
