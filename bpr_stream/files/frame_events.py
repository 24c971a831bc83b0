"""Reads events from a pandas, Polars or Arrow table, with the result that the same rows in a file would give."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from bpr_stream.errors import InputError
from bpr_stream.events.duplicates import RecentMessages
from bpr_stream.events.periods import IgnoredPeriods
from bpr_stream.events.selection import Selection
from bpr_stream.events.times import implausible_times_warning
from bpr_stream.events.values import Failures, each, to_id
from bpr_stream.files.columns import REQUIRED, fallback_advice, listing, named_columns
from bpr_stream.files.event_files import missed_times, missing_markets
from bpr_stream.files.event_rows import CheckedRows, time_columns, to_events
from bpr_stream.files.formats import open_table
from bpr_stream.files.frames import cells_of, for_python
from bpr_stream.files.layouts import EventLayout
from bpr_stream.files.table import Column, Table
from bpr_stream.files.workspace import Workspace
from bpr_stream.records import Longs, RawEvents
from bpr_stream.settings import Settings


class FrameEvents(NamedTuple):
    """In time order, where ties keep the order of the rows. A column that the table lacks is None."""

    users: Sequence[str]
    items: Sequence[str]
    types: Sequence[str | None] | None
    markets: Sequence[str | None] | None
    baskets: Sequence[str | None] | None
    times_us: Longs  # 0 if it has no times
    warnings: list[str]


def read_frame(table: object, settings: Settings, baskets: Any = None) -> FrameEvents:
    """Raises InputError at the first bad row.

    `baskets` has a value for each row, or names a column. Without it, a basket is the rows of one user and time.
    """
    try:
        source = open_table(table, EventLayout(settings), Workspace())
        own_baskets = None if baskets is None else _given_baskets(source, baskets)
        events, order = _sorted_events(source, settings)
    except InputError as error:
        raise InputError(for_python(str(error))) from None
    if own_baskets is not None:
        baskets = _taken(own_baskets, order)
    elif "timestamp" in source.choice and settings.lists.together:
        baskets = list(map(str, events.times_us.tolist()))  # each user's ids are their own, also from call to call
    types = events.types if "type" in source.choice else None
    markets = events.markets or None
    warnings = list(map(for_python, _warnings(source, events, settings)))
    return FrameEvents(events.users, events.items, types, markets, baskets, events.times_us, warnings)


def _sorted_events(source: Table, settings: Settings) -> tuple[RawEvents, Longs]:
    """Without duplicates, and those of `events.ignore_periods`. Also returns the row of each event."""
    [times] = time_columns([source], settings)
    chunks = list(to_events(source, times, partial(_refuse, source), settings))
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


def _given_baskets(source: Table, baskets: Any) -> Column:
    if isinstance(baskets, str):
        positions = named_columns([baskets], source.names, "baskets", str(source.path))
        if not positions:
            raise InputError(f"baskets is {baskets!r:.60}, but the columns are {listing(source.names)}.")
        baskets = [cell for _, cell in source.cells(positions)]
    cells = cells_of(baskets)
    count = sum(1 for _ in source.cells(source.choice["user"]))
    if len(cells) != count:
        raise InputError(f"There are {count} rows, but {len(cells)} baskets. Give None where a row has none.")
    failures: Failures = {}
    ids = each((None if cell == "" else cell for cell in cells), partial(to_id, role="basket"), failures)
    for row, error in failures.items():
        _refuse(source, row, error.reason, str(error))
    return ids


def _warnings(source: Table, events: RawEvents, settings: Settings) -> Iterator[str]:
    now_us = time.time() * 1e6
    if "timestamp" in source.choice:
        yield from filter(None, [implausible_times_warning(events.times_us, now_us, from_files=True)])
    elif not settings.is_explicit("events.timestamp"):
        yield from missed_times(source, now_us)
    if settings.events.ignore_periods and "timestamp" not in source.choice:
        yield f"{source.path} has no times, so events.ignore_periods leaves out none of its rows."
    yield from missing_markets([source], settings)


def _refuse(source: Table, row: int, reason: str, detail: str) -> NoReturn:
    problem, _, role = reason.partition("_")
    advice = ""
    if role in REQUIRED and problem == "missing":
        advice = fallback_advice(role, source.names, source.choice[role]) or "Drop such rows first."
    elif role in REQUIRED and isinstance(dict(source.cells(source.choice[role]))[row], float | np.floating):
        advice = "A column of floats loses the last digits of long ids, so read it as text."
    raise InputError(f"Row {row}, counting from 0: {detail} Nothing was learned. {advice}".strip())
