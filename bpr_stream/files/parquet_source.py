"""Reads a Parquet file's numbered rows, with values as JSON would give them. A nested column is named `a.b`."""

import glob
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb

from bpr_stream.errors import InputError
from bpr_stream.files.columns import Choice, NoColumnError, choose
from bpr_stream.files.folders import folder_columns
from bpr_stream.files.rows import CHUNK_ROWS, Chunk, Reject
from bpr_stream.files.text import is_gzip, open_bytes
from bpr_stream.settings import Settings

# Times travel as text: as numbers, those near 1970 would be taken for another unit.
CASTS = {
    "timestamp with time zone": "try(make_timestamp(epoch_us({0})))::VARCHAR",
    "float": "{0}::VARCHAR::DOUBLE",  # keeps 4.1 from becoming 4.0999999
    "blob": "try(decode({0}))",  # older writers do not mark their text as text
    "list": "[{0}::VARCHAR]",  # still refused, and needs no conversion of what is inside
    "map": "[{0}::VARCHAR]",
}
_AS_TEXT = ("timestamp", "date", "time", "uuid")


class ParquetSource:
    """One Parquet file."""

    _casts: Mapping[str, str] = CASTS

    def __init__(self, path: Path, settings: Settings, db: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self.path = path
        self._db = db
        self._scratch = scratch
        # DuckDB gets a path of our own, since it could take the user's for a glob pattern or a URL.
        if is_gzip(path):
            with open_bytes(path) as stream, scratch.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        else:
            scratch.symlink_to(path.resolve())
        with self._select("*", "LIMIT 0") as cursor:
            self._leaves = list(_leaves((column[:2] for column in cursor.description), ()))
        self.names = [".".join(keys) for keys, _ in self._leaves]
        self.choice = self._choose(settings)

    def _choose(self, settings: Settings) -> Choice:
        try:
            return choose(self.names, settings, str(self.path), folder_columns(self.path))
        except NoColumnError as error:
            if not any(kind == "list" for _, kind in self._leaves):
                raise
            raise InputError(
                f"{error} Arrays in Parquet are not read. If the ids are in one, as in GA4's export, save the table "
                "as JSON lines, and use events.preset or a path such as items[*].item_id."
            ) from None

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        leaves = [self._leaves[position] for position in positions]
        line = 1
        with self._select(", ".join(_expression(*leaf, self._casts) for leaf in leaves)) as cursor:
            while rows := cursor.fetchmany(CHUNK_ROWS):
                columns = [
                    list(map(_number, cells)) if kind == "decimal" else cells
                    for (_, kind), cells in zip(leaves, zip(*rows, strict=True), strict=True)
                ]
                yield range(line, line + len(rows)), columns
                line += len(rows)

    @contextmanager
    def _select(self, columns: str, limit: str = "") -> Iterator[duckdb.DuckDBPyConnection]:
        query = f"SELECT {columns} FROM read_parquet(?, hive_partitioning = false) {limit}"
        try:
            with self._db.cursor() as cursor:
                yield cursor.execute(query, [glob.escape(str(self._scratch))])
        except (duckdb.Error, UnicodeDecodeError) as error:
            cause = str(error).partition("\n")[0].replace(str(self._scratch), self.path.name)
            raise InputError(
                f"{self.path}: the Parquet data is truncated or damaged ({cause:.200}). Export it again."
            ) from None


def _leaves(fields: Iterable[tuple[str, Any]], parents: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    for name, kind in fields:
        if kind.id == "struct":
            yield from _leaves(kind.children, (*parents, name))
        else:
            yield (*parents, name), kind.id


def _expression(keys: tuple[str, ...], kind: str, casts: Mapping[str, str]) -> str:
    column = ".".join('"' + key.replace('"', '""') + '"' for key in keys)
    return casts.get(kind, "{0}::VARCHAR" if kind.startswith(_AS_TEXT) else "{0}").format(column)


def _number(cell: Any) -> Any:
    if isinstance(cell, Decimal):
        return int(cell) if cell == int(cell) else float(cell)
    return cell
