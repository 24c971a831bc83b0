"""Checks the rows of a table of items, and gives each field one type."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

import msgspec

from bpr_stream.errors import InputError
from bpr_stream.events.fields import MAX_FIELDS, type_by_name
from bpr_stream.events.values import Failures, checked_ids
from bpr_stream.files.columns import listing
from bpr_stream.files.dates import TimeColumn
from bpr_stream.files.item_cells import FieldCells
from bpr_stream.files.item_columns import ItemColumns, too_many_fields
from bpr_stream.files.table import Column, Progress, Reject, Table
from bpr_stream.files.whole_ids import WholeIds
from bpr_stream.records import FieldType
from bpr_stream.settings import Settings

_SPOOL_MEMORY_BYTES = 2**24
_encode = msgspec.json.Encoder(enc_hook=lambda cell: {"": repr(cell)}).encode  # an object, which suits no type


class ItemRows(NamedTuple):
    """Some rows that have an id. A value is None where its cell is empty or does not fit."""

    lines: Sequence[int]
    ids: Sequence[str]
    values: list[Column]  # for each of `Items.types`
    misfits: list[tuple[int, str, str]]  # the line, the field and the fault of each cell that does not fit


class Items(NamedTuple):
    """What a table holds. `rows` can be read once."""

    types: dict[str, FieldType]  # of the fields that some row has a cell for
    columns: list[str]  # the fields that the table has a column for
    repeats: dict[str, int]  # the number of rows of each id that has several
    warnings: list[str]
    rows: Iterator[ItemRows]


@contextmanager
def to_items(
    table: Table,
    settings: Settings,
    reject: Reject,
    progress: Progress,
    known: Mapping[str, FieldType],
    is_partial: bool,
) -> Iterator[Items]:
    """The table is read once, into a temporary file, as no cell can be converted before its whole column is seen.

    `known` has the types that fields already have. A partial table is not expected to have every field.
    """
    with SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as spool:
        yield _Survey(table, settings, spool, known, is_partial).run(reject, progress)


class _Survey:
    def __init__(
        self, table: Table, settings: Settings, spool: IO[bytes], known: Mapping[str, FieldType], is_partial: bool
    ) -> None:
        self._table = table
        self._is_partial = is_partial
        self._settings = settings
        self._spool = spool
        self._columns = ItemColumns(table, settings)
        self._fields = [self._field(at, name, known) for at, name in enumerate(self._columns.fields)]

    def run(self, reject: Reject, progress: Progress) -> Items:
        path = self._table.path
        most = self._settings.limits.max_items
        seen = set[str]()
        repeats = Counter[str]()
        for chunk in self._columns.chunks(reject):
            lines, ids, cells = _with_ids(*chunk, reject)
            if not lines:
                continue
            _count_repeats(ids, seen, repeats)
            for field, column in zip(self._fields, cells, strict=True):
                field.observe(lines, column)
            if len(seen) > most:
                raise InputError(f"{path} has more than {most:,} items, which is limits.max_items. Raise it.")
            if sum(field.has_values for field in self._fields) + (not self._settings.catalogue.fields) > MAX_FIELDS:
                raise too_many_fields(self._table)
            self._write([list(lines), ids, *cells])
            progress(f"Checking the columns of {path}: {lines[-1]:,} lines")
        marks = sum((field.decimal_marks for field in self._fields if self._table.separator), Counter[str]())
        for field in self._fields:
            field.settle(marks)
        types = {field.name: field.kind for field in self._fields if field.has_values and field.kind}
        columns = [name for name, sources in self._columns.fields.items() if sources]
        return Items(types, columns, repeats, list(self._warnings()) if seen else [], self._rows(progress))

    def _field(self, position: int, name: str, known: Mapping[str, FieldType]) -> FieldCells:
        field = self._settings.catalogue.field(name)
        kind = field.type or ("tags" if field.separator else known.get(name) or type_by_name(name))
        if not kind and any(source.position in self._table.times for source in self._columns.fields[name]):
            kind = "time"
        times = TimeColumn(self._table.path, self._settings.files.time_format, partial(self._cells, position))
        is_id = name == self._settings.catalogue.parent
        return FieldCells(self._table, name, kind, field.separator, times, is_id=is_id)

    def _rows(self, progress: Progress) -> Iterator[ItemRows]:
        kept = [(at, field) for at, field in enumerate(self._fields) if field.has_values]
        whole = {at: WholeIds(partial(self._cells, at)) for at, field in kept if field.holds_ids}
        for lines, ids, *cells in self._spooled():
            rows = ItemRows(lines, ids, [], [])
            for position, field in kept:
                failures: Failures = {}
                column = whole[position].restore(cells[position]) if position in whole else cells[position]
                rows.values.append(field.convert(column, failures))
                rows.misfits.extend((lines[index], field.name, str(error)) for index, error in failures.items())
            rows.misfits.sort()
            yield rows
            progress(f"Reading {self._table.path}: {lines[-1]:,} lines")

    def _write(self, columns: list[Column]) -> None:
        try:
            self._spool.write(_encode(columns) + b"\n")
        except UnicodeEncodeError as error:
            raise InputError(f"{self._table.path} has the text {error.object!r:.60}, which is not Unicode.") from None
        except OSError as error:
            raise InputError(f"The items cannot be read: {error}. Point TMPDIR at a disk with room.") from None

    def _spooled(self) -> Iterator[list[Any]]:
        """Each pass keeps its own place, as one may start while another is under way."""
        offset = 0
        while True:
            self._spool.seek(offset)
            line = self._spool.readline()
            if not line:
                return
            offset += len(line)
            yield msgspec.json.decode(line)

    def _cells(self, position: int) -> Iterator[tuple[int, Any]]:
        for lines, _, *cells in self._spooled():
            yield from zip(lines, cells[position], strict=True)

    def _warnings(self) -> Iterator[str]:
        catalogue = self._settings.catalogue
        path = self._table.path
        columns = f"Its columns are {listing(self._table.names)}."
        absent = [field.name for field in self._fields if not field.has_values and field.name in catalogue.fields]
        if absent and len(absent) == len(catalogue.fields):
            raise InputError(
                f"{path} has no value for {listing(absent)} of catalogue.fields. {columns} "
                "Set catalogue.fields.NAME.path=COLUMN."
            )
        if absent and not self._is_partial:
            yield f"{path} has no value for {listing(absent)} of catalogue.fields. {columns}"
        parent = None if self._is_partial or catalogue.parent in absent else catalogue.parent
        if parent and not self._columns.fields.get(parent):
            yield f"{path} has no column for {catalogue.parent!r}, which is catalogue.parent. {columns}"
        yield from self._columns.warnings
        yield from self._table.warnings.values()
        yield from (field.warning for field in self._fields if field.warning)


def _with_ids(
    lines: Sequence[int], columns: Sequence[Column], reject: Reject
) -> tuple[Sequence[int], Sequence[str], Sequence[Column]]:
    failures: Failures = {}
    ids = checked_ids(columns[0], "item", failures, "The row has no id.")
    if not failures:
        return lines, ids, columns[1:]
    for index in sorted(failures):
        reject(lines[index], failures[index].reason, str(failures[index]))
    flags = [index not in failures for index in range(len(lines))]
    lines, ids, *cells = (list(compress(column, flags)) for column in (lines, ids, *columns[1:]))
    return lines, ids, cells


def _count_repeats(ids: Sequence[str], seen: set[str], repeats: Counter[str]) -> None:
    distinct = set(ids)
    if len(distinct) == len(ids) and seen.isdisjoint(distinct):
        seen |= distinct
        return
    for item in ids:
        if item in seen:
            repeats[item] = repeats.get(item, 1) + 1
        seen.add(item)
