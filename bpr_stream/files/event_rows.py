"""Checks the rows of a table of events, and reports each row that is left out."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.config.placeholders import ALL_PLACEHOLDERS, Placeholders
from bpr_stream.events.duplicates import RecentMessages
from bpr_stream.events.selection import Selection
from bpr_stream.events.values import Failures, checked_ids, checked_types, optional_ids
from bpr_stream.files.columns import REQUIRED, ROLES
from bpr_stream.files.dates import TimeColumn
from bpr_stream.files.folders import folder_columns
from bpr_stream.files.table import Column, Progress, Reject, Table, first_cells, ignore
from bpr_stream.files.whole_ids import WholeIds
from bpr_stream.records import RawEvents
from bpr_stream.settings import Settings


class CheckedRows(NamedTuple):
    """Some rows that could be read. Each of the last three columns is empty if the file has none."""

    lines: Column
    users: Column
    items: Column
    types: Column
    times: Column
    markets: Column
    ids: Column
    is_merge: Column  # such a row is no event: it says that the id in `items` belongs to the user

    @property
    def event_count(self) -> int:
        return len(self.users) - self.is_merge.count(True)

    def where(self, flags: Sequence[bool]) -> "CheckedRows":
        return self if all(flags) else CheckedRows._make(list(compress(column, flags)) for column in self)

    def are_first(self, recent: RecentMessages, selection: Selection) -> list[bool]:
        """Which are no duplicates. `recent` remembers them."""
        raw = RawEvents(self.users, self.items, self.types, np.empty(0, np.int64), ids=self.ids)
        return list(recent.admit(raw, np.array(self.lines), selection.is_order(self.types)).tolist())


def to_events(table: Table, times: TimeColumn, reject: Reject, settings: Settings) -> Iterator[CheckedRows]:
    """The table's events in the order of its rows."""
    placeholders = settings.events.placeholders
    whole = {role: WholeIds(partial(_role_cells, table, role)) for role in REQUIRED}
    for lines, cells in _read_cells(table, reject, placeholders):
        failures: Failures = {}
        users, items, types, moments = (cells.get(role, ()) for role in ROLES)
        rows = CheckedRows(
            lines,
            checked_ids(whole["user"].restore(users), "user", failures, "The row has no user."),
            checked_ids(whole["item"].restore(items), "item", failures, "The row has no item."),
            checked_types(types, failures) if types else [None] * len(lines),
            times.read_all(moments, failures) if moments else [0] * len(lines),
            optional_ids(cells.get("market", ())),
            optional_ids(cells.get("id", ()), placeholders),
            cells.get("merge", ()),
        )
        for index in sorted(failures):
            reject(lines[index], failures[index].reason, str(failures[index]))
        yield rows.where([index not in failures for index in range(len(lines))]) if failures else rows


def time_columns(tables: Sequence[Table], settings: Settings, progress: Progress = ignore) -> list[TimeColumn]:
    """One for each table. Where a table's dates do not tell whether the day comes first, the others' do."""
    columns = list[TimeColumn]()
    for table in tables:
        cells = partial(_role_cells, table, "timestamp", progress)
        columns.append(TimeColumn(table.path, settings.files.time_format, cells, columns))
    return columns


def _role_cells(table: Table, role: str, progress: Progress = ignore) -> Iterator[tuple[int, Any]]:
    for lines, cells in _read_cells(table, ignore):
        progress(f"Checking the {role}s of {table.path}: {lines[-1]:,} lines")
        yield from zip(lines, cells[role], strict=True)


def _read_cells(
    table: Table, reject: Reject, placeholders: Placeholders = ALL_PLACEHOLDERS
) -> Iterator[tuple[Sequence[int], dict[str, Column]]]:
    """Chunks of line numbers, and of unchecked cells for each role that the table has."""
    own = [position for at in table.choice.values() for position in at if position < len(table.names)] or [0]
    constants = list(enumerate(folder_columns(table.path).values(), len(table.names)))
    for lines, cells in table.chunks(own, reject):
        columns = dict(zip(own, cells, strict=True)) | {position: [value] * len(lines) for position, value in constants}
        by_role = {
            role: first_cells([columns[each] for each in at], placeholders if role in (*REQUIRED, "id") else ())
            for role, at in table.choice.items()
        }
        yield lines, by_role
