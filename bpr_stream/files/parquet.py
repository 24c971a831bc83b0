"""Reads a Parquet file's numbered rows, with values as JSON would give them. A nested column is named `a.b`."""

import glob
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb

from bpr_stream.errors import InputError
from bpr_stream.files.columns import NoColumnError
from bpr_stream.files.layouts import EventLayout, Layout
from bpr_stream.files.table import CHUNK_ROWS, Chunk, Column, Reject, Table
from bpr_stream.files.text import is_gzip, open_bytes
from bpr_stream.files.workspace import Workspace

_AS_JSON = ("list", "array", "map")
# Times travel as text: as numbers, those near 1970 would be taken for another unit.
_CASTS = {
    "timestamp with time zone": "try(make_timestamp(epoch_us({0})))::VARCHAR",
    "float": "{0}::VARCHAR::DOUBLE",  # keeps 4.1 from becoming 4.0999999
    "blob": "try(decode({0}))",  # older writers do not mark their text as text
} | dict.fromkeys(_AS_JSON, "to_json({0})")
_AS_TEXT = ("timestamp", "date", "time", "uuid")


def parquet_table(path: Path, layout: Layout, workspace: Workspace) -> Table:
    # DuckDB gets a path of our own, since it could take the user's for a glob pattern or a URL.
    own_path = workspace.new_path()
    if is_gzip(path):
        with open_bytes(path) as stream, own_path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
    else:
        own_path.symlink_to(path.resolve())

    @contextmanager
    def select(columns: str, limit: str = "") -> Iterator[duckdb.DuckDBPyConnection]:
        query = f"SELECT {columns} FROM read_parquet(?, hive_partitioning = false) {limit}"
        try:
            with workspace.db.cursor() as cursor:
                yield cursor.execute(query, [glob.escape(str(own_path))])
        except (duckdb.Error, UnicodeDecodeError) as error:
            cause = str(error).partition("\n")[0].replace(str(own_path), path.name)
            raise InputError(
                f"{path}: the Parquet data is truncated or damaged ({cause:.200}). Export it again."
            ) from None

    with select("*", "LIMIT 0") as cursor:
        leaves = list(_leaves((column[:2] for column in cursor.description), ()))

    def chunks(positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        kinds = [leaves[position][1] for position in positions]
        line = 1
        with select(", ".join(_expression(*leaves[position]) for position in positions)) as cursor:
            while rows := cursor.fetchmany(CHUNK_ROWS):
                yield range(line, line + len(rows)), list(map(_values, kinds, zip(*rows, strict=True)))
                line += len(rows)

    names = [".".join(keys) for keys, _ in leaves]
    try:
        choice = layout.choose(names, str(path))
    except NoColumnError as error:
        if not (isinstance(layout, EventLayout) and any(kind == "list" for _, kind in leaves)):
            raise
        raise InputError(
            f"{error} Arrays in Parquet are not read. If the ids are in one, as in GA4's export, save the table "
            "as JSON lines, and use events.preset or a path such as items[*].item_id."
        ) from None
    nested = {position for position, (keys, _) in enumerate(leaves) if len(keys) > 1}
    times = {position for position, (_, kind) in enumerate(leaves) if kind.startswith(("timestamp", "date"))}
    return Table(path, names, choice, chunks, nested=nested, times=times)


def _leaves(fields: Iterable[tuple[str, Any]], parents: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    for name, kind in fields:
        if kind.id == "struct":
            yield from _leaves(kind.children, (*parents, name))
        else:
            yield (*parents, name), kind.id


def _expression(keys: tuple[str, ...], kind: str) -> str:
    column = ".".join('"' + key.replace('"', '""') + '"' for key in keys)
    return _CASTS.get(kind, "{0}::VARCHAR" if kind.startswith(_AS_TEXT) else "{0}").format(column)


def _values(kind: str, cells: Column) -> Column:
    if kind in _AS_JSON:
        return [cell and json.loads(cell) for cell in cells]  # unlike msgspec, it takes NaN
    if kind == "decimal":
        return [_number(cell) if isinstance(cell, Decimal) else cell for cell in cells]
    return cells


def _number(cell: Decimal) -> float:
    return int(cell) if cell == int(cell) else float(cell)
