"""Checks the catalogue's topics and what the model holds of them. Of an item, only its id and field names are shown."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from bpr_stream.commands.doctor.findings import Finding, Status, worst_of
from bpr_stream.commands.doctor.kafka_checks import compaction, describe_topic, leaderless
from bpr_stream.commands.doctor.mapping_checks import QUOTE_NOTHING
from bpr_stream.errors import BprError, RejectedError, ServerError
from bpr_stream.events.item_mapper import Faults, ItemMapper, MappedItems
from bpr_stream.events.items import uses_catalogue
from bpr_stream.events.matching_field import matching_field
from bpr_stream.kafka.client import KafkaAdmin
from bpr_stream.kafka.sample import latest_records
from bpr_stream.model.catalogue import Catalogue, FieldSummary
from bpr_stream.model.entries import fields_in
from bpr_stream.model.ids import Ids
from bpr_stream.records import Events, Record
from bpr_stream.settings import Settings
from bpr_stream.text.counts import counted

CHECK = "catalogue"
_EXAMPLES = 3
_LOW_SHARE = 0.8


class CatalogueChecks:
    """The check `catalogue`, which tries the mapping on the topics' latest messages."""

    def __init__(self, settings: Settings, stored: Catalogue | None) -> None:
        self._settings = settings
        self._is_in_use = uses_catalogue(settings)
        self._stored = Catalogue(Ids()) if stored is None else stored
        self.sampled_fields: dict[str, FieldSummary] = {}  # of the topics' latest messages, once `run` is through
        self._sampled_items: dict[str, dict[str, Any]] = {}

    def run(self, admin: KafkaAdmin | None, events: Events | None) -> Finding | None:
        """None where there is no catalogue and nothing needs one. `admin` is None if Kafka cannot be reached."""
        findings = [each for topic in self._settings.catalogue_topics if admin for each in self._topic(admin, topic)]
        if not (findings or self._is_in_use or len(self._stored)):
            return None
        if not admin:
            return Finding(CHECK, "skipped", "It needs Kafka.")
        return worst_of([self._holdings(events), *findings, *self._parent(events)])

    def _topic(self, admin: KafkaAdmin, topic: str) -> list[Finding]:
        try:
            state = describe_topic(admin, topic)
            if state is None:
                return self._absent(topic)
            outcome = leaderless(topic, state)
            if outcome:
                raise ServerError(outcome[1])
            records = latest_records(self._settings, topic, state.ranges)[::-1]
            return [*self._sample(topic, records), Finding(CHECK, *compaction(admin, topic, "items"))]
        except BprError as error:  # those who use no catalogue need no right to its topic
            return [Finding(CHECK, "failed", str(error))] if self._is_in_use else []

    def _absent(self, topic: str) -> list[Finding]:
        if self._settings.catalogue.topic:
            return [Finding(CHECK, "failed", f"The topic {topic} does not exist. Create it, or check catalogue.topic.")]
        if self._is_in_use and not len(self._stored):
            way_out = "Run `bpr-stream catalogue load`, or set catalogue.topic."
            return [Finding(CHECK, "failed", f"The topic {topic} does not exist. {way_out}")]
        return []

    def _sample(self, topic: str, records: Sequence[Record]) -> Iterator[Finding]:
        if not records:
            yield Finding(CHECK, "warning", f"The topic {topic} has no message to try. Load the catalogue.")
            return
        mapper = ItemMapper(self._settings, self._stored)
        mapped = _map_all(mapper, records)
        self._sampled_items |= {update.id: update.fields for update in mapped.updates if update.fields}
        names = Counter(name for update in mapped.updates for name in update.fields or ())
        self.sampled_fields |= {name: FieldSummary(mapped.types[name], count) for name, count in names.items()}
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in mapped.outcomes.items())
        text = f"Of the latest {counted(len(records), 'message')} of {topic}: {counts}."
        if mapped.rejected:
            status: Status = "warning" if len(mapped.updates) > len(mapped.rejected) else "failed"
            text += " Set catalogue.preset, catalogue.item or catalogue.fields; or mend the producer."
            yield Finding(CHECK, status, text, tuple(_examples(mapped.rejected)))
        else:
            yield Finding(CHECK, "ok", text)
        if mapped.bad_fields:
            text = (
                f"A field does not fit in {len(mapped.bad_fields):,} of them, and their items have no value for it. "
                "Mend the producer, or set catalogue.fields."
            )
            yield Finding(CHECK, "warning", text, tuple(_examples(mapped.bad_fields)))
        stray = next((record for record in records if _has_another_key(mapper, record)), None)
        if stray:
            text = (
                f"Messages of {topic} are not keyed by their item's id, as at offset {stray.offset} of partition "
                f"{stray.partition}, so tombstones and compaction miss their items. Key the topic by that id."
            )
            yield Finding(CHECK, "warning", text)

    def _parent(self, events: Events | None) -> Iterator[Finding]:
        """Until a checkpoint holds a catalogue, the topics' latest messages stand in for it."""
        parent = self._settings.catalogue.parent
        fields = self._stored.fields | self.sampled_fields
        if parent and fields and not (parent in fields and fields[parent].parts):
            text = f"No item has the field {parent!r}, which is catalogue.parent, so none is a variant. Check its name."
            yield Finding(CHECK, "warning", text)
        if not events:
            return
        lacking = Counter(item for item in events.items if item not in self._stored and item not in self._sampled_items)
        if lacking.total() <= (1 - _LOW_SHARE) * len(events):
            return
        stored = (fields_in(self._stored.entry(row)) for row in np.flatnonzero(self._stored.flags).tolist())
        name, count = matching_field(lacking, chain(stored, self._sampled_items.values())) or (parent, 0)
        if name != parent:
            text = (
                f"The items of {count:,} of the latest {len(events):,} events are no item's id, but are values of the "
                f"field {name!r}. If it names each variant's product, set catalogue.parent to it. If it is the item's "
                "own id, set catalogue.item."
            )
            yield Finding(CHECK, "warning", text)

    def _holdings(self, events: Events | None) -> Finding:
        stored = self._stored
        is_complete = self._settings.catalogue.complete
        if not len(stored):
            text = "No checkpoint holds any of the catalogue yet."
            if is_complete:
                return Finding(CHECK, "warning", f"{text} Under catalogue.complete, nothing is listed until one does.")
            return Finding(CHECK, "ok", text)
        fields = ", ".join(f"{name} ({field.type})" for name, field in stored.fields.items())
        found = Finding(CHECK, "ok", f"The model's catalogue has {len(stored):,} items.", (f"fields: {fields}",))
        if not events:
            return found
        lacking = Counter(item for item in events.items if item not in stored)
        share = 1 - lacking.total() / len(events)
        text = f"{found.text} It has the item of {share:.0%} of the latest {len(events):,} events."
        examples = (*found.examples, *(f"it lacks {item!r}" for item, _ in lacking.most_common(_EXAMPLES)))
        if is_complete and share < _LOW_SHARE:
            text += " Under catalogue.complete the others are never listed. Check that both have the same kind of id."
            found = replace(found, status="warning")
        return replace(found, text=text, examples=examples)


def _has_another_key(mapper: ItemMapper, record: Record) -> bool:
    updates = mapper.map([record]).updates
    with suppress(RejectedError):
        return bool(updates) and updates[0].id.encode() != record.key and updates[0].id != mapper.id_in_key(record)
    return True


def _map_all(mapper: ItemMapper, records: Sequence[Record]) -> MappedItems:
    """A mapper stops at a truncation, and before a change of types. A truncation counts as ignored here."""
    total = MappedItems([], {})
    while total.records < len(records):
        some = mapper.map(records[total.records :])
        total = MappedItems(
            total.updates + some.updates,
            {**total.types, **some.types},
            total.records + some.records,
            [*total.rejected, *some.rejected],
            [*total.bad_fields, *some.bad_fields],
        )
    return total


def _examples(faults: Faults) -> Iterator[str]:
    for reason, count in Counter(error.reason for _, error in faults).most_common():
        record, error = next(pair for pair in faults if pair[1].reason == reason)
        yield f"{count:,} {reason}, as at offset {record.offset} of partition {record.partition}"
        yield f"  {error}" if reason.startswith(QUOTE_NOTHING) else "  `bpr-stream dead-letters` has the details."
