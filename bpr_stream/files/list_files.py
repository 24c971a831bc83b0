"""Writes lists as rows of user, rank, item, score and any fields: a batch at a time, and a column at a time."""

import glob
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple

import duckdb
import msgspec
import numpy as np
from numpy.typing import NDArray

from bpr_stream.errors import InputError
from bpr_stream.files.csv_cells import csv_cell
from bpr_stream.files.field_columns import OWN_COLUMNS, FieldPieces, flat
from bpr_stream.files.workspace import connect
from bpr_stream.lists.item_fields import ItemFields
from bpr_stream.records import NO_ROW, FieldType, Rows

_TO_PARQUET = """
COPY (
    SELECT "user", rank, item, score {columns} FROM (
        SELECT "user", unnest(range(1, len(items) + 1))::INTEGER AS rank, unnest(items) AS item,
            unnest(scores) AS score, unnest(fields) AS fields
        FROM read_ndjson($spool, hive_partitioning = false, columns = {{
            'user': 'TEXT', items: 'TEXT[]', scores: 'DOUBLE[]', fields: 'TEXT[][]'
        }})
    ) WHERE item IS NOT NULL
) TO $out (FORMAT parquet, USE_TMP_FILE false)
"""
_SQL_TYPES = {"number": "DOUBLE", "boolean": "BOOLEAN", "time": "TIMESTAMPTZ"}  # all others are text

Scores = NDArray[np.float64]


class ListWriter(ABC):
    """Writes the rows of an export in one format."""

    @abstractmethod
    def name_items(self, item_ids: Sequence[str], fields: ItemFields) -> None:
        """Give the id of each row that the next lists may hold, and the source of the further columns."""

    @abstractmethod
    def release(self) -> None:
        """Let go of `fields`, so that their model can leave memory."""

    @abstractmethod
    def add(self, user_ids: Sequence[str], items: Rows, scores: Scores) -> None:
        """Each user has a row of the two matrices, best first. Unused places come last, and hold NO_ROW."""


class _Lines(NamedTuple):
    """A text format: how it writes an id, each column with the text around it, and the columns of an item's fields."""

    header: Callable[[Sequence[str]], str]
    spell: Callable[[str], str]
    user: str
    rank: str
    item: str
    end: Callable[[Sequence[str], Sequence[Any]], str]  # after the score, for these further columns and their values


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _csv_header(columns: Sequence[str]) -> str:
    return ",".join(map(csv_cell, [*OWN_COLUMNS, *columns])) + "\n"


def _csv_end(columns: Sequence[str], values: Sequence[Any]) -> str:
    cells = [
        "" if each is None else csv_cell(each) if isinstance(each, str) else _as_json(each)
        for each in map(flat, values)
    ]
    return ",".join(["", *cells]) + "\n"


def _json_end(columns: Sequence[str], values: Sequence[Any]) -> str:
    pairs = [f"{_as_json(column)}:{_as_json(value)}" for column, value in zip(columns, values, strict=True)]
    return ",".join(["", *pairs]) + "}\n"


_CSV = _Lines(_csv_header, csv_cell, "%s,", "%d,", "%s,", _csv_end)
_JSON = _Lines(lambda _: "", _as_json, '{"user":%s,', '"rank":%d,', '"item":%s,"score":', _json_end)


class _TextWriter(ListWriter):
    """Each id is spelled once, and a batch is one join of ready pieces. DuckDB takes several times as long."""

    def __init__(self, file: BinaryIO, lines: _Lines, columns: Sequence[str]) -> None:
        self._file = file
        self._lines = lines
        self._columns = columns
        file.write(lines.header(columns).encode())

    def name_items(self, item_ids: Sequence[str], fields: ItemFields) -> None:
        self._items = self._pieces(self._lines.item, item_ids)
        self._ends = FieldPieces(item_ids, fields, partial(self._lines.end, self._columns)) if self._columns else None

    def add(self, user_ids: Sequence[str], items: Rows, scores: Scores) -> None:
        lines = self._lines
        is_used = items != NO_ROW
        users, places = np.nonzero(is_used)
        if not len(users):
            return
        ranks = np.array([lines.rank % rank for rank in range(1, items.shape[1] + 1)], object)
        pieces = [lines.end((), ())] * (5 * len(users))
        pieces[0::5] = self._pieces(lines.user, user_ids)[users].tolist()
        pieces[1::5] = ranks[places].tolist()
        pieces[2::5] = self._items[items[is_used]].tolist()
        pieces[3::5] = _as_json(scores[is_used].tolist())[1:-1].split(",")
        if self._ends:
            pieces[4::5] = self._ends.at(items[is_used]).tolist()
        self._file.write("".join(pieces).encode())

    def release(self) -> None:
        self._ends = None

    def _pieces(self, template: str, ids: Sequence[str]) -> NDArray[Any]:
        return np.array([template % self._lines.spell(id_) for id_ in ids], object)


class _List(msgspec.Struct, gc=False):
    user: str
    items: list[str | None]
    scores: list[float]
    fields: list[tuple[Any, ...] | None] | None


class _SpoolWriter(ListWriter):
    """One list a line, as JSON, which is the quickest way into DuckDB that needs no data-frame library."""

    def __init__(self, spool: Path) -> None:
        self._spool = spool
        self.types: list[FieldType] = []
        spool.touch()

    def name_items(self, item_ids: Sequence[str], fields: ItemFields) -> None:
        self._items = np.array([*item_ids, None], object)  # NO_ROW takes the last
        self._fields = FieldPieces(item_ids, fields, _spooled) if fields.types else None
        self.types = list(fields.types.values())

    def add(self, user_ids: Sequence[str], items: Rows, scores: Scores) -> None:
        fields: Iterable[Any] = repeat(None)
        if self._fields:
            pieces = np.full(items.shape, None, object)
            pieces[items != NO_ROW] = self._fields.at(items[items != NO_ROW])
            fields = pieces.tolist()
        lists = map(_List, user_ids, self._items[items].tolist(), scores.tolist(), fields)
        try:
            with self._spool.open("ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(lists))
        except OSError as error:
            raise InputError(f"The lists cannot be kept: {error.strerror}. Point TMPDIR at a disk with room.") from None

    def release(self) -> None:
        self._fields = None


def _spooled(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(map(flat, values))


def _sql_columns(columns: Sequence[str], types: Sequence[FieldType]) -> str:
    """A column's name is the user's text, and SQL takes no parameter in its place."""
    parts = []
    for number, (column, kind) in enumerate(zip(columns, types, strict=True), 1):
        name = column.replace('"', '""')
        parts.append(f', TRY_CAST(fields[{number}] AS {_SQL_TYPES.get(kind, "TEXT")}) AS "{name}"')
    return "".join(parts)


@contextmanager
def _write_text(lines: _Lines, path: Path, columns: Sequence[str]) -> Iterator[ListWriter]:
    with path.open("wb") as file:
        yield _TextWriter(file, lines, columns)


@contextmanager
def _write_parquet(path: Path, columns: Sequence[str]) -> Iterator[ListWriter]:
    """DuckDB cannot add to a file, so it writes all the rows at the end."""
    with TemporaryDirectory(prefix="bpr-stream-") as folder:
        spool = Path(folder, "spool")
        writer = _SpoolWriter(spool)
        yield writer
        statement = _TO_PARQUET.format(columns=_sql_columns(columns, writer.types))
        with connect(Path(folder)) as db:
            db.execute("SET threads = 1")  # with more, rows wait in memory for their turn
            try:
                db.execute(statement, {"spool": glob.escape(str(spool)), "out": str(path.absolute())})
            except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
                raise OSError(str(error).partition("\n")[0]) from None


# It takes the file to write and the names of the further columns, and raises OSError if writing fails.
OpenWriter = Callable[[Path, Sequence[str]], AbstractContextManager[ListWriter]]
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
