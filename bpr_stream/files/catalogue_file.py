"""Reads a catalogue of any format into checked items, which it keeps in memory as their JSON messages."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import Any

import msgspec

from bpr_stream.errors import InputError
from bpr_stream.events.fields import MAX_ITEM_BYTES, MAX_TAGS
from bpr_stream.events.items import OWN_ID
from bpr_stream.files.formats import open_table
from bpr_stream.files.item_rows import ItemRows, Items, to_items
from bpr_stream.files.layouts import ItemLayout
from bpr_stream.files.shops import as_shop_means_it
from bpr_stream.files.table import Progress, Rejections, ignore
from bpr_stream.files.workspace import Workspace
from bpr_stream.records import FieldType, ItemUpdate
from bpr_stream.settings import Settings

Fields = dict[str, Any]

_BATCH_ITEMS = 2000
_SURELY_SMALL_BYTES = MAX_ITEM_BYTES - 4096  # of JSON, which may be shorter than what the limit measures
_ENCODER = msgspec.json.Encoder()
_DECODER = msgspec.json.Decoder()
_JOINS: dict[str, Callable[[Any, Any], Any]] = {
    "first": lambda earlier, _: earlier,
    "last": lambda _, later: later,
    "min": min,
    "max": max,
    "sum": lambda earlier, later: earlier + later,
}


class CatalogueFile:
    """Reads and checks a whole file or DataFrame on construction. Rows that repeat an id are joined into one item.

    `count` is the number of items. `types` has the fields that any of them has, and `columns` names every field that
    has a column, even an empty one. `rejections` counts by reason the `nameless_rows`, whose ids cannot be read, and
    as `bad_field` the cells that do not fit. Such a cell's item keeps its other fields, and `misfits` has an example
    for each field. `warnings` says what may have been misread. `known` has the types that fields already have.
    """

    def __init__(
        self,
        source: Path | object,
        settings: Settings,
        progress: Progress = ignore,
        known: Mapping[str, FieldType] | None = None,
        is_partial: bool = False,
    ) -> None:
        self._settings = settings
        self.count = 0
        self.rows = 0
        self.nameless_rows = 0
        self.rejections: dict[str, Rejections] = {}
        self.misfits: dict[str, str] = {}
        self._batches: list[tuple[bytes, bytes]] = []  # the ids as a JSON array, and the messages one a line
        self._has_id_field = not settings.catalogue.fields or OWN_ID in settings.catalogue.fields  # as on the topic
        with Workspace() as workspace:
            table = open_table(source, ItemLayout(settings), workspace, progress)
            self.path = table.path
            self.id_column = " or ".join([table.names[at] for at in table.choice["item"]] or settings.catalogue.item)
            meant = as_shop_means_it(table, settings)
            with to_items(meant, settings, self._reject, progress, known or {}, is_partial) as items:
                self.columns = items.columns
                self.warnings = items.warnings
                self.types = self._pack(items)
        if self.rejections and not self.count:
            example = max(self.rejections.values(), key=lambda each: each.count).examples[0]
            raise InputError(f"No item can be read. {example}")
        if isinstance(source, Path) and not self.count:
            raise InputError(f"{self.path} has column names but no rows. Check the export.")

    def messages(self) -> Iterator[list[tuple[str, bytes]]]:
        """Each item's id and JSON message. It has the fields' own names, so a trainer reads it under any mapping."""
        for ids, lines in self._batches:
            yield list(zip(_DECODER.decode(ids), lines.split(b"\n"), strict=False))

    def batches(self) -> Iterator[list[ItemUpdate]]:
        """The items with the fields that a trainer would find in their messages, for the first catalogue topic."""
        times = [name for name, kind in self.types.items() if kind == "time"]
        take_id = dict.__getitem__ if self._has_id_field else dict.pop
        messages = (message for _, lines in self._batches for message in _DECODER.decode_lines(lines))
        while batch := list(islice(messages, _BATCH_ITEMS)):
            for name in times:
                for message in batch:
                    if name in message:
                        message[name] = datetime.fromisoformat(message[name]).timestamp()
            yield [ItemUpdate(take_id(message, OWN_ID), message) for message in batch]

    @cached_property
    def products(self) -> dict[str, str]:
        """The product of each variant, as the model finds it."""
        parent = self._settings.catalogue.parent
        if parent not in self.types:
            return {}
        updates = (update for batch in self.batches() for update in batch)
        parents = {item: fields[parent] for item, fields, _ in updates if fields and fields.get(parent, item) != item}
        return _at_the_top(parents)

    def _pack(self, items: Items) -> dict[str, FieldType]:
        """Returns the types of the fields that have a value."""
        names = [OWN_ID, *items.types]
        attributes = {f"field_{nth}": name for nth, name in enumerate(names)}
        fields = [(attribute, Any, None) for attribute in attributes]
        message = msgspec.defstruct("Message", fields, rename=attributes, omit_defaults=True, gc=False)
        waiting: dict[str, tuple[int, list[Any]]] = {}
        unseen = set(items.types)
        for rows in items.rows:
            self.rows += len(rows.ids)
            for misfit in rows.misfits:
                self._note_misfit(*misfit)
            if not items.repeats.keys().isdisjoint(rows.ids):
                rows = self._joined(rows, items, waiting)
            if not rows.ids:
                continue
            text = _ENCODER.encode_lines(map(message, rows.ids, *rows.values))
            if len(text) > _SURELY_SMALL_BYTES and max(map(len, text.split(b"\n"))) > _SURELY_SMALL_BYTES:
                rows = self._within_limit(rows, list(items.types))
                text = _ENCODER.encode_lines(map(message, rows.ids, *rows.values))
            for name, values in zip(items.types, rows.values, strict=True):
                if name in unseen and values.count(None) < len(values):
                    unseen.remove(name)
            self._batches.append((_ENCODER.encode(rows.ids), text))
            self.count += len(rows.ids)
        id_type: dict[str, FieldType] = {OWN_ID: "tags"} if self._has_id_field else {}
        return {name: kind for name, kind in items.types.items() if name not in unseen} | id_type

    def _joined(self, rows: ItemRows, items: Items, waiting: dict[str, tuple[int, list[Any]]]) -> ItemRows:
        """An item waits for its last row, and takes that row's place."""
        values = [list(row) for _, *row in zip(rows.ids, *rows.values, strict=True)]
        is_last = [True] * len(values)
        for index, item in enumerate(rows.ids):
            if item not in items.repeats:
                continue
            count, earlier = waiting.pop(item, (0, None))
            if earlier:
                pairs = zip(items.types.items(), earlier, values[index], strict=True)
                values[index] = [self._join(*field, one, other) for field, one, other in pairs]
            if count + 1 < items.repeats[item]:
                waiting[item] = count + 1, values[index]
                is_last[index] = False
                continue
            for position, (name, value) in enumerate(zip(items.types, values[index], strict=True)):
                if type(value) is list and len(value) > MAX_TAGS:
                    fault = (
                        f"The rows of {item!r} give the field {name!r} more than {MAX_TAGS} tags, which is the limit."
                    )
                    self._note_misfit(rows.lines[index], name, fault)
                    values[index][position] = None
        columns: list[Sequence[Any]] = list(zip(*compress(values, is_last), strict=True))
        return ItemRows(list(compress(rows.lines, is_last)), list(compress(rows.ids, is_last)), columns, [])

    def _join(self, name: str, kind: FieldType, earlier: Any, later: Any) -> Any:
        if earlier is None or later is None:
            return later if earlier is None else earlier
        rule = self._settings.catalogue.field(name).join
        if not rule:
            is_full = type(earlier) is list and len(earlier) > MAX_TAGS
            if kind != "tags" or earlier == later or is_full or name == self._settings.catalogue.parent:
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

    def _within_limit(self, rows: ItemRows, names: list[str]) -> ItemRows:
        """An item that is too large loses its largest fields."""
        columns = [list(values) for values in rows.values]
        for index, item in enumerate(rows.ids):
            fields = {name: values[index] for name, values in zip(names, columns, strict=True)} | {OWN_ID: item}
            fields = {name: value for name, value in fields.items() if value is not None}
            while (size := len(msgspec.msgpack.encode(fields))) > MAX_ITEM_BYTES:
                name = max(fields, key=lambda name: len(msgspec.msgpack.encode(fields[name])))
                del fields[name]
                columns[names.index(name)][index] = None
                self._note_misfit(
                    rows.lines[index],
                    name,
                    f"With the field {name!r}, the item has {size:,} bytes; the limit is {MAX_ITEM_BYTES:,}. Name the "
                    "fields that you need in catalogue.fields.",
                )
        return rows._replace(values=list(columns))

    def _note_misfit(self, line: int, name: str, fault: str) -> None:
        advice = "Each of those items has no value for that field, and keeps its others."
        self.rejections.setdefault("bad_field", Rejections(advice=advice)).add(self.path, line, fault)
        self.misfits.setdefault(name, f"{self.path}, line {line}: {fault}")

    def _reject(self, line: int, reason: str, detail: str) -> None:
        self.rejections.setdefault(reason, Rejections()).add(self.path, line, detail)
        self.nameless_rows += 1


def _at_the_top(parents: dict[str, str]) -> dict[str, str]:
    """A variant of a variant belongs to the product at the top. Items that lead into a circle have no product."""
    tops: dict[str, str | None] = {}
    for item in parents:
        chain = []
        while item in parents and item not in tops:
            tops[item] = None
            chain.append(item)
            item = parents[item]
        tops |= dict.fromkeys(chain, tops.get(item, item))
    return {item: top for item, top in tops.items() if top}
