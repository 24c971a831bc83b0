"""Reads the catalogue's topics and keeps their offsets. It never waits, so that events do not wait for it."""

import logging
import math

from bpr_stream.errors import RegistryError
from bpr_stream.events.item_mapper import ItemMapper, MappedItems
from bpr_stream.events.items import uses_catalogue
from bpr_stream.kafka.consumer import TopicReader, places_before
from bpr_stream.records import ItemUpdate, Record
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.service import Clock, Timer
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.store.manifest import CatalogueMapping

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.04  # between polls that find nothing
_RETRY_SECONDS = 5.0  # a registry that does not answer holds up events at each try
_MAPPING_SECONDS = 0.05
_REMOVALS = 4096  # in one turn


class CatalogueInput:
    """It keeps `manifest.catalogue` up to date, so the caller must apply what it takes before the next checkpoint."""

    def __init__(self, reader: TopicReader, state: TrainerState, metrics: TrainerMetrics, clock: Clock) -> None:
        self._reader = reader
        self._metrics = metrics
        self._clock = clock
        self._catalogue = state.model.catalogue
        self._stored = state.manifest.catalogue
        self._mapper = ItemMapper(state.settings, self._catalogue)
        self._is_in_use = uses_catalogue(state.settings)
        self._named_topics = state.settings.catalogue.topic
        trained_with = state.manifest.trained_with
        if trained_with and trained_with.catalogue:
            self._follow_mapping(trained_with.catalogue, CatalogueMapping.of(state.settings))
        reader.seek(self._stored.topics)
        self._held: list[Record] = []  # polled, but not yet taken
        self._stale_ids: list[str] = []  # the items that still have the last of the stale parts
        self._next_poll = Timer(clock, _IDLE_SECONDS)
        self._retry = Timer(clock, _RETRY_SECONDS)
        self._obstacle: str | None = None
        self._missing: set[str] = set()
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
        if self._stored.stale_parts:
            self.is_busy = True
            return self._take_removals()
        if not (self._retry.is_due if self._obstacle else self.is_busy or self.is_behind or self._next_poll.is_due):
            return None
        self._next_poll.restart()
        records = self._held or self._reader.poll(0.0)
        mapped = self._map(records)
        self._held = records[mapped.records :]
        self.is_busy = mapped.records > 0
        lag = self._reader.lag()
        self.is_behind = bool(lag) and not self._obstacle
        self._report(lag)
        places = {topic: at for topic, at in places_before(self._held, self._reader.places()).items() if at.topic_id}
        if not mapped.records and self._stored.topics | places == self._stored.topics:
            return None
        self._stored.topics |= places
        self._stored.parts_read |= {update.part for update in mapped.updates}
        return mapped

    def _follow_mapping(self, old: CatalogueMapping, new: CatalogueMapping) -> None:
        """A part that no topic has given, as a backfill's, is never stale."""
        stored = self._stored
        if old == new:
            return
        stale = {part for part in stored.parts_read if old.source_of(part) != new.source_of(part)}
        if stored.topics:
            log.info("The catalogue's settings have changed, so the trainer reads its topics again from their start.")
        for part in sorted(stale):
            log.warning(
                "The trainer removes the fields that it read from %s, as catalogue.topic, catalogue.item or "
                "catalogue.preset has changed.",
                old.topics[part],
            )
        stored.topics = {}
        stored.parts_read = stored.parts_read - stale
        stored.stale_parts += sorted(stale)

    def _take_removals(self) -> MappedItems:
        part = self._stored.stale_parts[-1]
        types = {name: each.type for name, each in self._catalogue.fields.items()}
        ids = self._stale_ids or self._catalogue.ids_with_part(part)
        self._stale_ids = ids
        updates = [ItemUpdate(ids.pop(), None, part) for _ in range(min(_REMOVALS, len(ids)))]
        if not ids:
            self._stored.stale_parts.pop()
        return MappedItems(updates, types)

    def _map(self, records: list[Record]) -> MappedItems:
        if not records:
            return MappedItems([], {})
        deadline = self._clock.monotonic() + _MAPPING_SECONDS
        try:
            mapped = self._mapper.map(records, lambda: self._clock.monotonic() < deadline)
        except RegistryError as error:
            if not self._obstacle:
                log.warning("%s The catalogue waits, and the trainer keeps trying.", error)
            self._obstacle = str(error)
            self._retry.restart()
            return MappedItems([], {})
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
