"""Maps the records of the catalogue's topics to updates of items. Each is applied, ignored or rejected."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from bpr_stream.errors import RejectedError
from bpr_stream.events import debezium
from bpr_stream.events.decoding import decode
from bpr_stream.events.fields import ItemChecker, type_by_name
from bpr_stream.events.items import OWN_ID, ItemExtractor
from bpr_stream.events.mapper import open_registry
from bpr_stream.model.catalogue import Catalogue
from bpr_stream.records import FieldType, ItemUpdate, Record
from bpr_stream.settings import Settings

_STRUCT = re.compile(r"Struct\{(\w+)=([^,]*)\}")  # how Kafka Connect's StringConverter writes a key of one column

Earlier = dict[tuple[str, int], ItemUpdate]  # the batch's latest update of each part of an item


@dataclass(frozen=True, slots=True)
class MappedItems:
    """What a batch of the catalogue's records gave."""

    updates: list[ItemUpdate]
    types: Mapping[str, FieldType]  # of every field, old and new
    records: int = 0  # how many of the given records were mapped, counted from the first
    rejected: Sequence[tuple[Record, RejectedError]] = ()

    @property
    def outcomes(self) -> dict[str, int]:
        """How many of the records had each outcome."""
        if not self.records:
            return {}
        removed = sum(update.fields is None for update in self.updates)
        rejected = len(self.rejected)
        ignored = self.records - len(self.updates) - rejected
        return {"applied": len(self.updates) - removed, "removed": removed, "ignored": ignored, "rejected": rejected}


class ItemMapper:
    """Reads the catalogue's records under the `catalogue` settings."""

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        self._settings = settings
        self._catalogue = catalogue
        self._items = ItemExtractor(settings)
        self._parts = {topic: part for part, topic in enumerate(settings.catalogue_topics)}
        self._is_debezium = settings.catalogue.preset == "debezium"
        self._registry = open_registry(settings, keeps_decimals=True)

    def map(self, records: Sequence[Record], has_time: Callable[[], bool] = lambda: True) -> MappedItems:
        """Map as many records as there is time for, and at least one. Apply them before mapping the next.

        Raises RegistryError while a schema that it needs is unavailable.
        """
        checker = ItemChecker(self._settings, self._catalogue)
        earlier = Earlier()
        updates = []
        rejected = []
        count = 0
        for record in records:
            try:
                update = self._update(record, checker, earlier)
                if update:
                    updates.append(update)
            except RejectedError as error:
                rejected.append((record, error.with_traceback(None)))  # a traceback would keep the whole batch
            count += 1
            if not has_time():
                break
        return MappedItems(updates, checker.types, count, rejected)

    def id_in_key(self, record: Record) -> str:
        """Raises RejectedError."""
        return self._items.id_in_key(self._key(record))

    def _update(self, record: Record, checker: ItemChecker, earlier: Earlier) -> ItemUpdate | None:
        part = self._parts[record.topic]
        message = dict[str, Any]()
        is_deleted = True
        if record.value is not None:
            message = self._registry.decode(record) if self._registry else decode(record.value)
            is_deleted = False
            if self._is_debezium:
                change = debezium.row_change(message)
                if not change:
                    return None
                message, is_deleted = change
        item_id = self._id(record, message, earlier)
        fields = None if is_deleted else self._items.fields(message)
        if fields and self._is_debezium:
            fields = self._with_dates(fields, checker.types)
            unchanged = debezium.unchanged_fields(fields)
            if unchanged:
                last = earlier.get((item_id, part))
                before = (last.fields or {}) if last else self._catalogue.part(item_id, part)
                fields |= {name: before.get(name) for name in unchanged}
        update = checker.check(item_id, fields, part)
        earlier[item_id, part] = update
        return update

    def _id(self, record: Record, message: dict[str, Any], earlier: Earlier) -> str:
        """`catalogue load` has the id at `item` and as the key, where `catalogue.item` may name some other field."""
        own = message.get(OWN_ID)
        if type(own) is str and own.encode() == record.key:
            return self._items.id_in_key(own)
        if not record.key or self._items.has_id(message):
            return self._items.id(message)
        text = record.key.decode(errors="surrogateescape")  # a known id may look like JSON
        is_known = text in self._catalogue or (text, self._parts[record.topic]) in earlier
        return text if is_known else self.id_in_key(record)

    def _key(self, record: Record) -> object:
        """The key's one value, or its columns."""
        key = self._registry.decode_key(record) if self._registry else None
        if key is None:
            key = self._plain_key(record.key or b"")
        return debezium.key_columns(key) if isinstance(key, dict) else key

    def _plain_key(self, key: bytes) -> object:
        if key[:1] == b"{" or (key[:1] == b'"' and self._is_debezium):
            with suppress(ValueError, RecursionError):
                return msgspec.json.decode(key)
        try:
            text = key.decode()
        except UnicodeDecodeError:
            text = "\0"
        if text[:1] == "\0":
            raise RejectedError("bad_item", f"The key {key!r:.60} is neither text nor JSON. Is registry.url set?")
        found = self._is_debezium and _STRUCT.fullmatch(text)
        return {found[1]: found[2]} if found else text

    @staticmethod
    def _with_dates(fields: Mapping[str, Any], types: Mapping[str, FieldType]) -> dict[str, Any]:
        numbers = [name for name, value in fields.items() if type(value) is int]
        times = [name for name in numbers if (types.get(name) or type_by_name(name)) == "time"]
        return {**fields, **{name: debezium.as_time(fields[name]) for name in times}}
