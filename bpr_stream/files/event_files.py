"""Reads event files of any supported format, and yields their checked events oldest first, in bounded memory."""

import glob
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

import duckdb
import msgspec
import numpy as np

from bpr_stream.errors import InputError
from bpr_stream.events.duplicates import RecentMessages
from bpr_stream.events.mistyped import MistypedWeights
from bpr_stream.events.periods import IgnoredPeriods
from bpr_stream.events.selection import Selection, left_out_message
from bpr_stream.events.times import implausible_times_warning
from bpr_stream.files.columns import REQUIRED, ColumnError, fallback_advice, unnamed_column
from bpr_stream.files.dates import looks_like_time
from bpr_stream.files.event_rows import CheckedRows, time_columns, to_events
from bpr_stream.files.folders import find_files, folder_columns
from bpr_stream.files.formats import format_of, open_table
from bpr_stream.files.layouts import EventLayout
from bpr_stream.files.messages import MessageFile, needs_paths, preset_advice
from bpr_stream.files.table import Progress, Rejections, Table, ignore
from bpr_stream.files.workspace import Workspace
from bpr_stream.records import ControlOp, RawEvents
from bpr_stream.settings import Settings

_FETCH_ROWS = 50_000  # small batches share one query
_SPOOL_LINE_BYTES = 2**23  # half of what DuckDB takes in one JSON object
_SAMPLED_TIMES = 10_000
_SAMPLED_ROWS = 20
_SAMPLED_COLUMNS = 500  # in the search for a column of times

_SORT = """
CREATE TABLE events AS SELECT * EXCLUDE (position) FROM (
    SELECT unnest(users) AS user_id, unnest(items) AS item_id, unnest(types), unnest(times) AS time_us,
        unnest(markets), unnest(is_merge) AS is_merge, unnest(range(start, start + len(times))) AS position
    FROM read_ndjson(?, hive_partitioning = false, columns = {
        start: 'BIGINT', users: 'TEXT[]', items: 'TEXT[]', types: 'TEXT[]', times: 'BIGINT[]', markets: 'TEXT[]',
        is_merge: 'BOOLEAN[]'
    })
) ORDER BY time_us, position
"""
# Once they are sorted among the events, the identity merges move to a table of their own.
_MOVE_MERGES = """
ALTER TABLE events RENAME TO both_kinds;
CREATE TABLE merges AS SELECT rowid + 1 - row_number() OVER (ORDER BY rowid) AS events_before, user_id, item_id, time_us
    FROM both_kinds WHERE is_merge ORDER BY rowid;
CREATE TABLE events AS FROM both_kinds WHERE is_merge IS NOT TRUE ORDER BY rowid;
DROP TABLE both_kinds;
"""


class EventFiles:
    """Reads, checks and sorts files on construction. Use it in a `with`, which removes its temporary folder.

    `columns` gives, for each file, the column taken for each role. `rows` counts the readable rows, and
    `rejections` the others by reason. Without a time column `has_times` is false and every time is 0.
    `ignored` counts the JSON messages that the preset or the weights leave out, the events of
    `events.ignore_periods`, which `in_periods` counts alone, and the `duplicates`. `recent_messages` is the window
    that found those. `warnings` says what may have been misread.
    A folder among the paths stands for the files in it.
    """

    def __init__(self, paths: Sequence[Path], settings: Settings, progress: Progress = ignore) -> None:
        if not paths:
            raise InputError("No file was given. Name at least one.")
        self.rows = 0
        self.in_periods = 0
        self.duplicates = 0
        self.recent_messages = RecentMessages()
        self._merges = 0
        self._periods = IgnoredPeriods(settings)
        self._selection = Selection(settings)
        self._weights = MistypedWeights(settings)
        self.rejections: dict[str, Rejections] = {}
        self._progress = progress
        self._message_files: list[MessageFile] = []
        found = find_files(paths)
        with ExitStack() as stack, _workspace_errors():
            self._workspace = stack.enter_context(Workspace())
            self._db = self._workspace.db
            sources = [self._open(path, path in paths, settings) for path in found.files]
            self.columns = {source.path: _taken(source) for source in sources}
            self.has_times = _have_times(sources)
            if self._periods and not self.has_times:
                raise InputError(
                    f"{sources[0].path} has no times, so events.ignore_periods cannot apply. Name their column with "
                    "--set events.timestamp=COLUMN, or --set 'events.ignore_periods=[]'."
                )
            self._has_markets = any("market" in source.choice for source in sources)
            self._load(sources, settings, self._workspace.new_path())
            empty = [f"{path} is empty, and was left out." for path in found.empty]
            self.warnings = [*_once(empty), *_table_warnings(sources), *self._time_warnings(sources, settings)]
            self.warnings += _once([*missing_markets(sources, settings)])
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
            users, items, types, times, markets, _ = fetched.values()
            for start in range(0, len(users), size):
                part = slice(start, start + size)
                texts = users[part].tolist(), items[part].tolist(), types[part].tolist()
                yield RawEvents(
                    *texts,
                    np.asarray(times[part]),
                    markets[part].tolist() if self._has_markets else (),
                    merges=self._merges_among(first + start, first + start + len(texts[0])),
                )

    def refuse_mistyped_weights(self) -> None:
        mistakes = self._weights.mistakes
        if mistakes:
            raise InputError(" ".join(mistakes))

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _merges_among(self, start: int, stop: int) -> list[tuple[int, ControlOp]]:
        """Those just before one of these events; with the last event, also those after it."""
        if not self._merges:
            return []
        query = "FROM merges WHERE events_before >= ? AND events_before < ? ORDER BY rowid"
        with _workspace_errors():
            found = self._db.execute(query, [start, stop + 1 if stop == self.rows else stop]).fetchall()
        return [(before - start, ControlOp("merge", user, former, time_us)) for before, user, former, time_us in found]

    def _open(self, path: Path, was_named: bool, settings: Settings) -> Table:
        self._progress(f"Opening {path}")
        try:
            if format_of(path, settings.files.encoding) == "json":
                return self._open_json(path, settings)
            return open_table(path, EventLayout(settings, folder_columns(path)), self._workspace, self._progress)
        except InputError as error:
            if was_named:
                raise
            raise InputError(f"{error} If it holds no events, name the others, as in FOLDER/*.csv.") from None

    def _open_json(self, path: Path, settings: Settings) -> Table:
        """It may hold messages, whose events are not in plain fields."""
        if needs_paths(settings):
            self._message_files.append(MessageFile(path, settings, self._progress, self._weights.note))
            return self._message_files[-1].table
        try:
            return open_table(path, EventLayout(settings, folder_columns(path)), self._workspace, self._progress)
        except ColumnError as error:
            advice = preset_advice(path, settings)
            if advice:
                raise InputError(f"{path}: the events are not in plain fields. {advice}") from None
            raise InputError(f"{error} A path such as items[*].item_id reaches into an array.") from None

    def _messages_of(self, source: Table) -> MessageFile | None:
        return next((each for each in self._message_files if each.table is source), None)

    def _load(self, sources: list[Table], settings: Settings, spool: Path) -> None:
        times = time_columns(sources, settings, self._progress)
        with spool.open("wb") as out:
            for nth, source in enumerate(sources):
                for rows in to_events(source, times[nth], partial(self._reject, source), settings):
                    self._weights.note(rows.types)
                    self._spool(self._without_duplicates(self._outside_periods(rows)), out)
                    self._progress(f"Reading {source.path} ({nth + 1} of {len(sources)}): {self.rows:,} events so far")
        self.ignored = sum(each.ignored for each in self._message_files)
        self.ignored += self.in_periods + self.duplicates
        if self.in_periods and not self.rows:
            raise InputError(f"All {self.in_periods:,} events fall within events.ignore_periods. Check its times.")
        if not self.rows:
            raise self._nothing_readable(sources[0], settings)
        self._progress(f"Sorting {self.rows:,} events")
        self._db.execute(_SORT, [glob.escape(str(spool))])
        spool.unlink()
        if self._merges:
            self._db.execute(_MOVE_MERGES)

    def _outside_periods(self, rows: CheckedRows) -> CheckedRows:
        if not self._periods:
            return rows
        outside = rows.where(self._periods.is_outside(np.array(rows.times, np.int64)).tolist())
        self.in_periods += rows.event_count - outside.event_count
        return outside

    def _without_duplicates(self, rows: CheckedRows) -> CheckedRows:
        if not rows.ids:
            return rows
        firsts = rows.where(rows.are_first(self.recent_messages, self._selection))
        self.duplicates += rows.event_count - firsts.event_count
        return firsts

    def _spool(self, rows: CheckedRows, out: BinaryIO) -> None:
        """Append to a JSON file, the quickest way from lists into DuckDB that needs no data-frame library."""
        columns = {name: getattr(rows, name) for name in ("users", "items", "types", "times", "markets", "is_merge")}
        line = msgspec.json.encode({"start": self.rows + self._merges} | columns)
        if len(line) > _SPOOL_LINE_BYTES and (half := len(rows.users) // 2):
            self._spool(CheckedRows._make(column[:half] for column in rows), out)
            self._spool(CheckedRows._make(column[half:] for column in rows), out)
        else:
            out.write(line + b"\n")
            self.rows += rows.event_count
            self._merges += sum(rows.is_merge)

    def _reject(self, source: Table, line: int, reason: str, detail: str) -> None:
        if reason not in self.rejections:
            role = reason.removeprefix("missing_")
            advice = fallback_advice(role, _names(source), source.choice[role]) if role in REQUIRED else ""
            self.rejections[reason] = Rejections(advice=advice)
        self.rejections[reason].add(source.path, line, detail)

    def _time_warnings(self, sources: list[Table], settings: Settings) -> Iterator[str]:
        now_us = time.time() * 1e6
        first = sources[0]
        by_paths = self._messages_of(first) is not None
        if self.has_times:
            query = "SELECT time_us FROM events WHERE rowid % ? = 0"
            times_us = self._db.execute(query, [max(1, self.rows // _SAMPLED_TIMES)]).fetchnumpy()["time_us"]
            warning = implausible_times_warning(np.asarray(times_us), now_us, from_files=not by_paths)
            if warning:
                yield warning
        has_own_times = any(position < len(first.names) for position in first.choice.get("timestamp", ()))
        if not (has_own_times or by_paths or settings.is_explicit("events.timestamp")):
            yield from missed_times(first, now_us)

    def _nothing_readable(self, source: Table, settings: Settings) -> InputError:
        path = source.path
        messages = self._messages_of(source)
        if messages and (self.ignored or self.rejections):
            advice = preset_advice(path, settings)
            if advice:
                return InputError(f"No line of {path} is an event by the present settings. {advice}")
            if not self.rejections:
                return InputError(
                    f"No line of {path} is an event that counts, by events.preset and events.weights. "
                    + left_out_message(messages.types(), settings)
                )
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
        return InputError(f"No row can be read. {rejections.examples[0]} {rejections.advice or way}")


@contextmanager
def _workspace_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The events cannot be sorted: {cause}. Point TMPDIR at a disk with room.") from None


def _names(source: Table) -> list[str]:
    return [*source.names, *folder_columns(source.path)]


def _taken(source: Table) -> dict[str, str]:
    names = _names(source)
    return {role: " or ".join(names[at] for at in positions) for role, positions in source.choice.items()}


def _once(warnings: list[str]) -> list[str]:
    """One warning for all the files that have it, as a folder may hold thousands."""
    more = f" The same goes for {len(warnings) - 1:,} more of the files." if len(warnings) > 1 else ""
    return [warning + more for warning in warnings[:1]]


def _table_warnings(sources: list[Table]) -> Iterator[str]:
    found = [source.warnings for source in sources]
    for kind in dict.fromkeys(kind for warnings in found for kind in warnings):
        yield from _once([warnings[kind] for warnings in found if kind in warnings])


def missing_markets(sources: list[Table], settings: Settings) -> Iterator[str]:
    path = settings.lists.market_path
    for source in sources:
        if path and "market" not in source.choice:
            yield f"{source.path} has no column {path!r}, which `match` names, so its events give no user a market."


def missed_times(source: Table, now_us: float) -> Iterator[str]:
    """Warn of unused columns whose first cells look like times."""
    taken = {position for positions in source.choice.values() for position in positions}
    free = [position for position in range(len(source.names)) if position not in taken][:_SAMPLED_COLUMNS]
    if not free or not (chunk := next(source.chunks(free, ignore), None)):
        return
    keys = []
    for position, column in zip(free, chunk[1], strict=True):
        cells = [cell for cell in column if cell not in (None, "")][:_SAMPLED_ROWS]
        if sum(looks_like_time(cell, now_us) for cell in cells) > len(cells) / 2:
            name = source.names[position]
            keys.append(str(position + 1) if name in ("", unnamed_column(position + 1)) else name)
    if keys:
        ways = " or ".join(f"--set {shlex.quote(f'events.timestamp={key}')}" for key in keys[:5])
        yield (
            f"{source.path}: the column {keys[0]!r} seems to hold times, but is not used, so the events may be out "
            f"of order. To sort them, {ways}. To keep the rows' order, --set 'events.timestamp=[]'."
        )


def _have_times(sources: list[Table]) -> bool:
    paths = {"timestamp" in source.choice: source.path for source in sources}
    if len(paths) > 1:
        raise InputError(
            f"{paths[False]} has no time column but {paths[True]} has, so they cannot be put in order. "
            "Name it with --set events.timestamp=COLUMN, or use the files' order with "
            "--set 'events.timestamp=[]'."
        )
    return True in paths
