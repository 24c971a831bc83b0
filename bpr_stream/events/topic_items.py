"""Works out, for a command, what one of the catalogue's topics says of each item, as a trainer would read it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

import msgspec

from bpr_stream.events.fields import for_people
from bpr_stream.events.item_checker import types_in_settings
from bpr_stream.events.item_mapper import ItemMapper, declared_types
from bpr_stream.events.items import OWN_ID
from bpr_stream.model.catalogue import FieldSummary
from bpr_stream.records import FieldType, Record
from bpr_stream.settings import Settings

_BATCH_RECORDS = 2000


def message_of(item_id: str, fields: Mapping[str, Any], types: Mapping[str, FieldType]) -> bytes:
    """Checked fields, as `catalogue load` sends them."""
    return msgspec.json.encode({OWN_ID: item_id} | for_people(fields, types) | {OWN_ID: item_id})


class TopicItems:
    """Holds each item's latest message. Another producer's is first put as `catalogue load` would send it."""

    def __init__(self, settings: Settings, fields: Mapping[str, FieldSummary]) -> None:
        """`fields` are those that the trainer is known to have."""
        self.fields = dict(fields)
        self.messages: dict[str, bytes] = {}
        self.removed: set[str] = set()  # those that a tombstone has named
        self._fixed_types = types_in_settings(settings)
        self._mapper = ItemMapper(settings, self)

    def __len__(self) -> int:
        return len(self.messages)

    def __contains__(self, item_id: str) -> bool:
        return item_id in self.messages

    def part(self, item_id: str, part: int = 0) -> dict[str, Any]:
        """The item's fields, with its times in ISO 8601."""
        fields: dict[str, Any] = msgspec.json.decode(self.messages.get(item_id, b"{}"))
        return fields

    @property
    def types(self) -> dict[str, FieldType]:
        return {name: field.type for name, field in self.fields.items()}

    def read(self, records: Iterable[Record]) -> None:
        """Give it one topic's records, oldest first."""
        unread = iter(records)
        while batch := list(islice(unread, _BATCH_RECORDS)):
            foreign: list[Record] = []
            for _, alike in groupby(batch, attrgetter("headers")):
                run = list(alike)
                types = declared_types(run[0])
                if types and all(record.key and record.value for record in run):
                    self._map(foreign)
                    self._take_loaded(run, types)
                    foreign = []
                else:
                    foreign += run
            self._map(foreign)

    def _take_loaded(self, records: Sequence[Any], types: Mapping[str, FieldType]) -> None:
        """These were checked before they were sent."""
        self._note_types({name: self._fixed_types.get(name, kind) for name, kind in types.items()})
        self.messages.update((record.key.decode(errors="replace"), record.value) for record in records)

    def _map(self, records: Sequence[Record]) -> None:
        while records:
            mapped = self._mapper.map(records)
            names = set[str]().union(*(update.fields or () for update in mapped.updates))
            self._note_types({name: mapped.types[name] for name in names})
            for item, fields, _ in mapped.updates:
                if fields is None:
                    self.messages.pop(item, None)
                    self.removed.add(item)
                else:
                    self.messages[item] = message_of(item, fields, mapped.types)
            if mapped.truncated_part is not None:
                self.removed.update(self.messages)
                self.messages.clear()
            records = records[mapped.records :]

    def _note_types(self, types: Mapping[str, FieldType]) -> None:
        self.fields |= {name: FieldSummary(kind, 1) for name, kind in types.items()}
