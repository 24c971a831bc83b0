"""Defines the table that every format is read into, and the report of the rows that are left out."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any, NamedTuple

from bpr_stream.files.columns import Choice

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


@dataclass(frozen=True, slots=True)
class Table:
    """Named columns of numbered rows. A cell is a value that JSON could hold, and a nested column is named `a.b`.

    `chunks` gives the columns at some positions, from the first row at every call. No chunk is empty.
    """

    path: Path
    names: list[str]
    choice: Choice  # positions past `names` are those of `folder_columns(path)`
    chunks: Callable[[Sequence[int], Reject], Iterator[Chunk]]
    is_text: bool = False  # whether a text may stand for a number, a boolean or several tags
    separator: str | None = None  # only CSV has one
    nested: Container[int] = ()  # the columns that are read only where a setting names them
    times: Container[int] = ()  # the columns that the format itself marks as times
    warnings: dict[str, str] = field(default_factory=dict)  # by kind; complete after a whole pass

    def cells(self, positions: Sequence[int], placeholders: Container[object] = ()) -> Iterator[tuple[int, Any]]:
        """A pass of its own, which gives each row's line and its first value in these columns."""
        for lines, columns in self.chunks(positions, ignore):
            yield from zip(lines, first_cells(columns, placeholders), strict=True)


class Example(NamedTuple):
    """A rejected row, as a warning names it."""

    file: Path
    line: int  # from 1, where the row begins; in Parquet, XML and a JSON array, the row's number
    detail: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.detail}"


@dataclass(slots=True)
class Rejections:
    """The rows or cells refused for one reason."""

    count: int = 0
    examples: list[Example] = field(default_factory=list)
    advice: str = ""

    def add(self, file: Path, line: int, detail: str) -> None:
        self.count += 1
        if len(self.examples) < MAX_EXAMPLES:
            self.examples.append(Example(file, line, detail))


def ignore(*_: object) -> None:
    """Stands in for a `Reject` or a `Progress` where nothing is to be reported."""


def chunked(rows: Iterator[tuple[int, Column]]) -> Iterator[Chunk]:
    """Gather rows that come one by one, each with its line."""
    while some := list(islice(rows, CHUNK_ROWS)):
        lines, cells = zip(*some, strict=True)
        yield lines, list(zip(*cells, strict=True))


def first_cells(columns: Sequence[Column], placeholders: Container[object] = ()) -> Column:
    """Each row's first value. One of the placeholders counts only where the row has no other."""
    if len(columns) == 1:
        return columns[0]
    rows = ([cell for cell in row if cell not in (None, "")] or [None] for row in zip(*columns, strict=True))
    return [next(filterfalse(placeholders.__contains__, row), row[0]) for row in rows]
