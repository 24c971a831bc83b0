"""Reads the product exports of Shopify and WooCommerce as those shops mean them.

Each is known by its columns, and gains the column `for_sale`, which is read only where `catalogue.fields` names it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bpr_stream.config.placeholders import ALL_PLACEHOLDERS
from bpr_stream.events.fields import to_text
from bpr_stream.files.columns import parent_columns, plain
from bpr_stream.files.csv_cells import without_mark
from bpr_stream.files.number_cells import BOOLEANS
from bpr_stream.files.table import Chunk, Reject, Table, chunked, first_cells, ignore
from bpr_stream.settings import Settings

FOR_SALE = "for_sale"

# The plain names of the columns that are needed, in Shopify's newer template and in its older one.
_SHOPIFY = {
    "handle": ("urlhandle", "handle"),
    "published": ("publishedononlinestore", "published"),
    "status": ("status",),
    "tracker": ("inventorytracker", "variantinventorytracker"),
    "quantity": ("inventoryquantity", "variantinventoryqty"),
    "policy": ("continuesellingwhenoutofstock", "variantinventorypolicy"),
    "price": ("price", "variantprice"),
    "option": ("option1value",),
    "sku": ("sku", "variantsku"),
}
# The product export has a column of each group. The inventory export, which cannot tell a draft, lacks the second.
_SHOPIFY_MARKS = (
    _SHOPIFY["handle"],
    (*_SHOPIFY["published"], *_SHOPIFY["status"]),
    ("urlhandle", "option1value", "variantsku", "variantprice", "variantinventoryqty"),
)
_PRODUCT_COLUMN = re.compile(
    r"title|bodyhtml|description|vendor|productcategory|(standard(ized)?|custom)producttype|type|tags|published.*"
    r"|status|giftcard|seo.*|option\dname|imagesrc|productimageurl|googleshopping.*|.*productmetafields.*"
)
_WOOCOMMERCE = {
    "id": ("id",),
    "sku": ("sku",),
    "parent": ("parent",),
    "published": ("published",),
    "visibility": ("visibilityincatalog",),
    "in_stock": ("instock",),
}

Row = dict[int, Any]  # cells by their columns' positions
# Gives the rows with the cells at some positions and `for_sale`, from the first at every call.
ReadRows = Callable[[Sequence[int], Reject], Iterator[tuple[int, Row]]]


def as_shop_means_it(table: Table, settings: Settings) -> Table:
    """Any other table is returned as it is, and so is one for which neither variants nor `for_sale` are asked."""
    parents = parent_columns(table.names, settings)
    keys = {key for name, field in settings.catalogue.fields.items() for key in field.path or [name]}
    names = list(map(plain, table.names))
    if not (parents or FOR_SALE in keys) or plain(FOR_SALE) in names or not table.choice["item"]:
        return table
    read: ReadRows
    choice = table.choice
    if all(not set(marks).isdisjoint(names) for marks in _SHOPIFY_MARKS):
        shopify = _Shopify(table, parents)
        read = shopify.rows
        if shopify.has_variants:
            choice = {"item": [len(names) + 1]}
    elif {"id", "parent", "published", "type"}.issubset(names):
        read = _WooCommerce(table).rows
    else:
        return table

    def chunks(positions: Sequence[int], reject: Reject) -> Iterator[Chunk]:
        own = [position for position in positions if position < len(names)]
        return chunked((line, [row[position] for position in positions]) for line, row in read(own, reject))

    nested = {position for position in range(len(names)) if position in table.nested} | {len(names)}
    return replace(table, names=[*table.names, FOR_SALE, ""], choice=choice, chunks=chunks, nested=nested)


class _Export:
    """A table, and the columns of it that a shop gives a meaning."""

    def __init__(self, table: Table, spellings: Mapping[str, tuple[str, ...]]) -> None:
        self._table = table
        self._names = list(map(plain, table.names))
        self._ids = table.choice["item"]
        self._for_sale_at = len(table.names)
        self._at = {
            role: self._names.index(name) for role, names in spellings.items() for name in names if name in self._names
        }

    def _read(self, positions: Sequence[int], reject: Reject) -> Iterator[tuple[int, Row]]:
        wanted = list(dict.fromkeys([*self._ids, *self._at.values(), *positions]))
        for lines, columns in self._table.chunks(wanted, reject):
            for line, *cells in zip(lines, *columns, strict=True):
                yield line, dict(zip(wanted, cells, strict=True))

    def _text(self, row: Row, role: str) -> str:
        return _text(row[self._at[role]]) if role in self._at else ""

    def _id(self, row: Row) -> Any:
        return first_cells([[row[position]] for position in self._ids], ALL_PLACEHOLDERS)[0]


class _Shopify(_Export):
    """A product has a row for each variant, and more for images. Only one row has the product's own cells."""

    def __init__(self, table: Table, parents: list[int]) -> None:
        super().__init__(table, _SHOPIFY)
        self.has_variants = self._at["handle"] in parents

    def rows(self, positions: Sequence[int], reject: Reject) -> Iterator[tuple[int, Row]]:
        """With variants, each row has an id of its own after `for_sale`. Without, the rows are joined later."""
        products = self._products(positions)
        counts = Counter[str]()
        taken = set(products)
        for line, own in self._read(positions, reject):
            handle = self._text(own, "handle")
            cells, has_variants = products.get(handle, ({}, False))
            row = own | {position: cell for position, cell in cells.items() if own[position] in (None, "")}
            is_variant = self._is_variant(own) or not (has_variants or counts[handle])
            counts[handle] += is_variant
            row[self._for_sale_at] = self._is_for_sale(row) if is_variant else None
            if not self.has_variants:
                yield line, own | {self._for_sale_at: row[self._for_sale_at]}
            elif is_variant or not handle:
                row[self._for_sale_at + 1] = self._variant_id(line, row, counts[handle], taken)
                yield line, row

    def _products(self, positions: Sequence[int]) -> dict[str, tuple[Row, bool]]:
        """By handle: the product's own cells, and whether any of its rows is a variant's."""
        shared = [at for at in {*positions, *self._at.values()} if _PRODUCT_COLUMN.fullmatch(self._names[at])]
        products: dict[str, tuple[Row, bool]] = {}
        for _, row in self._read(shared, ignore):
            handle = self._text(row, "handle")
            earlier, has_variants = products.get(handle, ({}, False))
            cells = {position: row[position] for position in shared if row[position] not in (None, "")}
            products[handle] = cells | earlier, has_variants or self._is_variant(row)
        products.pop("", None)
        return products

    def _is_variant(self, row: Row) -> bool:
        return any(self._text(row, role) for role in ("sku", "option", "price", "quantity", "policy"))

    def _is_for_sale(self, row: Row) -> bool:
        """A shop with several locations exports no quantities, and so none of its variants counts as sold out."""
        status = self._text(row, "status").lower()
        if BOOLEANS.get(self._text(row, "published")) is False or status not in ("", "active"):
            return False
        is_tracked = "tracker" not in self._at or bool(self._text(row, "tracker"))
        is_sold_out = re.fullmatch(r"0+(\.0+)?|-[\d.,]+", self._text(row, "quantity"))
        return not (is_tracked and is_sold_out) or self._text(row, "policy").lower() in ("continue", "true", "yes")

    def _variant_id(self, line: int, row: Row, nth: int, taken: set[str]) -> Any:
        """Shopify lets a SKU be empty or repeated. Such a variant is named by its product and its place."""
        handle = self._text(row, "handle")
        cell = self._id(row)
        text = _text(cell)
        if not handle or (text and text not in taken):
            taken.add(text)
            return cell
        if text not in ("", handle):
            self._table.warnings.setdefault(
                "sku",
                f"{self._table.path}, line {line}: the id {text!r} is also that of an earlier variant or of a product, "
                "which gets its events. Give each variant a SKU of its own.",
            )
        return f"{handle}#{nth}"


class _WooCommerce(_Export):
    """A variation's `Parent` is its product's SKU, or `id:` and its ID. It becomes the id that the product has here."""

    def __init__(self, table: Table) -> None:
        super().__init__(table, _WOOCOMMERCE)

    def rows(self, positions: Sequence[int], reject: Reject) -> Iterator[tuple[int, Row]]:
        products = {}
        for _, row in self._read((), ignore):
            if not self._text(row, "parent"):
                product = self._id(row), self._is_shown(row)
                products[f"id:{self._text(row, 'id')}"] = products[self._text(row, "sku")] = product
        for line, row in self._read(positions, reject):
            parent = self._text(row, "parent")
            is_shown = self._is_shown(row)
            if parent:
                row[self._at["parent"]], is_parent_shown = products.get(parent, (parent.removeprefix("id:"), True))
                is_shown = is_shown and is_parent_shown
            row[self._for_sale_at] = is_shown and self._text(row, "in_stock") != "0"
            yield line, row

    def _is_shown(self, row: Row) -> bool:
        """`Published` is 0 for a private product, -1 for a draft and 2 for one that awaits review."""
        return self._text(row, "published") == "1" and self._text(row, "visibility") != "hidden"


def _text(cell: Any) -> str:
    return without_mark(to_text(cell).strip()) if isinstance(cell, str | int | float) else ""
