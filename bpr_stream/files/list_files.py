"""Writes lists as rows of user, rank, item and score: a batch at a time, and a column at a time."""

import glob
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple

import duckdb
import msgspec
import numpy as np
from numpy.typing import NDArray

from bpr_stream.errors import InputError
from bpr_stream.files.csv_cells import csv_cell
from bpr_stream.files.workspace import connect
from bpr_stream.records import NO_ROW, Rows

_TO_PARQUET = """
COPY (
    FROM (
        SELECT "user", unnest(range(1, len(items) + 1))::INTEGER AS rank, unnest(items) AS item, unnest(scores) AS score
        FROM read_ndjson($spool, hive_partitioning = false, columns = {
            'user': 'TEXT', items: 'TEXT[]', scores: 'DOUBLE[]'
        })
    ) WHERE item IS NOT NULL
) TO $out (FORMAT parquet, USE_TMP_FILE false)
"""

Scores = NDArray[np.float64]


class ListWriter(ABC):
    """Writes the rows of an export in one format."""

    @abstractmethod
    def name_items(self, item_ids: Sequence[str]) -> None:
        """Give the id of each row that the next lists may hold."""

    @abstractmethod
    def add(self, user_ids: Sequence[str], items: Rows, scores: Scores) -> None:
        """Each user has a row of the two matrices, best first. Unused places come last, and hold NO_ROW."""


class _Lines(NamedTuple):
    """A text format: its header, how it writes an id, and each column with the text around it."""

    header: str
    spell: Callable[[str], str]
    user: str
    rank: str
    item: str
    end: str  # after the score


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


_CSV = _Lines("user,rank,item,score\n", csv_cell, "%s,", "%d,", "%s,", "\n")
_JSON = _Lines("", _as_json, '{"user":%s,', '"rank":%d,', '"item":%s,"score":', "}\n")


class _TextWriter(ListWriter):
    """Each id is spelled once, and a batch is one join of ready pieces. DuckDB takes several times as long."""

    def __init__(self, file: BinaryIO, lines: _Lines) -> None:
        self._file = file
        self._lines = lines
        file.write(lines.header.encode())

    def name_items(self, item_ids: Sequence[str]) -> None:
        self._items = self._pieces(self._lines.item, item_ids)

    def add(self, user_ids: Sequence[str], items: Rows, scores: Scores) -> None:
        lines = self._lines
        is_used = items != NO_ROW
        users, places = np.nonzero(is_used)
        if not len(users):
            return
        ranks = np.array([lines.rank % rank for rank in range(1, items.shape[1] + 1)], object)
        pieces = [lines.end] * (5 * len(users))
        pieces[0::5] = self._pieces(lines.user, user_ids)[users].tolist()
        pieces[1::5] = ranks[places].tolist()
        pieces[2::5] = self._items[items[is_used]].tolist()
        pieces[3::5] = _as_json(scores[is_used].tolist())[1:-1].split(",")
        self._file.write("".join(pieces).encode())

    def _pieces(self, template: str, ids: Sequence[str]) -> NDArray[Any]:
        return np.array([template % self._lines.spell(id_) for id_ in ids], object)


class _List(msgspec.Struct, gc=False):
    user: str
    items: list[str | None]
    scores: list[float]


class _SpoolWriter(ListWriter):
    """One list a line, as JSON, which is the quickest way into DuckDB that needs no data-frame library."""

    def __init__(self, spool: Path) -> None:
        self._spool = spool
        spool.touch()

    def name_items(self, item_ids: Sequence[str]) -> None:
        self._items = np.array([*item_ids, None], object)  # NO_ROW takes the last

    def add(self, user_ids: Sequence[str], items: Rows, scores: Scores) -> None:
        lists = map(_List, user_ids, self._items[items].tolist(), scores.tolist())
        try:
            with self._spool.open("ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(lists))
        except OSError as error:
            raise InputError(f"The lists cannot be kept: {error.strerror}. Point TMPDIR at a disk with room.") from None


@contextmanager
def _write_text(lines: _Lines, path: Path) -> Iterator[ListWriter]:
    with path.open("wb") as file:
        yield _TextWriter(file, lines)


@contextmanager
def _write_parquet(path: Path) -> Iterator[ListWriter]:
    """DuckDB cannot add to a file, so it writes all the rows at the end."""
    with TemporaryDirectory(prefix="bpr-stream-") as folder:
        spool = Path(folder, "spool")
        yield _SpoolWriter(spool)
        with connect(Path(folder)) as db:
            db.execute("SET threads = 1")  # with more, rows wait in memory for their turn
            try:
                db.execute(_TO_PARQUET, {"spool": glob.escape(str(spool)), "out": str(path.absolute())})
            except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
                raise OSError(str(error).partition("\n")[0]) from None


# It takes the file to write, and raises OSError if that fails.
OpenWriter = Callable[[Path], AbstractContextManager[ListWriter]]
_WRITERS: dict[str, OpenWriter] = {
    ".parquet": _write_parquet,
    ".csv": partial(_write_text, _CSV),
    ".jsonl": partial(_write_text, _JSON),
    ".ndjson": partial(_write_text, _JSON),
}


def writer_for(path: Path) -> OpenWriter:
    found = _WRITERS.get(path.suffix.lower())
    if found:
        return found
    raise InputError(f"The ending of {path} names no format. Choose from {', '.join(_WRITERS)}.")
