"""Reads a catalogue file of any supported format into checked items, which it keeps packed in memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import compress, islice, repeat
from operator import is_
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from bpr_stream.errors import InputError, RejectedError
from bpr_stream.events.fields import MAX_ITEM_BYTES, ItemChecker, for_people, type_by_name
from bpr_stream.events.items import OWN_ID
from bpr_stream.events.values import Failures, checked_ids
from bpr_stream.files.columns import listing, positions_of
from bpr_stream.files.dates import DateOrders, time_reader
from bpr_stream.files.event_files import connect
from bpr_stream.files.item_cells import FieldCells
from bpr_stream.files.item_sources import CsvItems, ItemSource, ParquetItems, open_items
from bpr_stream.files.rows import Column, Progress, Rejections
from bpr_stream.model.catalogue import Catalogue
from bpr_stream.model.ids import Ids
from bpr_stream.records import FieldType, ItemUpdate
from bpr_stream.settings import FieldSettings, Settings

Fields = dict[str, Any]

_BATCH_ITEMS = 2000
_NO_ID = "The row has no id."
_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(list[ItemUpdate]).decode
_JOINS: dict[str, Callable[[Any, Any], Any]] = {
    "first": lambda earlier, _: earlier,
    "last": lambda _, later: later,
    "min": min,
    "max": max,
    "sum": lambda earlier, later: earlier + later,
}


class CatalogueFile:
    """Reads and checks the whole file on construction. Rows that repeat an id are joined into one item.

    `count` is the number of items, and `types` has the fields that any of them has. `rejections` counts the rows that
    do not fit, by reason. Their items are left out whole, and are in `rejected_ids`, except for those of the
    `nameless_rows`, whose ids cannot be read. `warnings` says what may have been misread. `columns` names every field that the
    file has a column for, even an empty one.
    """

    def __init__(self, path: Path, settings: Settings, progress: Progress = lambda _: None) -> None:
        self.path = path
        self._settings = settings
        self._progress = progress
        self.count = 0
        self.rows = 0
        self.nameless_rows = 0
        self.rejections: dict[str, Rejections] = {}
        self.rejected_ids: set[str] = set()
        self._packed: list[bytes] = []
        self._checker = ItemChecker(settings, Catalogue(Ids()))
        with TemporaryDirectory(prefix="bpr-stream-") as folder, connect(Path(folder)) as db:
            source = open_items(path, settings, db, Path(folder, "file"), progress)
            self.id_column = " or ".join([source.names[at] for at in source.choice["item"]] or settings.catalogue.item)
            columns = [self._cells_of(name, source) for name in source.fields]
            self.columns = [name for name in source.fields if name != OWN_ID and _has_column(name, source, settings)]
            repeats = self._survey(source, columns)
            self.warnings = list(self._warnings(source, columns))
            names = self._pack(self._joined(self._checked_rows(source, columns), repeats))
        self.types: dict[str, FieldType] = {name: kind for name, kind in self._checker.types.items() if name in names}
        if not self.count:
            example = max(self.rejections.values(), key=lambda each: each.count).examples[0]
            raise InputError(f"No item can be read. {example}")

    def batches(self) -> Iterator[list[ItemUpdate]]:
        """The items with the fields that a trainer would find in their messages, for the first catalogue topic."""
        return map(_decode, self._packed)

    def messages(self) -> Iterator[list[tuple[str, bytes]]]:
        """Each item's id and JSON message. It has the fields' own names, so a trainer reads it under any mapping."""
        for batch in self.batches():
            yield [
                (item, msgspec.json.encode({OWN_ID: item} | for_people(fields or {}, self.types)))
                for item, fields, _ in batch
            ]

    def _cells_of(self, name: str, source: ItemSource) -> FieldCells:
        field = self._settings.catalogue.fields.get(name, FieldSettings())
        is_csv = isinstance(source, CsvItems)
        kind = field.type or ("tags" if field.separator else type_by_name(name))
        if not kind and isinstance(source, ParquetItems) and name in source.time_fields:
            kind = "time"
            self._checker.types[name] = "time"
        return FieldCells(self.path, name, kind, field.separator or ("|" if is_csv else None), is_csv)

    def _survey(self, source: ItemSource, columns: list[FieldCells]) -> dict[str, int]:
        """The first pass settles the types. It returns the number of rows of each id that has several."""
        ids = Counter[str]()
        unread = list[int]()
        most = self._settings.limits.max_items
        for lines, (cells, *fields) in source.items(lambda line, *_: unread.append(line)):
            ids.update(checked_ids(cells, "item", {}, _NO_ID))
            for column, field in zip(columns, fields, strict=True):
                column.observe(lines, field)
            if len(ids) - (None in ids) > most:
                raise InputError(f"{self.path} has more than {most:,} items, which is limits.max_items. Raise it.")
            self._progress(f"Checking the columns of {self.path}: {lines[-1]:,} lines")
        if not (ids or unread):
            raise InputError(f"{self.path} has column names but no rows. Check the export.")
        for position, column in enumerate(columns, 1):
            read_time = time_reader(
                self._settings.files.time_format, cache(partial(self._date_order, source, position))
            )
            column.settle(read_time, isinstance(source, CsvItems) and source.may_have_decimal_commas)
        return {item: count for item, count in ids.items() if count > 1}

    def _date_order(self, source: ItemSource, position: int) -> str:
        """A pass of its own, which only dates such as 1/2/2026 need."""
        chunks = source.items(lambda *_: None)
        cells = (pair for lines, columns in chunks for pair in zip(lines, columns[position], strict=True))
        return DateOrders(self.path, cells).settle(())

    def _warnings(self, source: ItemSource, columns: list[FieldCells]) -> Iterator[str]:
        mapping = self._settings.catalogue.fields
        names = listing(source.names)
        if mapping and (absent := [each.name for each in columns if not each.has_values and each.name != OWN_ID]):
            message = f"{self.path} has no value for {listing(absent)} of catalogue.fields. Its columns are {names}."
            if len(absent) == len(mapping):
                raise InputError(f"{message} Set catalogue.fields.NAME.path=COLUMN.")
            yield message
        if not mapping and OWN_ID in source.fields:
            yield f"{self.path}: the column {OWN_ID!r} is left out, as that name is the id's. Rename it to keep it."
        yield from source.warnings.values() if isinstance(source, CsvItems) else ()
        yield from (column.warning for column in columns if column.warning)

    def _checked_rows(self, source: ItemSource, columns: list[FieldCells]) -> Iterator[tuple[int, str, Fields]]:
        mapping = self._settings.catalogue.fields
        is_text = isinstance(source, CsvItems)
        known = self._checker.types
        kinds = {column.name: column.kind for column in columns if is_text and column.kind and column.name != OWN_ID}
        for lines, (cells, *fields) in source.items(self._reject):
            failures: Failures = {}
            ids = checked_ids(cells, "item", failures, _NO_ID)
            values = {each.name: each.convert(field, failures) for each, field in zip(columns, fields, strict=True)}
            if not mapping or OWN_ID in mapping:  # as in its message
                values[OWN_ID] = ids
            for index, (line, item, row) in enumerate(zip(lines, ids, _as_rows(values), strict=True)):
                try:
                    if index in failures:
                        raise failures[index]
                    # Checking every cell again would more than double the time.
                    is_checked = is_text and row.keys() <= known.keys() and len(_encode(row)) <= MAX_ITEM_BYTES
                    yield (
                        line,
                        item,
                        row if is_checked else self._checker.check(item, for_people(row, kinds)).fields or {},
                    )
                except RejectedError as error:
                    self._reject(line, error.reason, str(error), item)
            self._progress(f"Reading {self.path}: {lines[-1]:,} lines")

    def _joined(self, rows: Iterator[tuple[int, str, Fields]], repeats: dict[str, int]) -> Iterator[ItemUpdate]:
        """An item waits for its last row. One with a rejected row never has them all, and so is left out."""
        waiting: dict[str, tuple[Fields, int]] = {}
        for line, item, fields in rows:
            self.rows += 1
            if item not in repeats:
                yield ItemUpdate(item, fields)
                continue
            joined, count = waiting.pop(item, ({}, 0))
            for name, value in fields.items():
                joined[name] = self._join(name, joined[name], value) if name in joined else value
            if count + 1 < repeats[item]:
                waiting[item] = joined, count + 1
                continue
            try:
                yield self._checker.check(item, for_people(joined, self._checker.types))
            except RejectedError as error:
                self._reject(line, error.reason, str(error), item)

    def _join(self, name: str, earlier: Any, later: Any) -> Any:
        field = self._settings.catalogue.fields.get(name)
        kind = self._checker.types[name]
        rule = field and field.join
        if not rule:
            if kind != "tags" or earlier == later:
                return earlier
            return list(
                dict.fromkeys(tag for each in (earlier, later) for tag in (each if type(each) is list else [each]))
            )
        if (rule == "sum" and kind != "number") or (rule in ("min", "max") and kind in ("tags", "text")):
            raise InputError(
                f"catalogue.fields.{name}.join is {rule!r}, which does not suit the type {kind} that the field has in "
                f"{self.path}. Change it, or set catalogue.fields.{name}.type."
            )
        return _JOINS[rule](earlier, later)

    def _pack(self, items: Iterator[ItemUpdate]) -> set[str]:
        """Returns the names of their fields."""
        names = set[str]()
        while batch := list(islice(items, _BATCH_ITEMS)):
            self._packed.append(_encode(batch))
            self.count += len(batch)
            names.update(*(update.fields or () for update in batch))
        return names

    def _reject(self, line: int, reason: str, detail: str, item: str | None = None) -> None:
        self.rejections.setdefault(reason, Rejections()).add(self.path, line, detail)
        if item is None:
            self.nameless_rows += 1
        else:
            self.rejected_ids.add(item)


def _has_column(name: str, source: ItemSource, settings: Settings) -> bool:
    keys = [*settings.catalogue.field(name).path, name]
    return any(positions_of(key, source.names) or positions_of(key.partition("[")[0], source.names) for key in keys)


def _as_rows(columns: dict[str, Column]) -> list[Fields]:
    """Without the cells that have no value."""
    rows: list[Fields] = list(map(dict, map(zip, repeat(columns), zip(*columns.values(), strict=True))))
    for name, cells in columns.items():
        if None in cells:
            for row in compress(rows, map(is_, cells, repeat(None))):
                del row[name]
    return rows
