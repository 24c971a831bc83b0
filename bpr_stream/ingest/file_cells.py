"""A source's rows in, chunks of checked columns out. Every row that is left out is reported."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, islice

from bpr_stream.errors import RejectedError
from bpr_stream.ingest.columns import ROLES
from bpr_stream.ingest.file_rows import Column, Reject, Source
from bpr_stream.ingest.values import to_id, to_time_us, to_type
from bpr_stream.records import MAX_ID_BYTES

# The first failure of each row of a chunk, by the row's index.
Failures = dict[int, tuple[str, str]]


def read_cells(source: Source, reject: Reject) -> Iterator[tuple[Sequence[int], dict[str, Column]]]:
    """Chunks of line numbers, and of unchecked cells for each role that the file has."""
    positions = [position for at in source.choice.values() for position in at]
    for lines, cells in source.chunks(positions, reject):
        columns = iter(cells)
        yield lines, {role: _first(list(islice(columns, len(at)))) for role, at in source.choice.items()}


def read_events(source: Source, read_time: Callable[[object], int], reject: Reject) -> Iterator[list[Column]]:
    """Chunks of users, items, types and times."""
    for lines, cells in read_cells(source, reject):
        failures: Failures = {}
        users, items, types, times = (cells.get(role) for role in ROLES)
        columns = [
            _ids(users or (), "user", failures),
            _ids(items or (), "item", failures),
            _types(types, failures) if types else [None] * len(lines),
            _times(times, read_time, failures) if times else [0] * len(lines),
        ]
        if failures:
            for index in sorted(failures):
                reject(lines[index], *failures[index])
            keep = [index not in failures for index in range(len(lines))]
            columns = [list(compress(column, keep)) for column in columns]
        yield columns


def _first(columns: list[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    rows = zip(*columns, strict=True)
    return [next((cell for cell in row if cell not in (None, "")), None) for row in rows]


def _each(cells: Column, convert: Callable[[object], object], failures: Failures) -> Column:
    values = []
    for index, cell in enumerate(cells):
        try:
            values.append(convert(cell))
        except RejectedError as error:
            values.append(None)
            failures.setdefault(index, (error.reason, str(error)))
    return values


def _joined(cells: Column) -> str:
    """The cells as one text, or nothing unless every one is text and not empty. A quick test of a chunk."""
    try:
        return "".join(cells) if all(cells) else ""
    except TypeError:
        return ""


def _ids(cells: Column, role: str, failures: Failures) -> Column:
    if type(cells[0]) is int and set(map(type, cells)) == {int}:
        cells = list(map(str, cells))
    if _joined(cells) and max(map(len, cells)) <= MAX_ID_BYTES // 4:  # no character takes over four bytes
        return cells
    return _each(cells, partial(_id, role), failures)


def _id(role: str, cell: object) -> str:
    if cell is None or cell == "":
        raise RejectedError(f"missing_{role}", f"The row has no {role}.")
    return to_id(cell, role)


def _types(cells: Column, failures: Failures) -> Column:
    if _joined(cells):
        return cells
    # CSV cannot tell empty text from none, so no format does.
    return [text or None for text in _each(cells, to_type, failures)]


def _times(cells: Column, read_time: Callable[[object], int], failures: Failures) -> Column:
    """Whole Unix times of one unit, the common case, need only their two ends read with care."""
    if _joined(cells).encode().isdigit() or set(map(type, cells)) == {int}:
        with suppress(ValueError, RejectedError):
            numbers = list(map(int, cells))
            low, high = min(numbers), max(numbers)
            scale = to_time_us(low) // low if low > 0 else 0
            if scale and (read_time(low), read_time(high)) == (low * scale, high * scale):
                return [number * scale for number in numbers]
    return _each(cells, read_time, failures)
