"""The catalogue: each item's fields, by the item's row.

An item has one *part* for each catalogue topic, and where two parts have a field, the later topic's counts. The parts
are kept as one string of MessagePack, which takes little more memory than their text. Rules work on columns, which
`lists.columns` derives for the few fields that they name.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bpr_stream.model.change_log import ChangeLog
from bpr_stream.model.ids import Ids
from bpr_stream.model.table import Choice, Since, Table, packed, unpacked
from bpr_stream.records import NO_ROW, Arrays, FieldType, Flags, ItemUpdate, Rows

Parts = list[dict[str, Any] | None]

_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(Parts).decode


class FieldSummary(NamedTuple):
    """The type of one field, and how widely it is used."""

    type: FieldType
    parts: int  # how many have it; a field that none has is forgotten, with its type


class CatalogueChange(msgspec.Struct, frozen=True):
    """Some items as they now stand, and the summary of every field after that."""

    rows: list[int]
    entries: list[bytes]  # each item's parts; empty for one that has left
    fields: dict[str, FieldSummary]


class Catalogue:
    """Holds every item's fields, and the type of each field."""

    def __init__(self, item_ids: Ids) -> None:
        self._item_ids = item_ids
        self._entries: list[bytes] = []
        self._is_present = Table(np.bool_)
        self._size = 0
        self.fields: dict[str, FieldSummary] = {}
        self.changes = ChangeLog()

    def __len__(self) -> int:
        return self._size

    def __contains__(self, item_id: str) -> bool:
        return bool(self.entry(self._item_ids.row(item_id)))

    @property
    def flags(self) -> Flags:
        """Which item rows it has."""
        self._is_present.grow(len(self._item_ids.texts))
        return self._is_present.data

    def entry(self, row: int) -> bytes:
        return self._entries[row] if 0 <= row < len(self._entries) else b""

    def item(self, item_id: str) -> dict[str, Any]:
        """The item's fields; none if it is absent."""
        return fields_in(self.entry(self._item_ids.row(item_id)))

    def part(self, item_id: str, part: int) -> dict[str, Any]:
        """The fields that one topic has given the item."""
        entry = self.entry(self._item_ids.row(item_id))
        parts = _decode(entry) if entry else []
        return (parts[part] if part < len(parts) else None) or {}

    def values(self, name: str, rows: Iterable[int]) -> list[Any]:
        """Each of these items' value of one field, or None."""
        decode = _field_decoder(name)
        values = []
        for entry in map(self.entry, rows):
            value = None
            for part in decode(entry) if entry else ():
                if part is not None and part.value is not None:
                    value = part.value
            values.append(value)
        return values

    def change_for(self, updates: Sequence[ItemUpdate], types: Mapping[str, FieldType]) -> CatalogueChange:
        """What these updates do, in their order. Each id that gets fields must have a row, and each field a type."""
        parts_of: dict[int, Parts] = {}
        removed = list[str]()
        added = list[str]()
        for update in updates:
            row = self._item_ids.row(update.id)
            if row == NO_ROW:
                continue
            parts = parts_of.get(row)
            if parts is None:
                entry = self.entry(row)
                parts = _decode(entry) if entry else []
                parts_of[row] = parts
            parts += [None] * (update.part + 1 - len(parts))
            removed += parts[update.part] or ()
            added += update.fields or ()
            parts[update.part] = update.fields
        counts = Counter({name: field.parts for name, field in self.fields.items()}) + Counter(added) - Counter(removed)
        fields = {name: FieldSummary(types[name], count) for name, count in sorted(counts.items())}
        changed = {row: entry for row, parts in parts_of.items() if (entry := _entry(parts)) != self.entry(row)}
        return CatalogueChange(list(changed), list(changed.values()), fields)

    def apply(self, change: CatalogueChange) -> None:
        rows = np.array(change.rows, np.int32)
        self._entries += [b""] * (int(rows.max(initial=NO_ROW)) + 1 - len(self._entries))
        for row, entry in zip(change.rows, change.entries, strict=True):
            self._size += bool(entry) - bool(self._entries[row])
            self._entries[row] = entry
        self._is_present.grow(len(self._entries))
        self._is_present.put(rows, list(map(bool, change.entries)))
        self.fields = change.fields
        self.changes.add(rows)

    def dump(self, choice: Choice) -> Arrays:
        rows = self._is_present.take(choice, lambda some: np.array([3 + len(self.entry(row)) for row in some.tolist()]))
        kept = (rows[self._is_present.data[rows]] if choice.is_first else rows).tolist()
        return {"change": packed(CatalogueChange(kept, [self._entries[row] for row in kept], self.fields))}

    def restore(self, arrays: Arrays) -> None:
        change = unpacked(arrays["change"], CatalogueChange)
        self.apply(change)
        self._is_present.forget(np.array(change.rows, np.int32), Since.CHECKPOINT)

    def ids_with_part(self, part: int) -> list[str]:
        rows: Rows = np.flatnonzero(self.flags).astype(np.int32)
        has_part = (_decode(self._entries[row])[part : part + 1] not in ([], [None]) for row in rows.tolist())
        return self._item_ids.at(rows[np.fromiter(has_part, bool, len(rows))].tolist())


def fields_in(entry: bytes) -> dict[str, Any]:
    return {name: value for part in (_decode(entry) if entry else ()) for name, value in (part or {}).items()}


def changed_fields(before: bytes, after: bytes) -> list[str]:
    """The fields in which two entries of an item differ."""
    old = fields_in(before)
    new = fields_in(after)
    return [name for name in old | new if old.get(name) != new.get(name)]


def _entry(parts: Parts) -> bytes:
    while parts and parts[-1] is None:
        parts.pop()
    return _encode(parts) if parts else b""


@lru_cache(256)
def _field_decoder(name: str) -> Any:
    """Decodes one field of each part, and skips the others."""
    part: Any = msgspec.defstruct("Part", [("value", Any, None)], rename={"value": name}, gc=False)
    return msgspec.msgpack.Decoder(list[part | None]).decode
