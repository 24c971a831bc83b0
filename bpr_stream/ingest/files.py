"""Event files in, as people have them; checked events out, oldest first, in bounded memory."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, Self

import duckdb
import msgspec
import numpy as np

from bpr_stream.errors import InputError
from bpr_stream.ingest.file_bytes import not_text, open_bytes
from bpr_stream.ingest.file_cells import read_cells, read_events
from bpr_stream.ingest.file_csv import CsvSource
from bpr_stream.ingest.file_json import JsonSource
from bpr_stream.ingest.file_messages import MessageSource, needs_paths
from bpr_stream.ingest.file_parquet import ParquetSource
from bpr_stream.ingest.file_rows import Column, Rejections, Source
from bpr_stream.ingest.file_times import DateOrders, time_reader
from bpr_stream.records import RawEvents
from bpr_stream.settings import Settings

MEMORY_LIMIT = "512MB"
_FETCH_ROWS = 50_000  # small batches share one query
_SPOOL_LINE_BYTES = 2**23  # half of what DuckDB takes in one JSON object

_SORT = """
CREATE TABLE events AS SELECT * EXCLUDE (position) FROM (
    SELECT unnest(users), unnest(items), unnest(types), unnest(times) AS time_us,
        unnest(range(start, start + len(times))) AS position
    FROM read_ndjson(?, hive_partitioning = false, columns = {
        start: 'BIGINT', users: 'TEXT[]', items: 'TEXT[]', types: 'TEXT[]', times: 'BIGINT[]'
    })
) ORDER BY time_us, position
"""
_ALL_IN_1970 = "SELECT bool_and(year(make_timestamp(time_us)) = 1970) FROM events"


class EventFiles:
    """Reads, checks and sorts files on construction. Use it in a `with`, which removes its temporary folder.

    `columns` gives, for each file, the column taken for each role. `rows` counts the readable rows, and
    `rejections` the others by reason. Without a time column `has_times` is false and every time is 0.
    `ignored` counts the messages, in files that are read by paths, that are no events.
    """

    def __init__(self, paths: Sequence[Path], settings: Settings) -> None:
        if not paths:
            raise InputError("No file was given. Name at least one.")
        self.rows = 0
        self.rejections: dict[str, Rejections] = {}
        with ExitStack() as stack, _workspace_errors():
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="bpr-stream-")))
            self._db = stack.enter_context(_connect(folder))
            sources = [_open(path, settings, self._db, folder / str(nth)) for nth, path in enumerate(paths)]
            self.columns = {source.path: _taken(source) for source in sources}
            self.has_times = _have_times(sources)
            self._load(sources, settings, folder / "spool")
            self.all_in_1970 = self.has_times and self._db.execute(_ALL_IN_1970).fetchall() == [(True,)]
            self._resources = stack.pop_all()

    def batches(self, size: int = 50_000) -> Iterator[RawEvents]:
        """Events in time order, where ties keep the order of the files and of their rows."""
        if size < 1:
            raise ValueError(f"A batch holds at least one event, not {size}.")
        window = size * max(1, _FETCH_ROWS // size)
        for first in range(0, self.rows, window):
            query = "FROM events WHERE rowid >= ? AND rowid < ?"
            with _workspace_errors():
                fetched = self._db.execute(query, [first, first + window]).fetchnumpy()
            users, items, types, times = fetched.values()
            for start in range(0, len(users), size):
                part = slice(start, start + size)
                yield RawEvents(
                    users[part].tolist(), items[part].tolist(), types[part].tolist(), np.asarray(times[part])
                )

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(self, sources: list[Source], settings: Settings, spool: Path) -> None:
        @cache  # a pass of its own, which only dates such as 1/2/2026 need
        def orders() -> list[DateOrders]:
            return [DateOrders(source.path, _time_cells(source)) for source in sources]

        @cache
        def order(nth: int) -> str:
            return orders()[nth].settle(orders())

        with spool.open("wb") as out:
            for nth, source in enumerate(sources):
                read_time = time_reader(settings.files.time_format, partial(order, nth))
                for columns in read_events(source, read_time, partial(self._reject, source.path)):
                    self._spool(columns, out)
        self.ignored = sum(source.ignored for source in sources if isinstance(source, MessageSource))
        if not self.rows:
            raise self._nothing_readable(sources[0].path)
        self._db.execute(_SORT, [glob.escape(str(spool))])
        spool.unlink()

    def _spool(self, columns: list[Column], out: BinaryIO) -> None:
        """A file of JSON is the quickest way from lists into DuckDB that needs no data-frame library."""
        users, items, types, times = columns
        chunk = {"start": self.rows, "users": users, "items": items, "types": types, "times": times}
        line = msgspec.json.encode(chunk)
        if len(line) > _SPOOL_LINE_BYTES and (half := len(users) // 2):
            self._spool([column[:half] for column in columns], out)
            self._spool([column[half:] for column in columns], out)
        else:
            out.write(line + b"\n")
            self.rows += len(users)

    def _reject(self, path: Path, line: int, reason: str, detail: str) -> None:
        self.rejections.setdefault(reason, Rejections()).add(path, line, detail)

    def _nothing_readable(self, path: Path) -> InputError:
        if self.ignored and not self.rejections:
            return InputError(f"No line of {path} is an event that counts. Check events.preset and events.weights.")
        if not self.rejections:
            return InputError(f"{path} has column names but no rows. Check the export.")
        reason, rejections = max(self.rejections.items(), key=lambda pair: pair[1].count)
        role = reason.rpartition("_")[2]
        way = {
            "timestamp": "Give its form as in --set 'files.time_format=%d/%m/%Y %H:%M', name another column "
            "with --set events.timestamp=COLUMN, or use the file's order with --set 'events.timestamp=[]'.",
            "row": "Quote cells that hold the separator, or give another with --set files.separator=TEXT.",
            "json": "Write one JSON object a line.",
            "object": "Write one JSON object a line.",
        }.get(role, f"Name another column with --set events.{role}=COLUMN.")
        return InputError(f"No row can be read. {rejections.examples[0]} {way}")


def _connect(folder: Path) -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": str(folder / "spill"),
            "threads": 2,  # each thread needs its own share of the memory limit
        }
    )
    db.execute("SET enable_progress_bar = false")
    return db


@contextmanager
def _workspace_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The events cannot be sorted: {cause}. Point TMPDIR at a disk with room.") from None


def _open(path: Path, settings: Settings, db: duckdb.DuckDBPyConnection, scratch: Path) -> Source:
    """Tell the format by the first bytes, since exports are named anything."""
    with open_bytes(path) as stream:
        start = stream.read(4096)
    if start.startswith(b"PAR1") and not start[4:5].isalnum():
        return ParquetSource(path, settings, db, scratch)
    if b"\0" in start[:8]:
        raise not_text(str(path))
    start = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    if re.match(rb"\[\s*[{\]]", start):
        raise InputError(f"{path} is one JSON array. Write one event a line, as `jq -c '.[]'` does.")
    if re.match(rb'\{\s*["}]', start) or (start and {".jsonl", ".ndjson"} & set(path.suffixes[-2:])):
        return MessageSource(path, settings) if needs_paths(settings) else JsonSource(path, settings)
    return CsvSource(path, settings, db, scratch)


def _taken(source: Source) -> dict[str, str]:
    return {role: " or ".join(source.names[at] for at in positions) for role, positions in source.choice.items()}


def _have_times(sources: list[Source]) -> bool:
    paths = {"timestamp" in source.choice: source.path for source in sources}
    if len(paths) > 1:
        raise InputError(
            f"{paths[False]} has no time column but {paths[True]} has, so they cannot be put in order. "
            "Name it with --set events.timestamp=COLUMN, or use the files' order with "
            "--set 'events.timestamp=[]'."
        )
    return True in paths


def _time_cells(source: Source) -> Iterator[tuple[int, object]]:
    for lines, cells in read_cells(source, lambda *_: None):
        yield from zip(lines, cells["timestamp"], strict=True)
