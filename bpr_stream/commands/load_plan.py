"""Decides what `catalogue load` sends, and refuses a load that a trainer would reject or that looks like a mistake."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import msgspec

from bpr_stream.errors import InputError
from bpr_stream.events.fields import MAX_FIELDS, MAX_ITEM_BYTES, MISFIT, converted, for_people, type_by_name
from bpr_stream.events.item_checker import types_in_settings
from bpr_stream.events.items import OWN_ID, ItemExtractor
from bpr_stream.events.topic_items import TopicItems, message_of
from bpr_stream.lists.field_types import objection_to
from bpr_stream.model.catalogue import Catalogue
from bpr_stream.records import FieldType
from bpr_stream.settings import Settings
from bpr_stream.text.counts import counted

if TYPE_CHECKING:
    from bpr_stream.files.catalogue_file import CatalogueFile

_NAMED_FIELDS = 5

_decode = msgspec.json.Decoder(dict[str, Any]).decode

Values = Iterable[tuple[str, Any]]  # ids, each with its value of one field


class LoadPlan:
    """The messages that make one topic say what a file does. Making it raises InputError if they cannot take effect."""

    def __init__(
        self,
        settings: Settings,
        file: "CatalogueFile",
        topic: TopicItems,
        stored: Catalogue,
        part: int,
        *,
        replace: bool,
        merge: bool,
    ) -> None:
        """`stored` is the model's catalogue, or an empty one. `part` is the topic's place among the catalogue's."""
        self._settings = settings
        self._file = file
        self._topic = topic
        self._stored = stored
        self._other_parts = [other for other in range(len(settings.catalogue_topics)) if other != part]
        self._stored_types = {name: field.type for name, field in stored.fields.items()}
        self._held = topic.messages | self._only_in_model(part)
        self._new = dict(chain.from_iterable(file.messages()))
        if merge:
            self._merge()
        absent = [item for item in self._held if item not in self._new] if replace else []
        self.removed = [] if file.nameless_rows else absent
        self.withheld = len(absent) - len(self.removed)  # as a row whose id cannot be read may be any of them
        self.types = (topic.types if merge else {}) | {name: self._type_for(name) for name in file.types}
        self.types.setdefault(OWN_ID, "tags")
        self.retyped = {name: kind for name, kind in self.types.items() if self._is_retyped(name, kind)}
        self.lost_fields = Counter[str]()  # how many of the items that stay lose each
        self.changed = [item for item in self._new if item in self._held and self._differs(item)]
        self.added = [item for item in self._new if item not in self._held]
        self.unchanged = len(self._new) - len(self.added) - len(self.changed)
        self._check_field_limit()
        self._check_item_limit()

    def __len__(self) -> int:
        return len(self.removed) + len(self.changed) + len(self.added)

    def messages(self) -> Iterator[tuple[str, bytes | None]]:
        """The tombstones come first, as they make room for the new items."""
        sent = [*self.changed, *self.added]
        return chain(((item, None) for item in self.removed), zip(sent, map(self._new.get, sent), strict=True))

    def risks(self) -> list[str]:
        """What makes this load look like that of a wrong, damaged or incomplete file."""
        risks = []
        set_types = types_in_settings(self._settings)
        for name, example in self._file.misfits.items():
            if set_types.get(name) == "number":
                risks.append(f"catalogue.fields.{name}.type is number, but not every cell is one: {example}")
        if 2 * len(self.removed) > len(self._held):
            risks.append(f"It would remove {len(self.removed):,} of {counted(len(self._held), 'item')}.")
        holders = Counter(chain.from_iterable(map(_decode, self._held.values() if self.lost_fields else ())))
        mostly_lost = [(name, count) for name, count in self.lost_fields.most_common() if 2 * count > holders[name]]
        for name, count in mostly_lost[:_NAMED_FIELDS]:
            risks.append(f"It would take the field {name!r} from {count:,} of the {holders[name]:,} that have it.")
        if mostly_lost:
            risks.append("To change only the file's columns, add --merge.")
        return risks

    def _only_in_model(self, part: int) -> dict[str, bytes]:
        """The items that the topic has never named, such as a backfill's."""
        ids = self._stored.ids_with_part(part)
        unnamed = [item for item in ids if item not in self._topic.messages and item not in self._topic.removed]
        return {item: message_of(item, self._stored.part(item, part), self._stored_types) for item in unnamed}

    def _merge(self) -> None:
        columns = set(self._file.columns)
        for item in self._new.keys() & self._held.keys():
            kept = {name: value for name, value in _decode(self._held[item]).items() if name not in columns}
            fields = kept | _decode(self._new[item])
            if len(msgspec.msgpack.encode(fields)) > MAX_ITEM_BYTES:
                raise InputError(
                    f"With the file's columns, the fields of the item {item!r} would pass the limit of "
                    f"{MAX_ITEM_BYTES:,} bytes. Nothing was sent. Shorten them, or name those that you need in "
                    "catalogue.fields."
                )
            self._new[item] = msgspec.json.encode(fields)

    def _differs(self, item: str) -> bool:
        """Whether an item that is already held must be sent. It also counts the fields that the item loses."""
        is_on_topic = item in self._topic.messages
        if is_on_topic and not self.retyped and self._held[item] == self._new[item]:
            return False
        old = _decode(self._held[item])
        new = _decode(self._new[item])
        lost = old.keys() - new.keys()
        if lost:
            self.lost_fields.update(lost - self._id_columns)
        return old != new or not is_on_topic or not self.retyped.keys().isdisjoint(new)

    @cached_property
    def _id_columns(self) -> set[str]:
        """Another producer's messages have the id in a field that a file's lack."""
        return ItemExtractor(self._settings).id_columns - set(self._file.columns)

    def _is_retyped(self, name: str, kind: FieldType) -> bool:
        """A trainer with the old type may have left out values that the topic has, so those are sent again."""
        return self._topic.types.get(name, kind) != kind or self._stored_types.get(name, kind) != kind

    def _type_for(self, name: str) -> FieldType:
        """The present type if it will do, then the file's, then tags. It must suit every value and every rule."""
        own = self._file.types[name]
        if name in types_in_settings(self._settings):
            return own
        present = self._topic.types.get(name, own)
        order: list[FieldType] = [own, present] if own == type_by_name(name) else [present, own, "tags"]
        misfit = None
        objection = None
        for kind in dict.fromkeys(order):
            found = _misfit(kind, _values(self._new.items(), name)) if kind != own else None
            if not found and kind != present:
                found = _misfit(kind, self._staying_values(name))
            if not (found or objection_to(self._settings, name, kind)):
                return kind
            misfit = misfit or found
            objection = objection or (None if found else objection_to(self._settings, name, kind))
        if not misfit and own == "tags":
            misfit = _misfit("number", _values(self._new.items(), name))
        cause = f"The item {misfit[0]!r} has {misfit[1]!r:.60} for {name!r}. " if misfit else ""
        way_out = objection or f"No type suits all of its values. Set catalogue.fields.{name}.type."
        raise InputError(f"{self._file.path} cannot take effect, so nothing was sent. {cause}{way_out}")

    def _staying_values(self, name: str) -> Values:
        """Those that the load does not replace, on this topic and on the others."""
        gone = self._new.keys() | set(self.removed)
        yield from _values(((item, message) for item, message in self._held.items() if item not in gone), name)
        for part in self._other_parts:
            for item in self._stored.ids_with_part(part):
                yield item, for_people(self._stored.part(item, part), self._stored_types).get(name)

    def _check_field_limit(self) -> None:
        """A trainer still has the old fields when the first new message comes."""
        names = {name for name, field in self._stored.fields.items() if field.parts} | set(self._file.types)
        if len(names | self.types.keys() | self._topic.fields.keys()) > MAX_FIELDS:
            names.update(*map(_decode, self._held.values()))
        if len(names) > MAX_FIELDS:
            raise InputError(
                f"With those of {self._file.path}, the catalogue would have {len(names):,} fields; the limit is "
                f"{MAX_FIELDS}. Nothing was sent. Name those that you need in catalogue.fields."
            )

    def _check_item_limit(self) -> None:
        most = self._settings.limits.max_items
        if not self.added or len(self._stored) + len(self._held) + len(self.added) <= most:
            return
        ids = (self._held.keys() | self._new.keys()).difference(self.removed)
        ids.update(*map(self._stored.ids_with_part, self._other_parts))
        if len(ids) > most:
            raise InputError(
                f"With those of {self._file.path}, the catalogue would have {len(ids):,} items, but limits.max_items "
                f"is {most:,}. Nothing was sent. Raise it, or add --replace to remove the items that the file lacks."
            )


def _values(messages: Iterable[tuple[str, bytes]], name: str) -> Values:
    return ((item, _decode(message).get(name)) for item, message in messages)


def _misfit(kind: FieldType, values: Values) -> tuple[str, Any] | None:
    """The first item whose value a field of this type cannot hold, and that value."""
    return next(((item, value) for item, value in values if converted(kind, value) is MISFIT), None)
