"""Turns the catalogue's fields into the further columns of an export."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bpr_stream.errors import InputError
from bpr_stream.events.fields import to_text
from bpr_stream.lists.item_fields import ItemFields
from bpr_stream.records import Rows

OWN_COLUMNS = ("user", "rank", "item", "score")
_TAG_SEPARATOR = "|"


def column_names(fields: Sequence[str]) -> list[str]:
    """A field that has the name of one of the export's own columns gets `item_` in front."""
    names = [f"item_{field}" if field.lower() in OWN_COLUMNS else field for field in fields]
    folded = [name.lower() for name in names]
    for name in names:
        if folded.count(name.lower()) > 1:
            raise InputError(
                f"Two of the fields would have the column {name!r:.120}, whatever its case. Leave one out."
            )
    return names


def flat(value: Any) -> Any:
    """The value for a table's cell, in which several tags are one text."""
    return _TAG_SEPARATOR.join(map(to_text, value)) if isinstance(value, list) else value


class FieldPieces:
    """Each item's fields as a writer spells them. An item is read when it is first listed, as most never are."""

    def __init__(self, item_ids: Sequence[str], fields: ItemFields, spell: Callable[[list[Any]], object]) -> None:
        """`spell` takes an item's value of each field, or None."""
        self._item_ids = item_ids
        self._fields = fields
        self._spell = spell
        self._pieces = np.full(len(item_ids), None, object)
        self._is_read = np.zeros(len(item_ids), np.bool_)

    def at(self, rows: Rows) -> NDArray[Any]:
        new = np.unique(rows[~self._is_read[rows]]).tolist()
        found = self._fields.of([self._item_ids[row] for row in new])
        for row, own in zip(new, found.values(), strict=True):
            self._pieces[row] = self._spell([own.get(name) for name in self._fields.types])
        self._is_read[new] = True
        return self._pieces[rows]
