"""What every file format is reduced to: numbered rows of cells, and the count of rows that were refused."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from bpr_stream.ingest.columns import Choice

MAX_EXAMPLES = 5

# Takes the line, the reason and the detail.
Reject = Callable[[int, str, str], None]
Row = tuple[int, Sequence[Any]]


class Source(Protocol):
    """One file whose columns have been chosen."""

    path: Path
    names: list[str]
    choice: Choice

    def rows(self, positions: Sequence[int], reject: Reject) -> Iterator[Row]:
        """Each row's line and its cells at two or more positions, from the file's start at every call."""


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

    def add(self, file: Path, line: int, detail: str) -> None:
        self.count += 1
        if len(self.examples) < MAX_EXAMPLES:
            self.examples.append(Example(file, line, detail))
