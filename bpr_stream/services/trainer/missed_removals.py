"""Finds the items whose tombstones Kafka dropped before the trainer had read them.

Such a tombstone leaves a hole in the offsets. The trainer then reads the topics from their start, and removes the items
that no record names. It does not apply the records that it had read before, so the lists stay as they are meanwhile.
"""

import logging
from collections.abc import Collection, Sequence

from bpr_stream.errors import RejectedError
from bpr_stream.events.item_mapper import ItemMapper, MappedItems
from bpr_stream.records import ItemUpdate, Record, TopicOffsets
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.text.counts import counted

log = logging.getLogger(__name__)


def has_holes(before: TopicOffsets, after: TopicOffsets, records: int) -> bool:
    """Whether a topic's offsets have moved further than these records explain. Transactions leave holes too."""
    return sum(after.offsets.values()) - sum(before.offsets.values()) > records


class MissedRemovals:
    """One reading of the topics from their start to their end."""

    def __init__(self, state: TrainerState, mapper: ItemMapper) -> None:
        self._state = state
        self._mapper = mapper
        self._topics = state.settings.catalogue_topics
        parts = state.manifest.catalogue.parts_read
        self._unseen = {part: set(state.model.catalogue.ids_with_part(part)) for part in sorted(parts)}

    def note(self, mapped: MappedItems) -> None:
        for item, _, part in mapped.updates:
            if part in self._unseen:
                self._unseen[part].discard(item)
        for record, _ in mapped.rejected:
            self._note_rejected(record)

    def removals(self, whole_topics: Collection[str]) -> list[ItemUpdate]:
        """Call it at the topics' end. A topic whose first records have expired says nothing of the items it lacks."""
        removals = []
        for part, unseen in self._unseen.items():
            ids = self._once_on_topic(sorted(unseen), part) if self._topics[part] in whole_topics else []
            if ids:
                gone = counted(len(ids), "item")
                log.warning("The trainer removes %s that the topic %s no longer has.", gone, self._topics[part])
            removals += [ItemUpdate(item, None, part) for item in ids]
        return removals

    def _once_on_topic(self, ids: Sequence[str], part: int) -> list[str]:
        is_outside = self._state.outside_items.has(self._state.model.item_ids.find(ids), part)
        return [item for item, flag in zip(ids, is_outside.tolist(), strict=True) if not flag]

    def _note_rejected(self, record: Record) -> None:
        """A record whose id cannot be read may be that of any item."""
        part = self._topics.index(record.topic)
        if part not in self._unseen:
            return
        try:
            self._unseen[part].discard(self._mapper.id_in_key(record))
        except RejectedError:
            del self._unseen[part]
            log.warning(
                "The trainer cannot tell which items the topic %s still has, as it cannot read the key at offset %d of "
                "partition %d. It removes none.",
                record.topic,
                record.offset,
                record.partition,
            )
