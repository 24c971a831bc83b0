"""Reads events from a pandas, Polars or Arrow table, with the result that the same rows in a file would give."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple, NoReturn
from uuid import UUID

import narwhals
import numpy as np
from narwhals.exceptions import DuplicateError

from bpr_stream.errors import InputError
from bpr_stream.events.duplicates import RecentMessages
from bpr_stream.events.periods import IgnoredPeriods
from bpr_stream.events.selection import Selection
from bpr_stream.events.times import implausible_times_warning
from bpr_stream.events.values import Failures, each, to_id
from bpr_stream.files.columns import REQUIRED, choose, fallback_advice, listing, named_columns
from bpr_stream.files.dates import DateOrders, time_reader
from bpr_stream.files.event_files import missed_times, missing_markets
from bpr_stream.files.rows import CheckedRows, Chunk, Column, Reject, read_cells, read_events
from bpr_stream.records import Longs, RawEvents
from bpr_stream.settings import Settings

_CHUNK_ROWS = 20_000
_EXACT_FLOAT32 = 2**24
_JSON_TYPES = {str, int, bool, NoneType}
_SETTINGS_ADVICE = " In Python, --set SECTION.KEY=VALUE is Recommender({SECTION: {KEY: VALUE}})."

Series = narwhals.Series[Any]


class FrameEvents(NamedTuple):
    """In time order, where ties keep the order of the rows. A column that the table lacks is None."""

    users: Sequence[str]
    items: Sequence[str]
    types: Sequence[str | None] | None
    markets: Sequence[str | None] | None
    baskets: Sequence[str | None] | None
    times_us: Longs  # 0 if it has no times
    warnings: list[str]


class FrameSource:
    """Its lines are the rows' positions, from 0. A struct's field is named `a.b`, and a named index is a column."""

    path = Path("the table")

    def __init__(self, table: object, settings: Settings) -> None:
        frame = _as_frame(table)
        leaves = [leaf for column in frame.iter_columns() for leaf in _leaves(str(column.name), column)]
        self.names = [name for name, _ in leaves]
        self.columns = [column for _, column in leaves]
        self.rows = len(frame)
        self.choice = choose(self.names, settings, str(self.path))

    def chunks(self, positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        for start in range(0, self.rows, _CHUNK_ROWS):
            stop = min(start + _CHUNK_ROWS, self.rows)
            yield range(start, stop), [_cells(self.columns[position][start:stop]) for position in positions]

    def refuse(self, row: int, reason: str, detail: str) -> NoReturn:
        problem, _, role = reason.partition("_")
        advice = ""
        if role in REQUIRED and problem == "missing":
            advice = fallback_advice(role, self.names, self.choice[role]) or "Drop such rows first."
        elif role in REQUIRED and any(self.columns[position].dtype.is_float() for position in self.choice[role]):
            advice = "A column of floats loses the last digits of long ids, so read it as text."
        raise InputError(f"Row {row}, counting from 0: {detail} Nothing was learned. {advice}".strip())


def read_frame(table: object, settings: Settings, baskets: Any = None) -> FrameEvents:
    """Raises InputError at the first bad row.

    `baskets` has a value for each row, or names a column. Without it, a basket is the rows of one user and time.
    """
    try:
        source = FrameSource(table, settings)
        own_baskets = None if baskets is None else _given_baskets(source, baskets)
        events, order = _sorted_events(source, settings)
    except InputError as error:
        raise InputError(_for_python(str(error))) from None
    if own_baskets is not None:
        baskets = _taken(own_baskets, order)
    elif "timestamp" in source.choice and settings.lists.together:
        baskets = list(map(str, events.times_us.tolist()))  # each user's ids are their own, also from call to call
    types = events.types if "type" in source.choice else None
    markets = events.markets or None
    warnings = list(map(_for_python, _warnings(source, events, settings)))
    return FrameEvents(events.users, events.items, types, markets, baskets, events.times_us, warnings)


def _sorted_events(source: FrameSource, settings: Settings) -> tuple[RawEvents, Longs]:
    """Without duplicates, and those of `events.ignore_periods`. Also returns the row of each event."""

    @cache
    def date_order() -> str:
        chunks = read_cells(source, source.refuse)
        cells = (pair for rows, cells in chunks for pair in zip(rows, cells["timestamp"], strict=True))
        return DateOrders(source.path, cells).settle(())

    read_time = time_reader(settings.files.time_format, date_order)
    chunks = list(read_events(source, read_time, source.refuse, settings.events.placeholders))
    rows = CheckedRows._make([cell for chunk in chunks for cell in chunk[k]] for k in range(len(CheckedRows._fields)))
    times_us = np.array(rows.times, np.int64)
    is_kept = np.ones(len(times_us), bool)
    if "timestamp" in source.choice:
        is_kept = IgnoredPeriods(settings).is_outside(times_us)
    if rows.ids:
        is_kept[is_kept.copy()] = rows.where(is_kept.tolist()).are_first(RecentMessages(), Selection(settings))
    order = np.argsort(times_us, kind="stable")
    order = order[is_kept[order]]
    columns = rows.users, rows.items, rows.types, rows.markets
    users, items, types, markets = (column and _taken(column, order) for column in columns)
    return RawEvents(users, items, types, times_us[order], markets), order


def _taken(cells: Column, order: Longs) -> list[Any]:
    return [cells[row] for row in order.tolist()]


def _given_baskets(source: FrameSource, baskets: Any) -> Column:
    if isinstance(baskets, str):
        positions = named_columns([baskets], source.names, "baskets", str(source.path))
        if not positions:
            raise InputError(f"baskets is {baskets!r:.60}, but the columns are {listing(source.names)}.")
        baskets = source.columns[positions[0]]
    series = narwhals.from_native(baskets, series_only=True, pass_through=True)
    cells = _cells(series) if isinstance(series, narwhals.Series) else list(map(_plain, baskets))
    if len(cells) != source.rows:
        raise InputError(f"There are {source.rows} rows, but {len(cells)} baskets. Give None where a row has none.")
    failures: Failures = {}
    ids = each((None if cell == "" else cell for cell in cells), partial(to_id, role="basket"), failures)
    for row, error in failures.items():
        source.refuse(row, error.reason, str(error))
    return ids


def _warnings(source: FrameSource, events: RawEvents, settings: Settings) -> Iterator[str]:
    now_us = time.time() * 1e6
    if "timestamp" in source.choice:
        yield from filter(None, [implausible_times_warning(events.times_us, now_us, from_files=True)])
    elif not settings.is_explicit("events.timestamp"):
        yield from missed_times(source, now_us)
    if settings.events.ignore_periods and "timestamp" not in source.choice:
        yield f"{source.path} has no times, so events.ignore_periods leaves out none of its rows."
    yield from missing_markets([source], settings)


def _for_python(message: str) -> str:
    """The messages are those of the commands that read files."""
    message = message[0].upper() + message[1:] if message.startswith(str(FrameSource.path)) else message
    return message + _SETTINGS_ADVICE * ("--set " in message)


def _as_frame(table: Any) -> narwhals.DataFrame[Any]:
    if narwhals.dependencies.is_pandas_dataframe(table):
        table = table.reset_index([name for name in table.index.names if name is not None and name not in table])
    try:
        frame = narwhals.from_native(table, pass_through=True)
    except DuplicateError:
        raise InputError("Two columns of the table have the same name. Rename or drop one.") from None
    if isinstance(frame, narwhals.LazyFrame):
        return frame.collect()
    if not isinstance(frame, narwhals.DataFrame):
        raise InputError(
            f"Expected users and items, or one pandas, Polars or Arrow table, but got one {type(table).__name__}."
        )
    return frame


def _leaves(name: str, column: Series) -> Iterator[tuple[str, Series]]:
    if isinstance(column.dtype, narwhals.Struct):
        for field in column.dtype.fields:
            yield from _leaves(f"{name}.{field.name}", column.struct.field(field.name))
    else:
        yield name, column


def _cells(column: Series) -> Column:
    """The values as a Parquet file gives them, with None for each library's markers of a missing one."""
    cells: list[Any]
    if column.dtype == narwhals.Datetime:  # as text, since a number near 1970 would be taken for another unit
        cells = column.to_numpy().astype("datetime64[us]").astype(str).tolist()
    elif column.dtype == narwhals.Float32:
        cells = list(column.to_numpy().astype(np.float32))
    else:
        cells = column.to_list()
    for row in np.flatnonzero(column.is_null().to_numpy()).tolist():
        cells[row] = None
    return cells if set(map(type, cells)) <= _JSON_TYPES else list(map(_plain, cells))


def _plain(cell: Any) -> Any:
    """What cannot be converted stays as it is, and is refused with its row."""
    if isinstance(cell, np.float32):  # by its text, 4.1 does not become 4.0999999; a larger one has lost digits
        return cell if abs(cell) >= _EXACT_FLOAT32 else _plain(float(str(cell)))
    if isinstance(cell, Decimal):
        return int(cell) if cell.is_finite() and cell == int(cell) else _plain(float(cell))
    if isinstance(cell, float):
        return None if cell != cell else float(cell)
    if isinstance(cell, date):
        return cell.isoformat()
    if isinstance(cell, UUID | np.datetime64):
        return str(cell)
    if isinstance(cell, bytes):
        with suppress(UnicodeDecodeError):
            return cell.decode()
    return cell.item() if isinstance(cell, np.generic) else cell
