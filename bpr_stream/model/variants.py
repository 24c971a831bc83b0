"""Links each variant, such as a SKU, to its product. Events count for products, and lists hold only those."""

from array import array
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from bpr_stream.config.placeholders import ALL_PLACEHOLDERS
from bpr_stream.model.table import Table
from bpr_stream.records import MAX_ID_BYTES, NO_ROW, FieldType, Flags, Rows


class Variants:
    """The links between item rows. They are stored with the catalogue's entries.

    A variant that leaves the catalogue keeps its link, so that a late order still counts for its product.
    """

    def __init__(self) -> None:
        self._products = Table(np.int32)  # by row: the product's row plus 1, or 0. It ends at the last variant.
        self._catalogued: dict[int, array[int]] = {}  # by product: those of its variants that the catalogue has
        self._count = 0

    def __len__(self) -> int:
        """How many variants the catalogue has."""
        return self._count

    @property
    def is_used(self) -> bool:
        return self._products.size > 0

    @property
    def product_count(self) -> int:
        return len(self._catalogued)

    def link_of(self, row: int) -> int:
        """The row's product, or NO_ROW if it is no variant."""
        return int(self._products.view.data[row]) - 1 if 0 <= row < self._products.size else NO_ROW

    def links(self, rows: Rows) -> Rows:
        """As `link_of`, for each of these rows."""
        links = np.full(len(rows), NO_ROW, np.int32)
        is_inside = (rows >= 0) & (rows < self._products.size)
        links[is_inside] = self._products.data[rows[is_inside]] - 1
        return links

    def products(self, rows: Rows) -> Rows:
        """The row that each of these counts for: a variant's product, or else the row itself."""
        if not self.is_used:
            return rows
        links = self.links(rows)
        return np.where(links == NO_ROW, rows, links)

    def has_variants(self, row: int) -> bool:
        return row in self._catalogued

    def of(self, product: int) -> list[int]:
        """The product's variants in the catalogue, in ascending order."""
        return sorted(self._catalogued.get(product, ()))

    def of_all(self, products: Rows) -> tuple[Rows, Rows]:
        """The variants that these rows have in the catalogue, and for each the position of its product among them."""
        none = array("i")
        groups = [self._catalogued.get(product, none) for product in products.tolist()]
        counts = np.fromiter(map(len, groups), np.int64, len(groups))
        variants = np.frombuffer(bytearray().join(groups), np.int32)
        return variants, np.repeat(np.arange(len(groups), dtype=np.int32), counts)

    def linked_to(self, is_product: Flags) -> Rows:
        """Every variant of the marked rows, also those that have left the catalogue."""
        links = self._products.data
        return np.flatnonzero((links > 0) & is_product[links - 1]).astype(np.int32)

    def link(self, row: int, product: int, was_catalogued: bool, is_catalogued: bool) -> None:
        """NO_ROW makes it an ordinary item."""
        before = self.link_of(row)
        if (before, was_catalogued) == (product, is_catalogued):
            return
        if before != NO_ROW and was_catalogued:
            self._catalogued[before].remove(row)
            self._count -= 1
            if not self._catalogued[before]:
                del self._catalogued[before]
        if product != NO_ROW and is_catalogued:
            self._catalogued.setdefault(product, array("i")).append(row)
            self._count += 1
        if product != before:
            self._products.grow(row + 1)
            self._products.view.data[row] = product + 1


def product_id(fields: Mapping[str, Any], parent: str | None) -> str | None:
    """The product that these fields name. Several values, a placeholder or a text too long for an id name none."""
    values = _as_list(fields.get(parent or ""))
    if len(values) != 1 or values[0] in ALL_PLACEHOLDERS or len(values[0].encode()) > MAX_ID_BYTES:
        return None
    return values[0]


def joined_value(kind: FieldType | None, own: Any, of_variants: list[Any]) -> Any:
    """A product has every tag of its variants. Of another field, it has its own value or else one of theirs.

    That is the lowest number or time, the shortest text, or true if any is. The variants' order does not count.
    """
    first = of_variants[0]
    if of_variants.count(first) == len(of_variants) and (own is None or own == first):
        return first
    values = [value for value in of_variants if value is not None]
    if values and kind == "tags":
        tags = [tag for value in values for tag in _as_list(value)]
        return list(dict.fromkeys(_as_list(own) + sorted(tags)))
    if own is not None or not values:
        return own
    if kind == "boolean":
        return any(values)
    return min(values, key=lambda value: (len(value), value) if type(value) is str else (0, value))


def _as_list(value: Any) -> list[str]:
    """A field that has become one of tags may still hold numbers and booleans."""
    if type(value) is list:
        return value
    return [] if value is None else [value if type(value) is str else msgspec.json.encode(value).decode()]
