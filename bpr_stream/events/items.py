"""Finds an item's id and fields in a decoded message or a Python dict, by the `catalogue` settings."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from bpr_stream.errors import RejectedError
from bpr_stream.events.debezium import ID_COLUMNS
from bpr_stream.events.fields import to_text
from bpr_stream.events.paths import Path, follow, parse
from bpr_stream.events.values import to_id
from bpr_stream.settings import Settings

OWN_ID = "item"


def uses_catalogue(settings: Settings) -> bool:
    """Whether any setting or rule counts on a catalogue."""
    has_rules = any(rules.needs_catalogue for rules in settings.lists.rules.values())
    return has_rules or bool(settings.catalogue.model_dump(exclude_defaults=True))


class ItemExtractor:
    """A value that is not at its path is looked for under the field's own name, as `catalogue load` sends it."""

    def __init__(self, settings: Settings) -> None:
        catalogue = settings.catalogue
        self._is_id_named = settings.is_explicit("catalogue.item")
        is_row = catalogue.preset == "debezium"
        parent_paths = (catalogue.parent, *catalogue.field(catalogue.parent).path) if catalogue.parent else ()
        self._parent_columns = set(map(_in_row, parent_paths))
        self.id_paths = catalogue.item
        if is_row and not self._is_id_named:
            self.id_paths = tuple(column for column in ID_COLUMNS if column not in self._parent_columns)
        self._parent = catalogue.parent
        self._id = _Lookup(OWN_ID, self.id_paths, "catalogue.item", is_row)
        self._fields = {
            name: _Lookup(name, field.path, f"catalogue.fields.{name}.path", is_row)
            for name, field in catalogue.kept_fields.items()
        }
        self._own_names = {OWN_ID, *self._fields}
        self.id_columns = {OWN_ID, *self.id_paths, *self._id.first_names}
        self._id_fields = tuple({OWN_ID, *self.id_paths, *filter(None, [catalogue.parent])})

    def has_id(self, message: Mapping[str, Any]) -> bool:
        return self._id.find(message) is not None

    def id(self, message: Mapping[str, Any]) -> str:
        value = self._id.find(message)
        if value is None:
            where = " or ".join(self.id_paths)
            raise RejectedError("missing_item", f"The item has no id at {where}. Set catalogue.item.")
        return _to_id(value)

    def id_in_key(self, key: object) -> str:
        """`key` is the id, or a table's key columns: the one that `catalogue.item` names, or else the only one."""
        if isinstance(key, dict):
            columns = key
            key = next((key[name] for name in self._id.last_names if name in key), None)
            if key is None and len(columns) == 1 and not self._is_id_named and self._parent_columns.isdisjoint(columns):
                [key] = columns.values()
        if _is_empty(key):
            raise RejectedError(
                "missing_item",
                f"Neither the message nor its key has an id at {' or '.join(self.id_paths)}. "
                "Set catalogue.item, and key the topic by that id.",
            )
        return _to_id(key)

    def fields(self, message: Mapping[str, Any]) -> dict[str, Any]:
        """A new dict, whose values are not yet checked."""
        if self._fields:
            is_own = OWN_ID in message and self._own_names.issuperset(message)
            fields = {name: lookup.find(message, is_own) for name, lookup in self._fields.items()}
        else:
            fields = dict(message)
        for name in self._id_fields:  # an id is text, also where it looks like a number
            value = fields.get(name)
            if type(value) in (int, float, Decimal) and value == value and (not self._fields or name == self._parent):
                fields[name] = str(value) if type(value) is Decimal else to_text(value)
        return fields

    def fields_in_columns(self, columns: Sequence[str]) -> Sequence[str]:
        """The fields that are read from these columns of a row."""
        if not (self._fields and columns):
            return columns
        return [name for name, lookup in self._fields.items() if not lookup.first_names.isdisjoint(columns)]


class _Lookup:
    def __init__(self, name: str, texts: tuple[str, ...], setting: str, is_row: bool) -> None:
        """With `is_row`, messages are rows that were taken out of their change events, where paths may still start."""
        if is_row:
            texts += tuple(map(_in_row, texts))
        # A column's name may hold dots or brackets, so each text is also tried as one name.
        paths = [path for text in texts for path in (Path((), (text,)), parse(text, setting))]
        self._paths = list(dict.fromkeys([*paths, Path((), (name,))]))
        # In a message of the fields' own names, a path that starts with another name would find another field.
        self._own_first = sorted(self._paths, key=lambda path: (*path.scope, path.steps)[0][:1] != (name,))
        self.first_names = {str(name) for path in self._paths for name in (*path.scope, path.steps)[0][:1]}
        self.last_names = [path.steps[-1] for path in self._paths if path.steps]

    def find(self, message: Mapping[str, Any], is_own: bool = False) -> Any:
        """The first path's value that is not empty. A path through an array gives a list."""
        for scope, steps in self._own_first if is_own else self._paths:
            if not scope and len(steps) == 1:  # most paths, and several times faster
                value = message.get(steps[0])
                if value is not None and (type(value) is not str or value):
                    return value
                continue
            nodes = [message]
            for to_array in scope:
                nodes = [node for array in follow(nodes, to_array) if type(array) is list for node in array]
            values = [value for value in follow(nodes, steps) if not _is_empty(value)]
            if values:
                return [x for each in values for x in (each if type(each) is list else [each])] if scope else values[0]
        return None


def _in_row(path: str) -> str:
    return path.removeprefix("payload.").removeprefix("after.")


def _to_id(value: object) -> str:
    """A decimal has the text that it has in an event."""
    return to_id(str(value) if isinstance(value, Decimal) else value, "item")


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value)
