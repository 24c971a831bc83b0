"""A Parquet file in; its columns, named `a.b` where nested, and its numbered rows out, as JSON has values."""

import glob
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb

from bpr_stream.errors import InputError
from bpr_stream.ingest.columns import choose
from bpr_stream.ingest.file_bytes import is_gzip, open_bytes
from bpr_stream.ingest.file_rows import Reject, Row
from bpr_stream.settings import Settings

# Times travel as text: as numbers, those near 1970 would be taken for another unit.
_CASTS = {
    "timestamp with time zone": "try(make_timestamp(epoch_us({0})))::VARCHAR",
    "float": "{0}::VARCHAR::DOUBLE",  # keeps 4.1 from becoming 4.0999999
    "blob": "try(decode({0}))",  # older writers do not mark their text as text
    "list": "[{0}::VARCHAR]",  # still refused, and needs no conversion of what is inside
    "map": "[{0}::VARCHAR]",
}
_AS_TEXT = ("timestamp", "date", "time", "uuid")


class ParquetSource:
    def __init__(self, path: Path, settings: Settings, db: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self.path, self._db, self._scratch = path, db, scratch
        # DuckDB is shown a name of ours, as it would take the user's for a pattern or an address.
        if is_gzip(path):
            with open_bytes(path) as stream, scratch.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        else:
            scratch.symlink_to(path.resolve())
        with self._table() as table:
            self._leaves = list(_leaves(zip(table.columns, table.types, strict=True), ()))
        self.names = [".".join(keys) for keys, _ in self._leaves]
        self.choice = choose(self.names, settings, str(path))

    def rows(self, positions: Sequence[int], reject: Reject) -> Iterator[Row]:
        leaves = [self._leaves[position] for position in positions]
        columns = ", ".join(_expression(*leaf) for leaf in leaves)
        with self._table() as table:
            result = table.query("file", f"SELECT {columns} FROM file")
            rows: Iterator[Sequence[Any]] = chain.from_iterable(iter(lambda: result.fetchmany(2048), []))
            if any(kind == "decimal" for _, kind in leaves):
                rows = ([_number(cell) for cell in row] for row in rows)
            yield from enumerate(rows, 1)

    @contextmanager
    def _table(self) -> Iterator[duckdb.DuckDBPyRelation]:
        try:
            with self._db.cursor() as cursor:
                yield cursor.read_parquet(glob.escape(str(self._scratch)), hive_partitioning=False)
        except (duckdb.Error, UnicodeDecodeError) as error:
            cause = str(error).partition("\n")[0].replace(str(self._scratch), self.path.name)
            raise InputError(
                f"{self.path}: the Parquet data is truncated or damaged ({cause:.200}). Export it again."
            ) from None


def _leaves(
    fields: Iterable[tuple[str, Any]], parents: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], str]]:
    for name, kind in fields:
        if kind.id == "struct":
            yield from _leaves(kind.children, (*parents, name))
        else:
            yield (*parents, name), kind.id


def _expression(keys: tuple[str, ...], kind: str) -> str:
    column = ".".join('"' + key.replace('"', '""') + '"' for key in keys)
    return _CASTS.get(kind, "{0}::VARCHAR" if kind.startswith(_AS_TEXT) else "{0}").format(column)


def _number(cell: Any) -> Any:
    if isinstance(cell, Decimal):
        return int(cell) if cell == int(cell) else float(cell)
    return cell
