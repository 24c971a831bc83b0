"""What every file format is reduced to: numbered rows of cells, and the count of rows that were refused."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from bpr_stream.ingest.columns import Choice

MAX_EXAMPLES = 5
# Enough to spread the cost of a call, and few enough that the garbage collector stays asleep.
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
