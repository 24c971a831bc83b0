"""Links each variant, such as a SKU, to its product. Events count for products, and lists hold only those."""

from array import array

import numpy as np

from bpr_stream.model.table import Table
from bpr_stream.records import NO_ROW, Flags, Rows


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
