"""Reads a trainer's topics and keeps their offsets. No event is taken while a control message waits."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bpr_stream.errors import RegistryError, ServerError
from bpr_stream.events.item_mapper import MappedItems
from bpr_stream.events.mapper import Mapped, Mapper
from bpr_stream.kafka.consumer import TopicReader, places_before
from bpr_stream.kafka.erasure_topics import ErasureTopics
from bpr_stream.model.control import is_merged
from bpr_stream.records import ControlOp, Record, TopicOffsets
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.service import Clock, Timer
from bpr_stream.services.trainer.catalogue_input import CatalogueInput
from bpr_stream.services.trainer.input_warnings import IgnoringWatch, RejectionWatch, SurgeWatch, WeightWatch
from bpr_stream.services.trainer.state import TrainerState

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_CONTROL_SECONDS = 0.1
_MAPPING_SECONDS = 0.5
SAVING_RECORDS = 250  # between two turns of a checkpoint


class Topics(NamedTuple):
    """The Kafka clients of one shard's trainer."""

    events: TopicReader
    control: TopicReader
    relay: Callable[[Sequence[ControlOp]], None] | None = None  # sends identity merges to every shard
    catalogue: TopicReader | None = None
    erasures: ErasureTopics | None = None


class TrainerInputs:
    """Gives a trainer its next control messages, events and items."""

    def __init__(self, topics: Topics, state: TrainerState, metrics: TrainerMetrics, clock: Clock) -> None:
        self._events = topics.events
        self._control = topics.control
        self._relay = topics.relay
        self._model = state.model
        self._metrics = metrics
        self._clock = clock
        self._merges = state.merges
        self._overlap = state.overlap
        self.erasure_topics = topics.erasures
        self._mapper = Mapper(
            state.settings, state.overlap, state.erasures, state.recent_messages, state.figures.is_used
        )
        self._catalogue = CatalogueInput(topics.catalogue, state, metrics, clock) if topics.catalogue else None
        self._events.seek(state.manifest.topics)
        self._control.seek(state.manifest.topics)
        self.places: dict[str, TopicOffsets] = self._events.places()  # just after the last records that were taken
        self._held: list[Record] = []  # polled, but not yet taken
        self._obstacle: str | None = None  # why the held records wait: the schema registry, or the control topic
        self._ignoring = IgnoringWatch(clock)
        self._surges = SurgeWatch(state, metrics)
        self._rejections = RejectionWatch(state)
        self._weights = WeightWatch(state)
        self._source = ""  # of the obstacle
        self._control_waits = True
        self._control_timer = Timer(clock, _CONTROL_SECONDS)
        self._reported: tuple[bool, list[str]] = (False, [])

    @property
    def problem(self) -> str | None:
        obstacle = self._obstacle or (self._catalogue and self._catalogue.problem)
        starting = "starting" if self._events.missing_topics is None or self._awaits_catalogue else None
        return obstacle or self._outage or self._rejections.problem or starting

    @property
    def obstacle(self) -> str | None:
        """What keeps events from being taken until a server answers again."""
        return self._obstacle or (self._catalogue.problem if self._catalogue and self._awaits_catalogue else None)

    @property
    def _awaits_catalogue(self) -> bool:
        return bool(self._catalogue and self._catalogue.is_awaited)

    @property
    def has_all_control(self) -> bool:
        """Whether every control message that Kafka is known to have has been taken."""
        return not self._control_waits

    @property
    def has_all_events(self) -> bool:
        """The same for the event topics."""
        return not self._held and self._events.lag() == 0

    @property
    def is_caught_up(self) -> bool:
        """Whether no event, control message or item is known to wait."""
        has_all_items = not (self._catalogue and (self._catalogue.is_busy or self._catalogue.is_behind))
        return self.has_all_events and self.has_all_control and has_all_items

    @property
    def _outage(self) -> str | None:
        return self._events.outage or self._control.outage or (self._catalogue.outage if self._catalogue else None)

    def _wait_seconds(self, is_saving: bool) -> float:
        """How long to wait for events, which is time that the catalogue and a checkpoint do not get."""
        if self._catalogue and self._catalogue.is_busy:
            return 0.0
        return _POLL_SECONDS / 10 if is_saving or (self._catalogue and self._catalogue.is_behind) else _POLL_SECONDS

    def take_control(self) -> list[Record]:
        if not (self._control_waits or self._control_timer.is_due):
            return []
        self._control_timer.restart()
        records = self._control.poll(_POLL_SECONDS / 5 if self._control_waits else 0.0)
        self.places |= {topic: place for topic, place in self._control.places().items() if place.topic_id}
        lag = self._control.lag()
        if lag is not None:
            self._control_waits = lag > 0
        return records

    def take_events(self, is_saving: bool = False) -> Mapped | None:
        if self._control_waits:
            return None
        if self._awaits_catalogue:
            self._held = self._held or self._events.poll(0.0)  # so that the lag is known meanwhile
            return None
        records = self._held or self._events.poll(self._wait_seconds(is_saving))
        if self._overlap.newest_us is not None:
            self._overlap.ends |= self._events.first_ends() | self._overlap.ends
        try:
            mapped = self._map(records[:SAVING_RECORDS] if is_saving else records) if records else None
        except ServerError as error:
            if not self._obstacle:
                log.warning("%s The trainer keeps trying.", error)
                self._source = "the schema registry" if isinstance(error, RegistryError) else "the control topic"
            self._held = records
            self._obstacle = str(error)
            return None
        if self._obstacle:
            log.info("The trainer has %s back.", self._source)
        self._held = records[mapped.records :] if mapped else []
        self._obstacle = None
        self.places |= places_before(self._held, self._events.places())
        if mapped:
            self._ignoring.note(mapped, records[mapped.records - 1].time_ms)
            self._surges.note(mapped)
            self._rejections.note(mapped)
            self._weights.note(mapped)
        return mapped

    def take_items(self) -> MappedItems | None:
        return self._catalogue.take() if self._catalogue else None

    def report(self) -> None:
        self._ignoring.report()
        outage = self._outage
        lag = self._events.lag()
        self._metrics.kafka_up.set(lag is not None and not outage)  # a broker that has yet to answer is not up
        self._metrics.lag.set(math.nan if lag is None else lag + len(self._held))
        was_down, were_missing = self._reported
        missing = self._events.missing_topics or []
        self._reported = (bool(outage), missing)
        if outage and not was_down:
            log.warning("%s. The trainer keeps trying.", outage)
        if was_down and not outage:
            log.info("The trainer has Kafka back.")
        for topic in sorted({*missing} - {*were_missing}):
            log.warning("The topic %s does not exist yet. The trainer waits for it.", topic)

    def _map(self, records: list[Record]) -> Mapped:
        deadline = self._clock.monotonic() + _MAPPING_SECONDS
        extracted = self._mapper.extract(records, lambda: self._clock.monotonic() < deadline, self._events.places())
        # It may fail, so it comes before the messages are remembered.
        if self._relay and (logins := self._new_logins(extracted.logins)):
            self._relay(logins)
        return self._mapper.select(extracted)

    def _new_logins(self, logins: Sequence[ControlOp]) -> list[ControlOp]:
        """Those that the control topic lacks. A site may repeat a login on every page, which changes nothing."""
        accounts: dict[str, str] = {}  # by alias, as of the logins so far
        new = []
        for op in logins:
            is_repeated = accounts[op.alias] == op.id if op.alias in accounts else is_merged(self._model, op)
            accounts[op.alias] = op.id
            if not (is_repeated or self._merges.has_login(op)):
                new.append(op)
        return new
