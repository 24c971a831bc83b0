"""The catalogue: each item's fields, by the item's row.

Each item is kept as one entry of `entries`. Rules work on columns, which `lists.columns` derives for the few fields
that they name.

A variant has the fields of its product's own entry wherever it lacks one. A product has its variants' fields too.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bpr_stream.model.change_log import ChangeLog
from bpr_stream.model.entries import Parts, columns_of, entry_of, fields_in, parts_in
from bpr_stream.model.ids import Ids
from bpr_stream.model.table import Choice, Since, Table, packed, unpacked
from bpr_stream.model.variants import Variants, joined_value, product_id
from bpr_stream.records import NO_ROW, Arrays, FieldType, Flags, ItemUpdate, Rows

_UNUSED_FIELDS = 1000  # that stay known
_JOINED_VARIANTS = 2048  # that give a product its fields; Shopify allows no more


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

    def entries(self, rows: Sequence[int]) -> list[bytes]:
        """As `entry`, for each of these rows."""
        entries = self._entries
        size = len(entries)
        return [entries[row] if 0 <= row < size else b"" for row in rows]

    def item(self, item_id: str) -> dict[str, Any]:
        """The item's fields; none if it is absent."""
        row = self._item_ids.row(item_id)
        own = fields_in(self.entry(row))
        if not self.variants.is_used:
            return own
        return own | {name: value for name, (value,) in self.values(self.fields, [row]).items() if value is not None}

    def part(self, item_id: str, part: int) -> dict[str, Any]:
        """The fields that one topic has given the item."""
        parts = parts_in(self.entry(self._item_ids.row(item_id)))
        return (parts[part] if part < len(parts) else None) or {}

    def values(self, names: Iterable[str], rows: Sequence[int]) -> dict[str, list[Any]]:
        """By field: each of these items' value, or None."""
        names = tuple(names)
        columns = self._own_values(names, rows)
        if not self.variants.is_used:
            return columns
        links = self.variants.links(np.array(rows, np.int32))
        of_products = self._own_values(names, links.tolist())
        groups = {place: self.variants.of(row) for place, row in enumerate(rows) if self.variants.has_variants(row)}
        groups = {place: variants[:_JOINED_VARIANTS] for place, variants in groups.items()}
        of_variants = self._own_values(names, list(chain.from_iterable(groups.values())))
        spans = list(pairwise(accumulate(map(len, groups.values()), initial=0)))
        for name, own in columns.items():
            column = [
                inherited if value is None else value for value, inherited in zip(own, of_products[name], strict=True)
            ]
            kind = self.fields[name].type if name in self.fields else None
            cells = of_variants[name]
            for place, (start, stop) in zip(groups, spans, strict=True):
                column[place] = joined_value(kind, column[place], cells[start:stop])
            columns[name] = column
        return columns

    def _own_values(self, names: tuple[str, ...], rows: Sequence[int]) -> dict[str, list[Any]]:
        return columns_of(self.entries(rows), names)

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
        earlier = dict(zip(rows, self.entries(rows), strict=True))
        for row, (_, fields, part) in zip(rows, updates, strict=True):
            if row == NO_ROW:
                continue
            parts = parts_of.get(row)
            if parts is None:
                parts = parts_in(earlier[row])
                parts_of[row] = parts
            if part >= len(parts):
                parts += [None] * (part + 1 - len(parts))
            removed.append(parts[part] or ())
            added.append(fields or ())
            parts[part] = fields
        entries = dict(zip(parts_of, map(entry_of, parts_of.values()), strict=True))
        links = self._links(parts_of, parent) if parent or self.variants.is_used else {}
        changed = [row for row, entry in entries.items() if entry != earlier[row]]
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
        return CatalogueChange(rows.tolist(), self.entries(rows.tolist()), self.fields, products)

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
        has_part = (parts_in(self._entries[row])[part : part + 1] not in ([], [None]) for row in rows.tolist())
        return self._item_ids.at(rows[np.fromiter(has_part, bool, len(rows))].tolist())
