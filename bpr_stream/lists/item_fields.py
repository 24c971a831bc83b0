"""Reads the catalogue's fields that an answer or an export gives beside its items."""

from collections.abc import Sequence
from typing import Any

from bpr_stream.errors import InputError
from bpr_stream.events.fields import for_people
from bpr_stream.lists.conditions import advice_on
from bpr_stream.model.model import Model

FieldsById = dict[str, dict[str, Any]]


class ItemFields:
    """Some fields of a model's items. It raises InputError for a field that the catalogue has never had."""

    def __init__(self, model: Model, names: Sequence[str]) -> None:
        known = model.catalogue.fields
        for name in names:
            if name not in known:
                raise InputError(f"fields names {name!r:.120}, which no item has. {advice_on(name, known)}")
        self._model = model
        self.types = {name: known[name].type for name in names}

    def of(self, item_ids: Sequence[str]) -> FieldsById:
        """A field that an item lacks is left out. A product has its variants' fields too, and times are in ISO 8601."""
        columns = self._model.catalogue.values(self.types, self._model.item_ids.find(item_ids).tolist())
        found = {}
        for place, item in enumerate(item_ids):
            own = {name: column[place] for name, column in columns.items() if column[place] is not None}
            found[item] = for_people(own, self.types)
        return found
