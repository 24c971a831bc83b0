"""Reads the catalogue's topics and keeps their offsets. Events wait for it only at the start, and only for variants."""

import logging
import math
from collections import Counter
from collections.abc import Mapping
from functools import cache
from itertools import groupby, takewhile
from operator import attrgetter

from bpr_stream.errors import RegistryError
from bpr_stream.events.item_mapper import ItemMapper, MappedItems
from bpr_stream.events.items import uses_catalogue
from bpr_stream.kafka.consumer import TopicReader, places_before
from bpr_stream.kafka.gaps import is_recreated
from bpr_stream.lists.field_types import objection_to
from bpr_stream.records import ItemUpdate, Record, TopicOffsets
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.service import Clock, Timer
from bpr_stream.services.trainer.missed_removals import MissedRemovals, has_holes
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.store.manifest import CatalogueMapping

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.04  # between polls that find nothing
_RETRY_SECONDS = 5.0  # a registry that does not answer holds up events at each try
_MAPPING_SECONDS = 0.05
_BEHIND_SECONDS = 600.0  # a running trainer that has been behind for this long may have missed tombstones
_REMOVALS = 4096  # in one turn

_NOTHING = MappedItems([], {})

Places = Mapping[str, TopicOffsets]


class CatalogueInput:
    """It keeps `manifest.catalogue` up to date, so the caller must apply what it takes before the next checkpoint."""

    def __init__(self, reader: TopicReader, state: TrainerState, metrics: TrainerMetrics, clock: Clock) -> None:
        settings = state.settings
        self._reader = reader
        self._state = state
        self._metrics = metrics
        self._clock = clock
        self._catalogue = state.model.catalogue
        self._stored = state.manifest.catalogue
        suits_rules = cache(lambda name, kind: not objection_to(settings, name, kind))
        self._mapper = ItemMapper(settings, self._catalogue, suits_rules)
        self._is_in_use = uses_catalogue(settings)
        self._named_topics = settings.catalogue.topic
        trained_with = state.manifest.trained_with
        if trained_with and trained_with.catalogue:
            self._follow_mapping(trained_with.catalogue, CatalogueMapping.of(settings))
        if not self._stored.has_outside_marks:  # only a reading can tell which of its items are a backfill's
            state.outside_items.mark(self._catalogue.flags, 0)
            self._stored.has_outside_marks = True
            self._stored.is_rereading |= bool(self._stored.parts_read)
        reader.seek({} if self._stored.is_rereading else self._stored.topics)
        self._held: list[Record] = []  # polled, but not yet taken
        self._removals: list[ItemUpdate] = []  # they all go before the next record is taken
        self._missed: MissedRemovals | None = None
        self._next_poll = Timer(clock, _IDLE_SECONDS)
        self._retry = Timer(clock, _RETRY_SECONDS)
        self._behind = Timer(clock, _BEHIND_SECONDS)
        if self._stored.parts_read:
            self._behind.expire()  # a checkpoint may be of any age
        self._obstacle: str | None = None
        self._missing: set[str] = set()
        self._first_ends: dict[str, dict[int, int]] | None = None
        self.is_awaited = bool(settings.catalogue.parent)  # whether events wait, so as to count for their products
        self.is_busy = False  # whether the last turn had work, so that the next may well have
        self.is_behind = False  # whether Kafka has records that have not arrived yet

    @property
    def problem(self) -> str | None:
        return self._obstacle

    @property
    def outage(self) -> str | None:
        return self._reader.outage if self._is_in_use else None

    def take(self) -> MappedItems | None:
        """None if nothing has changed. The offsets can move with no updates: past a gap, or onto a new topic."""
        if self._removals or self._stored.stale_parts:
            self.is_busy = True
            return self._take_removals()
        is_due = self.is_busy or self.is_behind or self.is_awaited or self._next_poll.is_due
        if not (self._retry.is_due if self._obstacle else is_due):
            return None
        self._next_poll.restart()
        before = dict(self._stored.topics), self._stored.is_rereading
        mapped = self._take_records()
        lag = self._reader.lag()
        self.is_behind = bool(lag) and not self._obstacle
        self._report(lag)
        is_at_end = lag == 0 and not self._held and not self._stored.stale_parts
        if is_at_end:
            self._behind.restart()
            self._end_rereading()
        if self.is_awaited:
            self.is_awaited = not (is_at_end or self._has_reached_first_ends())
        return mapped if mapped.records or before != (self._stored.topics, self._stored.is_rereading) else None

    def _take_records(self) -> MappedItems:
        stored = self._stored
        if stored.is_rereading and not self._missed:
            self._missed = MissedRemovals(self._state, self._mapper)
        records = self._held or self._reader.poll(_IDLE_SECONDS if self.is_awaited and not self.is_busy else 0.0)
        self._note_new_topics(self._reader.places())
        is_repeat = bool(records) and self._is_repeat(records[0])
        run = list(takewhile(lambda each: self._is_repeat(each) == is_repeat, records)) if self._missed else records
        mapped = self._map(run)
        self._held = records[mapped.records :]
        self.is_busy = mapped.records > 0
        if self._missed:
            self._missed.note(mapped)
        self._unmark(mapped.updates)
        places = {topic: at for topic, at in places_before(self._held, self._reader.places()).items() if at.topic_id}
        must_reread = not stored.is_rereading and self._may_have_missed(places, records[: mapped.records])
        stored.topics |= self._furthest(places) if stored.is_rereading else places
        if must_reread:
            log.info("The catalogue's topics may have lost tombstones, so the trainer checks which items they have.")
            stored.is_rereading = True
            self._held = []
            self._reader.seek({})
        if is_repeat:
            return _NOTHING
        stored.parts_read |= {update.part for update in mapped.updates}
        if mapped.truncated_part is not None:
            log.warning("The table of %s was truncated, so its items leave.", records[mapped.records - 1].topic)
            stored.stale_parts.append(mapped.truncated_part)
        return mapped

    def _is_repeat(self, record: Record) -> bool:
        """Whether the record was applied before this reading of the topics began."""
        place = self._stored.topics.get(record.topic) if self._missed else None
        return place is not None and record.offset < place.offsets.get(record.partition, 0)

    def _furthest(self, places: Places) -> Places:
        for topic, place in places.items():
            applied = self._stored.topics.get(topic, place).offsets
            place.offsets |= {number: max(offset, place.offsets.get(number, 0)) for number, offset in applied.items()}
        return places

    def _may_have_missed(self, places: Places, records: list[Record]) -> bool:
        if not self._behind.is_due:
            return False
        counts = Counter(record.topic for record in records)
        known = self._stored.topics
        holed = [name for name in places if name in known and has_holes(known[name], places[name], counts[name])]
        return bool(holed) and not self._reader.whole_topics().isdisjoint(holed)

    def _end_rereading(self) -> None:
        if self._missed:
            self._removals = self._missed.removals(self._reader.whole_topics())
            self._missed = None
            self._stored.is_rereading = bool(self._removals)

    def _note_new_topics(self, places: Places) -> None:
        """A topic that was deleted and created again need not have the items of the old one."""
        for part, topic in enumerate(self._state.settings.catalogue_topics):
            known = self._stored.topics.get(topic)
            if known and places[topic].topic_id and is_recreated(known, places[topic].topic_id):
                self._state.outside_items.mark(self._catalogue.flags, part)
                del self._stored.topics[topic]

    def _unmark(self, updates: list[ItemUpdate]) -> None:
        outside = self._state.outside_items
        for part, run in groupby(updates if outside else (), attrgetter("part")):
            outside.unmark(self._state.model.item_ids.find([update.id for update in run]), part)

    def _has_reached_first_ends(self) -> bool:
        """A topic that is missing or forbidden has none."""
        ends = self._reader.ends()
        if ends is None:
            return False
        self._first_ends = self._first_ends or ends
        offsets = {topic: place.offsets for topic, place in self._stored.topics.items()}
        first = [(topic, *pair) for topic in ends for pair in self._first_ends.get(topic, {}).items()]
        return all(offsets.get(topic, {}).get(number, 0) >= end for topic, number, end in first)

    def _follow_mapping(self, old: CatalogueMapping, new: CatalogueMapping) -> None:
        """A part that no topic has given, as a backfill's, is never stale."""
        stored = self._stored
        if old == new:
            return
        stale = {part for part in stored.parts_read if old.source_of(part) != new.source_of(part)}
        if stored.topics:
            log.info("The catalogue's settings have changed, so the trainer reads its topics again from their start.")
            stored.is_rereading = True
        for part in sorted(stale):
            log.warning(
                "The trainer removes the fields that it read from %s, as catalogue.topic, catalogue.item or "
                "catalogue.preset has changed.",
                old.topics[part],
            )
        stored.topics = {
            name: TopicOffsets(at.topic_id, {}) for name, at in stored.topics.items() if name in new.topics
        }
        stored.parts_read = stored.parts_read - stale
        stored.stale_parts += sorted(stale)

    def _take_removals(self) -> MappedItems:
        """What asks for them stays in the manifest until the last has gone, so a crash loses none."""
        stored = self._stored
        if not self._removals:
            part = stored.stale_parts[-1]
            self._removals = [ItemUpdate(item, None, part) for item in self._catalogue.ids_with_part(part)]
        updates = self._removals[-_REMOVALS:]
        del self._removals[-_REMOVALS:]
        if not self._removals and stored.stale_parts:
            stored.stale_parts.pop()
        elif not self._removals:
            stored.is_rereading = False
        return MappedItems(updates, {name: each.type for name, each in self._catalogue.fields.items()})

    def _map(self, records: list[Record]) -> MappedItems:
        if not records:
            return _NOTHING
        deadline = self._clock.monotonic() + _MAPPING_SECONDS
        try:
            mapped = self._mapper.map(records, lambda: self._clock.monotonic() < deadline)
        except RegistryError as error:
            if not self._obstacle:
                log.warning("%s The catalogue waits, and the trainer keeps trying.", error)
            self._obstacle = str(error)
            self._retry.restart()
            return _NOTHING
        if self._obstacle:
            log.info("The trainer has the schema registry back.")
        self._obstacle = None
        return mapped

    def _report(self, lag: int | None) -> None:
        self._metrics.catalogue_lag.set(math.nan if lag is None else lag + len(self._held))
        missing = self._reader.missing_topics
        if missing is not None:
            for topic in sorted({*missing} - self._missing):
                if topic in self._named_topics and topic not in self._reader.forbidden_topics:
                    log.warning("The catalogue's topic %s does not exist yet. The trainer goes on without it.", topic)
            self._missing = {*missing}
