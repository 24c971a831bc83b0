"""Turns a `where` into the rows of a form and back, and offers the catalogue's own fields and values for them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.commands.console.cards import PICTURE_FIELD
from bpr_stream.config.rules import ITEM
from bpr_stream.errors import InputError
from bpr_stream.events.fields import to_text
from bpr_stream.lists.columns import Columns
from bpr_stream.lists.make import Lists
from bpr_stream.model.model import Model

TESTS = {
    "any": "is",
    "not": "is not",
    "all": "also has",
    "min": "is at least",
    "max": "is at most",
    "within_days": "is in the last days",
}
MOST_ROWS = 50
_OFFERED_VALUES = 50
_SEARCHED_VALUES = 20_000  # the commonest of a field
_BOOLEANS = {"true": True, "false": False}


class Row(NamedTuple):
    """One condition with one value. Rows that say `is` of the same field are alternatives, and all others must hold."""

    field: str
    test: str = "any"
    value: str = ""


def rows_of(where: Mapping[str, Any]) -> list[Row]:
    rows = []
    for field, wanted in where.items():
        for test, values in (wanted if isinstance(wanted, Mapping) else {"any": wanted}).items():
            rows += [Row(field, test, to_text(each)) for each in (values if isinstance(values, list) else [values])]
    return rows


def where_of(rows: Sequence[Row], model: Model) -> dict[str, Any]:
    """Raises InputError. A row with no value is left out."""
    tests: dict[str, dict[str, list[Any]]] = {}
    for row in rows:
        if row.value:
            tests.setdefault(row.field, {}).setdefault(row.test, []).append(_typed(row, model))
    where = {}
    for field, values in tests.items():
        table = {test: each if len(each) > 1 or test == "all" else each[0] for test, each in values.items()}
        if "any" in table and len(table) > 1:
            raise InputError(f'"is" already says which {field} a product has. Remove the other conditions on {field}.')
        where[field] = table.get("any", table)
    return where


def _typed(row: Row, model: Model) -> object:
    field = model.catalogue.fields.get(row.field)
    if row.field == ITEM or not field:
        return row.value
    text = row.value.strip(" ")
    if field.type == "number" or row.test == "within_days":
        return to_number(text, row.field)
    return _BOOLEANS.get(text.lower(), text) if field.type == "boolean" else text


def to_number(text: str, name: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} takes a number, such as 2 or 19.99, and not {text!r:.60}.")
    return int(number) if number.is_integer() else number


def offered_fields(model: Model) -> dict[str, str]:
    """The type of each field that a campaign is likely to name. Those that most items have come first."""
    fields = sorted(model.catalogue.fields.items(), key=lambda pair: (pair[1].type != "tags", -pair[1].parts))
    return {
        name: each.type
        for name, each in fields
        if each.parts and each.type != "text" and name != ITEM and not PICTURE_FIELD.search(name)
    }


def read_column(columns: Columns, name: str, kind: str) -> None:
    if kind in ("number", "time"):
        columns.numbers(name)
    else:
        columns.tags(name)


def offered_values(lists: Lists, row: Row) -> Iterator[tuple[str, int]]:
    """The field's commonest values that contain what has been typed, each with the number of items that have it."""
    if offered_fields(lists.model).get(row.field) not in ("tags", "boolean"):
        return iter(())
    column = lists.scopes.columns.tags(row.field)
    counts = column.counts(np.arange(len(lists.model.catalogue.flags), dtype=np.int32))
    numbers = np.argsort(-counts, kind="stable")[: min(_SEARCHED_VALUES, np.count_nonzero(counts))].tolist()
    typed = row.value.strip().casefold()
    found = ((column.texts[each], int(counts[each])) for each in numbers if typed in column.texts[each].casefold())
    return islice(found, _OFFERED_VALUES)
