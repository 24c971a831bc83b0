"""Gives the fields of an item from its row in a table that Debezium follows."""

from collections.abc import Callable, Mapping
from typing import Any

from bpr_stream.errors import RejectedError
from bpr_stream.events import debezium
from bpr_stream.events.fields import Unreadable, type_by_name
from bpr_stream.events.item_checker import types_in_settings
from bpr_stream.events.items import ItemExtractor
from bpr_stream.records import FieldType
from bpr_stream.settings import Settings

_IN_BASE64 = Unreadable(f"is {debezium.BASE64_ADVICE}")


class TableRows:
    """Reads the columns whose values need the field's type, or the item's earlier fields, to be understood."""

    def __init__(self, settings: Settings, items: ItemExtractor) -> None:
        self._items = items
        self._parent = settings.catalogue.parent
        self._texts = {name for name, kind in types_in_settings(settings).items() if kind in ("tags", "text")}
        self._texts -= {self._parent}
        self._has_base64_ids = False

    def check_id(self, item_id: str) -> None:
        """For an id from JSON with no schema. Once one is surely in Base64, so are those with no padding."""
        if debezium.is_base64_decimal(item_id, needs_padding=not self._has_base64_ids):
            self._has_base64_ids = True
            raise RejectedError("bad_item", f"The item id {item_id!r} is {debezium.BASE64_ADVICE}")

    def fields(
        self, change: debezium.RowChange, types: Mapping[str, FieldType], earlier: Callable[[], Mapping[str, Any]]
    ) -> dict[str, Any]:
        """They are not yet checked. `earlier` gives the item's fields before this change."""
        row = change.row
        if not change.has_schema:
            texts = [name for name in row if (types.get(name) or type_by_name(name)) == "text"]
            debezium.open_json_columns(row, {*texts, *self._items.id_columns})
        fields = self._items.fields(row)
        for name, value in fields.items():
            if type(value) in (int, debezium.Timestamp):
                fields[name] = _number_or_time(value, types.get(name) or type_by_name(name))
            elif not change.has_schema and name not in self._texts:
                is_number = types.get(name) == "number" or name.lower().endswith("price")
                if debezium.is_base64_decimal(value, needs_padding=not is_number):
                    fields[name] = _IN_BASE64
        unchanged = self._items.fields_in_columns(debezium.unchanged_columns(row))
        if unchanged:
            before = earlier()
            fields |= {name: before.get(name) for name in unchanged}
        return fields


def _number_or_time(value: int, kind: FieldType | None) -> Any:
    is_time = kind == "time" or (kind is None and isinstance(value, debezium.Timestamp))
    return debezium.as_time(value) if is_time else int(value)
