"""Defines the numbered rows that every file format yields, checks their cells, and reports each row left out."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress, filterfalse, islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from bpr_stream.config.placeholders import ALL_PLACEHOLDERS, Placeholders
from bpr_stream.errors import RejectedError
from bpr_stream.events.duplicates import RecentMessages
from bpr_stream.events.selection import Selection
from bpr_stream.events.values import Failures, checked_ids, checked_types, each, joined, optional_ids
from bpr_stream.files.columns import REQUIRED, ROLES, Choice
from bpr_stream.files.folders import folder_columns
from bpr_stream.records import RawEvents
from bpr_stream.text.times import to_time_us

MAX_EXAMPLES = 5
# Enough to spread the cost of a call, and few enough that the garbage collector rarely runs.
CHUNK_ROWS = 500

# Takes the line, the reason and the detail.
Reject = Callable[[int, str, str], None]
# Takes a line that says how far the work has got.
Progress = Callable[[str], None]
Column = Sequence[Any]
# Some rows' lines, and their cells column by column.
Chunk = tuple[Sequence[int], Sequence[Column]]


class Source(Protocol):
    """One file whose columns have been chosen."""

    path: Path
    names: list[str]
    choice: Choice  # positions past `names` are those of `folder_columns(path)`

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        """The columns at the given positions, from the file's start at every call. No chunk is empty."""


def chunked(rows: Iterator[tuple[int, Column]]) -> Iterator[Chunk]:
    """Gather rows that come one by one, each with its line."""
    while some := list(islice(rows, CHUNK_ROWS)):
        lines, cells = zip(*some, strict=True)
        yield lines, list(zip(*cells, strict=True))


class Example(NamedTuple):
    """A rejected row, as a warning names it."""

    file: Path
    line: int  # from 1, where the row begins; in Parquet, the row's number
    detail: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.detail}"


@dataclass(slots=True)
class Rejections:
    """The rows refused for one reason."""

    count: int = 0
    examples: list[Example] = field(default_factory=list)
    advice: str = ""

    def add(self, file: Path, line: int, detail: str) -> None:
        self.count += 1
        if len(self.examples) < MAX_EXAMPLES:
            self.examples.append(Example(file, line, detail))


class CheckedRows(NamedTuple):
    """Some rows that could be read. Each of the last three columns is empty if the file has none."""

    lines: Column
    users: Column
    items: Column
    types: Column
    times: Column
    markets: Column
    ids: Column
    is_merge: Column  # such a row is no event: it says that the id in `items` belongs to the user

    @property
    def event_count(self) -> int:
        return len(self.users) - self.is_merge.count(True)

    def where(self, flags: Sequence[bool]) -> "CheckedRows":
        return self if all(flags) else CheckedRows._make(list(compress(column, flags)) for column in self)

    def are_first(self, recent: RecentMessages, selection: Selection) -> list[bool]:
        """Which are no duplicates. `recent` remembers them."""
        raw = RawEvents(self.users, self.items, self.types, np.empty(0, np.int64), ids=self.ids)
        return list(recent.admit(raw, np.array(self.lines), selection.is_order(self.types)).tolist())


def read_cells(
    source: Source, reject: Reject, placeholders: Placeholders = ALL_PLACEHOLDERS
) -> Iterator[tuple[Sequence[int], dict[str, Column]]]:
    """Chunks of line numbers, and of unchecked cells for each role that the file has."""
    own = [position for at in source.choice.values() for position in at if position < len(source.names)] or [0]
    constants = list(enumerate(folder_columns(source.path).values(), len(source.names)))
    for lines, cells in source.chunks(own, reject):
        columns = dict(zip(own, cells, strict=True)) | {position: [value] * len(lines) for position, value in constants}
        by_role = {
            role: first_cells([columns[each] for each in at], placeholders if role in (*REQUIRED, "id") else ())
            for role, at in source.choice.items()
        }
        yield lines, by_role


def read_events(
    source: Source, read_time: Callable[[object], int], reject: Reject, placeholders: Placeholders
) -> Iterator[CheckedRows]:
    for lines, cells in read_cells(source, reject, placeholders):
        failures: Failures = {}
        users, items, types, times = (cells.get(role) for role in ROLES)
        rows = CheckedRows(
            lines,
            checked_ids(users or (), "user", failures, "The row has no user."),
            checked_ids(items or (), "item", failures, "The row has no item."),
            checked_types(types, failures) if types else [None] * len(lines),
            _times(times, read_time, failures) if times else [0] * len(lines),
            optional_ids(cells.get("market", ())),
            optional_ids(cells.get("id", ()), placeholders),
            cells.get("merge", ()),
        )
        for index in sorted(failures):
            reject(lines[index], failures[index].reason, str(failures[index]))
        yield rows.where([index not in failures for index in range(len(lines))]) if failures else rows


def first_cells(columns: Sequence[Column], placeholders: Container[object] = ()) -> Column:
    """Each row's first value. One of the placeholders counts only where the row has no other."""
    if len(columns) == 1:
        return columns[0]
    rows = ([cell for cell in row if cell not in (None, "")] or [None] for row in zip(*columns, strict=True))
    return [next(filterfalse(placeholders.__contains__, row), row[0]) for row in rows]


def _times(cells: Column, read_time: Callable[[object], int], failures: Failures) -> Column:
    """Convert a column of times. For whole Unix times of one unit, the common case, only the extremes are checked."""
    if joined(cells).encode().isdigit() or set(map(type, cells)) == {int}:
        with suppress(ValueError, RejectedError):
            numbers = list(map(int, cells))
            low = min(numbers)
            high = max(numbers)
            scale = to_time_us(low) // low if low > 0 else 0
            if scale and (read_time(low), read_time(high)) == (low * scale, high * scale):
                return [number * scale for number in numbers]
    return each(["" if cell is None else cell for cell in cells], read_time, failures)
