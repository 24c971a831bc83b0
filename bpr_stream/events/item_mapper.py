"""Maps the records of the catalogue's topics to updates of items. Each is applied, ignored or rejected."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

import msgspec

from bpr_stream.errors import RejectedError
from bpr_stream.events import debezium
from bpr_stream.events.decoding import decode, decode_all
from bpr_stream.events.fields import for_people
from bpr_stream.events.item_checker import ItemChecker, KnownItems, types_in_settings
from bpr_stream.events.items import OWN_ID, ItemExtractor
from bpr_stream.events.mapper import open_registry
from bpr_stream.events.table_rows import TableRows
from bpr_stream.events.values import Failures, checked_ids, to_id
from bpr_stream.records import FieldType, ItemUpdate, Record
from bpr_stream.settings import Settings

TYPES_HEADER = "bpr-types"  # on each message of `catalogue load`: a JSON object of the fields' types

_STRUCT = re.compile(r"Struct\{(\w+)=([^,]*)\}")  # how Kafka Connect's StringConverter writes a key of one column

Earlier = dict[tuple[str, int], ItemUpdate]  # the batch's latest update of each part of an item
Faults = Sequence[tuple[Record, RejectedError]]


@dataclass(frozen=True, slots=True)
class MappedItems:
    """What a batch of the catalogue's records gave."""

    updates: list[ItemUpdate]
    types: Mapping[str, FieldType]  # of every field that an update has
    records: int = 0  # how many of the given records were mapped, counted from the first
    rejected: Faults = ()
    bad_fields: Faults = ()  # of records whose other fields are among the updates
    truncated_part: int | None = None  # the last record takes this part from every item, after the updates

    @property
    def outcomes(self) -> dict[str, int]:
        """How many of the records had each outcome."""
        if not self.records:
            return {}
        tombstones = sum(update.fields is None for update in self.updates)
        applied = len(self.updates) - tombstones
        removed = tombstones + (self.truncated_part is not None)
        rejected = len(self.rejected)
        ignored = self.records - applied - removed - rejected
        return {"applied": applied, "removed": removed, "ignored": ignored, "rejected": rejected}


@dataclass(slots=True)
class _Found:
    """What the first records of a batch gave, before their fields are checked."""

    updates: list[ItemUpdate]
    sources: list[Record]  # of each update
    records: int = 0
    rejected: list[tuple[Record, RejectedError]] = field(default_factory=list)
    truncated_part: int | None = None


class _TruncatedError(Exception):
    """The record empties its table."""


class ItemMapper:
    """Reads the catalogue's records under the `catalogue` settings."""

    def __init__(
        self, settings: Settings, catalogue: KnownItems, suits_rules: Callable[[str, FieldType], bool] = lambda *_: True
    ) -> None:
        """A header never changes a field's type from one that `suits_rules` to one that does not."""
        self._settings = settings
        self._catalogue = catalogue
        self._suits_rules = suits_rules
        self._fixed_types = types_in_settings(settings)
        self._items = ItemExtractor(settings)
        self._parts = {topic: part for part, topic in enumerate(settings.catalogue_topics)}
        self._table = TableRows(settings, self._items) if settings.catalogue.preset == "debezium" else None
        self._registry = open_registry(settings, keeps_decimals=True)

    def map(self, records: Sequence[Record], has_time: Callable[[], bool] = lambda: True) -> MappedItems:
        """Map as many records as there is time for, and at least one. Apply them before mapping the next.

        A batch also ends at a truncation, and before a change of types. Raises RegistryError while a schema that it
        needs is unavailable.
        """
        checker = ItemChecker(self._settings, self._catalogue)
        found = self._find_own(records, checker) or self._find_each(records, checker, has_time)
        checked = checker.check_all(found.updates)
        rejected = [*found.rejected, *((found.sources[place], error) for place, error in checked.rejected.items())]
        bad_fields = [(found.sources[place], error) for place, error in checked.bad_fields.items()]
        return MappedItems(checked.updates, checker.types, found.records, rejected, bad_fields, found.truncated_part)

    def _find_own(self, records: Sequence[Record], checker: ItemChecker) -> _Found | None:
        """Reads a whole batch of one load's messages at once. None for any other batch."""
        declared = declared_types(records[0]) if records else {}
        if not declared or any(
            each.headers != records[0].headers or each.topic != records[0].topic for each in records
        ):
            return None
        failures: Failures = {}
        messages = decode_all([record.value for record in records], failures)
        if None in messages:
            return None
        ids = checked_ids([message.get(OWN_ID) for message in messages], "item", failures, "")
        if failures or list(map(str.encode, ids)) != [record.key for record in records]:
            return None
        checker.types |= self._type_changes(declared, checker.types)
        fields = map(self._items.fields, messages) if self._settings.catalogue.fields else messages
        updates = list(map(ItemUpdate, ids, fields, repeat(self._parts[records[0].topic])))
        return _Found(updates, list(records), len(records))

    def _find_each(self, records: Sequence[Record], checker: ItemChecker, has_time: Callable[[], bool]) -> _Found:
        found = _Found([], [])
        earlier = Earlier()
        headers = None
        declared: Mapping[str, FieldType] = {}
        for record in records:
            if record.headers != headers:
                headers = record.headers
                declared = declared_types(record)
                changes = self._type_changes(declared, checker.types)
                if changes and found.records:
                    break
                checker.types |= changes
            found.records += 1
            try:
                update = self._update(record, bool(declared), checker.types, earlier)
                if update:
                    earlier[update.id, update.part] = update
                    found.updates.append(update)
                    found.sources.append(record)
            except RejectedError as error:
                found.rejected.append((record, error.with_traceback(None)))  # a traceback would keep the whole batch
            except _TruncatedError:
                found.truncated_part = self._parts[record.topic]
                break
            if not has_time():
                break
        return found

    def id_in_key(self, record: Record) -> str:
        """Raises RejectedError."""
        return self._items.id_in_key(self._key(record))

    def _type_changes(self, declared: Mapping[str, FieldType], types: Mapping[str, FieldType]) -> dict[str, FieldType]:
        suits = self._suits_rules
        return {
            name: kind
            for name, kind in declared.items()
            if types.get(name) != kind
            and name not in self._fixed_types
            and (name not in types or suits(name, kind) or not suits(name, types[name]))
        }

    def _update(
        self, record: Record, is_loaded: bool, types: Mapping[str, FieldType], earlier: Earlier
    ) -> ItemUpdate | None:
        """Its fields are not yet checked. `is_loaded` says that the record is from `catalogue load`."""
        part = self._parts[record.topic]
        if record.value is None:
            return ItemUpdate(self._id(record, {}, earlier), None, part)
        message = self._registry.decode(record) if self._registry else decode(record.value)
        if is_loaded or not self._table:
            return ItemUpdate(self._id(record, message, earlier), self._items.fields(message), part)
        change = debezium.row_change(message)
        if change.action == "truncate":
            raise _TruncatedError
        if change.action == "none":
            return None
        item_id = self._id(record, change.row, earlier)
        if change.action == "delete":
            return ItemUpdate(item_id, None, part)
        if not change.has_schema:
            self._table.check_id(item_id)
        before = partial(self._fields_before, item_id, part, types, earlier)
        return ItemUpdate(item_id, self._table.fields(change, types, before), part)

    def _fields_before(
        self, item_id: str, part: int, types: Mapping[str, FieldType], earlier: Earlier
    ) -> Mapping[str, Any]:
        last = earlier.get((item_id, part))
        return (last.fields or {}) if last else for_people(self._catalogue.part(item_id, part), types)

    def _id(self, record: Record, message: dict[str, Any], earlier: Earlier) -> str:
        """`catalogue load` has the id at `item` and as the key, where `catalogue.item` may name some other field."""
        own = message.get(OWN_ID)
        if type(own) is str and own.encode() == record.key:
            return to_id(own, "item")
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
        if key[:1] == b"{" or (key[:1] == b'"' and self._table):
            with suppress(ValueError, RecursionError):
                return msgspec.json.decode(key)
        try:
            text = key.decode()
        except UnicodeDecodeError:
            text = "\0"
        if text[:1] == "\0":
            raise RejectedError("bad_item", f"The key {key!r:.60} is neither text nor JSON. Is registry.url set?")
        found = self._table and _STRUCT.fullmatch(text)
        return {found[1]: found[2]} if found else text


def declared_types(record: Record) -> Mapping[str, FieldType]:
    """The types in a record's header. They are empty if it has none, or none that can be read."""
    return _types_in(dict(record.headers).get(TYPES_HEADER)) if record.headers else {}


@lru_cache(16)
def _types_in(header: bytes | None) -> Mapping[str, FieldType]:
    try:
        return msgspec.json.decode(header or b"", type=dict[str, FieldType])
    except ValueError:
        return {}
