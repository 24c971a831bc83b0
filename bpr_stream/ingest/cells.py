"""A column of unchecked values in, from messages or from a file; checked ones out, and what failed where."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from bpr_stream.errors import RejectedError
from bpr_stream.ingest.values import to_id, to_type
from bpr_stream.records import MAX_ID_BYTES

# The first failure of each row, by the row's index.
Failures = dict[int, RejectedError]


def each(cells: Sequence[Any], convert: Callable[[Any], Any], failures: Failures, empty: Any = None) -> list[Any]:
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


def checked_types(cells: Sequence[Any], failures: Failures) -> Sequence[Any]:
    # CSV cannot tell empty text from none, so no format does.
    return cells if joined(cells) else [text or None for text in each(cells, to_type, failures)]
