"""The catalogue: each item's fields, by the item's row.

An item has one *part* for each catalogue topic, and where two parts have a field, the later topic's counts. The parts
are kept as one string of MessagePack, which takes little more memory than their text. Rules work on columns, which
`lists.columns` derives for the few fields that they name.

A variant has the fields of its product's own entry wherever it lacks one. A product has its variants' fields too.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bpr_stream.config.placeholders import ALL_PLACEHOLDERS
from bpr_stream.model.change_log import ChangeLog
from bpr_stream.model.ids import Ids
from bpr_stream.model.table import Choice, Since, Table, packed, unpacked
from bpr_stream.model.variants import Variants
from bpr_stream.records import MAX_ID_BYTES, NO_ROW, Arrays, FieldType, Flags, ItemUpdate, Rows

Parts = list[dict[str, Any] | None]

_UNUSED_FIELDS = 1000  # that stay known
_JOINED_VARIANTS = 2048  # that give a product its fields; Shopify allows no more

_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(Parts).decode


class FieldSummary(NamedTuple):
    """The type of one field, and how widely it is used."""

    type: FieldType
    parts: int  # how many have it. A field that none has any more stays known, so that rules on it stay valid.


class CatalogueChange(msgspec.Struct, frozen=True):
    """Some items as they now stand, and the summary of every field after that."""

    rows: list[int]
    entries: list[bytes]  # each item's parts; empty for one that has left
    fields: dict[str, FieldSummary]
    products: list[int] = []  # each item's product, or NO_ROW; empty if none is a variant


class Catalogue:
    """Holds every item's fields, and the type of each field."""

    def __init__(self, item_ids: Ids) -> None:
        self._item_ids = item_ids
        self._entries: list[bytes] = []
        self._is_present = Table(np.bool_)
        self._size = 0
        self.fields: dict[str, FieldSummary] = {}
        self.changes = ChangeLog()  # the rows whose fields have changed, also by a variant or a product
        self.variants = Variants()

    def __len__(self) -> int:
        return self._size

    def __contains__(self, item_id: str) -> bool:
        row = self._item_ids.row(item_id)
        return bool(self.entry(row)) or self.variants.has_variants(row)

    @property
    def row_count(self) -> int:
        """At least as many as `flags` marks."""
        return self._size + self.variants.product_count

    @property
    def flags(self) -> Flags:
        """Which item rows it has: those with an entry, and the products of its variants."""
        self._is_present.grow(len(self._item_ids.texts))
        return self._is_present.data

    def entry(self, row: int) -> bytes:
        return self._entries[row] if 0 <= row < len(self._entries) else b""

    def item(self, item_id: str) -> dict[str, Any]:
        """The item's fields; none if it is absent."""
        return self.fields_of(self._item_ids.row(item_id))

    def fields_of(self, row: int) -> dict[str, Any]:
        own = fields_in(self.entry(row))
        if not self.variants.is_used:
            return own
        if own and self.variants.link_of(row) != NO_ROW:
            return fields_in(self.entry(self.variants.link_of(row))) | own
        variants = [fields_in(self.entry(each)) for each in self.variants.of(row)[:_JOINED_VARIANTS]]
        names = dict.fromkeys(chain(own, *variants))
        return {name: self._joined(name, own.get(name), [each.get(name) for each in variants]) for name in names}

    def part(self, item_id: str, part: int) -> dict[str, Any]:
        """The fields that one topic has given the item."""
        entry = self.entry(self._item_ids.row(item_id))
        parts = _decode(entry) if entry else []
        return (parts[part] if part < len(parts) else None) or {}

    def values(self, name: str, rows: Sequence[int]) -> list[Any]:
        """Each of these items' value of one field, or None."""
        values = self._own_values(name, rows)
        if not self.variants.is_used:
            return values
        links = self.variants.links(np.array(rows, np.int32)).tolist()
        for place, (row, product) in enumerate(zip(rows, links, strict=True)):
            if product != NO_ROW and values[place] is None:
                (values[place],) = self._own_values(name, [product])
            elif self.variants.has_variants(row):
                of_variants = self._own_values(name, self.variants.of(row)[:_JOINED_VARIANTS])
                values[place] = self._joined(name, values[place], of_variants)
        return values

    def _joined(self, name: str, own: Any, of_variants: list[Any]) -> Any:
        """A product has every tag of its variants. Of another field, it has its own value or else one of theirs.

        That is the lowest number or time, the shortest text, or true if any is. The variants' order does not count.
        """
        values = [value for value in of_variants if value is not None]
        if not values:
            return own
        kind = self.fields[name].type
        if values.count(values[0]) == len(values) and own in (None, values[0]):
            return values[0]
        if kind == "tags":
            own_tags = _as_list(own)
            return list(dict.fromkeys([*own_tags, *sorted(chain.from_iterable(map(_as_list, values)))]))
        if own is not None:
            return own
        if kind == "boolean":
            return any(values)
        return min(values, key=lambda value: (len(value), value) if type(value) is str else (0, value))

    def _own_values(self, name: str, rows: Iterable[int]) -> list[Any]:
        decode = _field_decoder(name)
        values = []
        for entry in map(self.entry, rows):
            value = None
            for part in decode(entry) if entry else ():
                if part is not None and part.value is not None:
                    value = part.value
            values.append(value)
        return values

    def change_for(
        self, updates: Sequence[ItemUpdate], types: Mapping[str, FieldType], parent: str | None = None
    ) -> CatalogueChange:
        """What these updates do, in their order. `parent` is the field that names a variant's product.

        Each id that gets fields must have a row, and so must its product. Each field must have a type.
        """
        parts_of: dict[int, Parts] = {}
        removed = []
        added = []
        rows = self._item_ids.find([update.id for update in updates]).tolist()
        for row, (_, fields, part) in zip(rows, updates, strict=True):
            if row == NO_ROW:
                continue
            parts = parts_of.get(row)
            if parts is None:
                entry = self.entry(row)
                parts = _decode(entry) if entry else [None]
                parts_of[row] = parts
            if part >= len(parts):
                parts += [None] * (part + 1 - len(parts))
            removed.append(parts[part] or ())
            added.append(fields or ())
            parts[part] = fields
        entries = dict(zip(parts_of, map(_entry, parts_of.values()), strict=True))
        links = self._links(parts_of, parent) if parent or self.variants.is_used else {}
        changed = [row for row, entry in entries.items() if entry != self.entry(row)]
        if links:
            changed = list(
                dict.fromkeys([*changed, *(row for row in links if links[row] != self.variants.link_of(row))])
            )
        counts = Counter(chain.from_iterable(added))
        counts.subtract(Counter(chain.from_iterable(removed)))
        return CatalogueChange(
            changed,
            [entries.get(row, self.entry(row)) for row in changed] if links else [entries[row] for row in changed],
            self._fields_after(counts, types),
            [links[row] for row in changed] if links else [],
        )

    def _fields_after(self, changes: Counter[str], types: Mapping[str, FieldType]) -> dict[str, FieldSummary]:
        fields = {}
        for name in sorted({*self.fields, *changes}):
            before = self.fields.get(name) or FieldSummary(types[name], 0)
            fields[name] = FieldSummary(types.get(name, before.type), before.parts + changes[name])
        for name in [name for name, field in fields.items() if not field.parts][_UNUSED_FIELDS:]:
            del fields[name]
        return fields

    def _links(self, parts_of: Mapping[int, Parts], parent: str | None) -> dict[int, int]:
        """Each item's product. Where that is a variant itself, all of them belong to the product at the top."""
        links: dict[int, int] = {}
        for row, parts in parts_of.items():
            if parent and not parts:
                links[row] = self.variants.link_of(row)
            else:
                named = [product_id(part, parent) for part in parts if part and parent in part]
                product = self._item_ids.row(named[-1] or "") if named else NO_ROW
                links[row] = NO_ROW if product == row else product
        for row in [row for row in links if links[row] != NO_ROW and self.variants.has_variants(row)]:
            links = dict.fromkeys(self.variants.of(row), row) | links
        tops = {}
        for row, product in links.items():
            seen = [row]
            while product != NO_ROW and product not in seen:
                seen.append(product)
                product = links[product] if product in links else self.variants.link_of(product)
            tops[row] = seen[-1] if product == NO_ROW and len(seen) > 1 else NO_ROW  # a circle has no product
        return tops

    def apply(self, change: CatalogueChange) -> Rows:
        """Returns the rows whose fields may have changed, which takes in the items' variants and products."""
        rows = np.array(change.rows, np.int32)
        products = np.zeros(0, np.int32)
        if change.products or self.variants.is_used:
            products = self._link(rows, change)
        self._entries += [b""] * (max(rows.max(initial=NO_ROW), products.max(initial=NO_ROW)) + 1 - len(self._entries))
        self._size += sum(map(bool, change.entries)) - sum(map(bool, map(self._entries.__getitem__, change.rows)))
        for row, entry in zip(change.rows, change.entries, strict=True):
            self._entries[row] = entry
        self._is_present.grow(len(self._entries))
        self._is_present.put(rows, list(map(bool, change.entries)))
        if self.variants.is_used:
            related = np.concatenate([rows, products])
            self._is_present.data[related] = [self._has(row) for row in related.tolist()]
            rows = np.concatenate([related, self.variants.of_all(rows)[0]])
        self.fields = change.fields
        self.changes.add(rows)
        return rows

    def _link(self, rows: Rows, change: CatalogueChange) -> Rows:
        """Returns the products that these items had or now have."""
        products = change.products or [NO_ROW] * len(rows)
        touched = np.union1d(self.variants.links(rows), products).astype(np.int32)
        for row, entry, product in zip(change.rows, change.entries, products, strict=True):
            self.variants.link(row, product, bool(self.entry(row)), bool(entry))
        known: Rows = touched[touched != NO_ROW]
        return known

    def _has(self, row: int) -> bool:
        return bool(self._entries[row]) or self.variants.has_variants(row)

    def forget_links(self, is_gone: Flags) -> None:
        """These rows are evicted. None is in the catalogue, but variants that have left it may be linked to them."""
        if self.variants.is_used:
            gone = np.flatnonzero(is_gone).astype(np.int32)
            rows = np.union1d(gone[self.variants.links(gone) != NO_ROW], self.variants.linked_to(is_gone)).tolist()
            self.apply(CatalogueChange(rows, [b""] * len(rows), self.fields))

    def as_change(self, rows: Rows) -> CatalogueChange:
        """These items as they stand."""
        products = self.variants.links(rows).tolist() if self.variants.is_used else []
        return CatalogueChange(rows.tolist(), list(map(self.entry, rows.tolist())), self.fields, products)

    def dump(self, choice: Choice) -> Arrays:
        rows = self._is_present.take(choice, lambda some: np.array([8 + len(self.entry(row)) for row in some.tolist()]))
        if choice.is_first:
            rows = rows[self._is_present.data[rows] | (self.variants.links(rows.astype(np.int32)) != NO_ROW)]
        return {"change": packed(self.as_change(rows.astype(np.int32)))}

    def restore(self, arrays: Arrays) -> None:
        change = unpacked(arrays["change"], CatalogueChange)
        self.apply(change)
        self._is_present.forget(np.array(change.rows, np.int32), Since.CHECKPOINT)

    def ids_with_part(self, part: int) -> list[str]:
        rows: Rows = np.flatnonzero(list(map(bool, self._entries))).astype(np.int32)
        has_part = (_decode(self._entries[row])[part : part + 1] not in ([], [None]) for row in rows.tolist())
        return self._item_ids.at(rows[np.fromiter(has_part, bool, len(rows))].tolist())


def fields_in(entry: bytes) -> dict[str, Any]:
    parts = _decode(entry) if entry else [None]
    if len(parts) == 1:
        return parts[0] or {}
    return {name: value for part in parts for name, value in (part or {}).items()}


def product_id(fields: Mapping[str, Any], parent: str | None) -> str | None:
    """The product that these fields name. Several values, a placeholder or a text too long for an id name none."""
    values = _as_list(fields.get(parent or ""))
    if len(values) != 1 or values[0] in ALL_PLACEHOLDERS or len(values[0].encode()) > MAX_ID_BYTES:
        return None
    return values[0]


def _as_list(value: Any) -> list[str]:
    """A field that has become one of tags may still hold numbers and booleans."""
    if type(value) is list:
        return value
    return [] if value is None else [value if type(value) is str else msgspec.json.encode(value).decode()]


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
