"""Finds an item's id and fields in a decoded message or a Python dict, by the `catalogue` settings."""

from collections.abc import Mapping
from typing import Any

from bpr_stream.errors import RejectedError
from bpr_stream.events.fields import to_text
from bpr_stream.events.paths import Path, follow, parse
from bpr_stream.events.values import to_id
from bpr_stream.settings import Settings

OWN_ID = "item"


class ItemExtractor:
    """A value that is not at its path is looked for under the field's own name, as `catalogue load` sends it."""

    def __init__(self, settings: Settings) -> None:
        self._id_paths = settings.catalogue.item
        self._id = _Lookup(OWN_ID, self._id_paths, "catalogue.item")
        self._fields = {
            name: _Lookup(name, field.path, f"catalogue.fields.{name}.path")
            for name, field in settings.catalogue.fields.items()
        }

    def id(self, message: Mapping[str, Any]) -> str:
        if (value := self._id.find(message)) is None:
            where = " or ".join(self._id_paths)
            raise RejectedError("missing_item", f"The item has no id at {where}. Set catalogue.item.")
        return to_id(value, "item")

    def fields(self, message: Mapping[str, Any]) -> Mapping[str, Any]:
        """They are not yet checked."""
        if self._fields:
            return {name: lookup.find(message) for name, lookup in self._fields.items()}
        # An id is text, also where it looks like a number.
        ids = {name: message[name] for name in (OWN_ID, *self._id_paths) if type(message.get(name)) in (int, float)}
        return {**message, **{name: to_text(value) for name, value in ids.items()}} if ids else message


class _Lookup:
    def __init__(self, name: str, texts: tuple[str, ...], setting: str) -> None:
        # A column's name may hold dots or brackets, so each text is also tried as one name.
        paths = [path for text in texts for path in (Path((), (text,)), parse(text, setting))]
        self._paths = list(dict.fromkeys([*paths, Path((), (name,))]))

    def find(self, message: Mapping[str, Any]) -> Any:
        """The first path's value that is not empty. A path through an array gives a list."""
        for path in self._paths:
            nodes = [message]
            for steps in path.scope:
                nodes = [node for array in follow(nodes, steps) if type(array) is list for node in array]
            values = [value for value in follow(nodes, path.steps) if not _is_empty(value)]
            if values:
                return (
                    [x for each in values for x in (each if type(each) is list else [each])]
                    if path.scope
                    else values[0]
                )
        return None


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value)
