"""The trainer: records from Kafka in; the feed and checkpoints in Redis out."""

import logging
import math
import time

from bpr_stream.errors import GapError, RegistryError
from bpr_stream.ingest.consumer import TopicReader
from bpr_stream.ingest.mapping import Mapped, Mapper
from bpr_stream.metrics import TrainerMetrics
from bpr_stream.persist.checkpoint import Checkpoints
from bpr_stream.persist.connection import Client
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.lists import ListStore
from bpr_stream.persist.writer import Writer
from bpr_stream.recommender import Recommender
from bpr_stream.records import Record
from bpr_stream.services.factor_budget import FactorBudget
from bpr_stream.services.scoreboard import Scoreboard
from bpr_stream.services.service import Clock, Service, Term, Timer
from bpr_stream.services.training import Training
from bpr_stream.settings import Settings

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_HEARTBEAT_SECONDS = 1.0
_REGISTRY_RETRY_SECONDS = 0.5
_GRACE_SECONDS = 30.0  # how long the checkpoint before the last stays, for a reader that is loading it
_LOADED_BYTES_PER_SECOND = 10**7  # on the low side, or two trainers could keep displacing each other while they load
_FEED_BYTES = 16 * 2**20  # a checkpoint comes early rather than let the feed since the last one pass this


class Trainer(Service):
    NAME = "trainer"

    def __init__(
        self,
        settings: Settings,
        client: Client,
        source: TopicReader,
        metrics: TrainerMetrics,
        clock: Clock = time,
    ) -> None:
        self._settings, self._source, self._trainer_metrics = settings, source, metrics
        self._checkpoints = Checkpoints(client, Keys(settings))
        metrics.name_model(settings)
        Mapper(settings)  # a bad path or registry address shows now, before a trainer at work is displaced
        super().__init__(client, self._checkpoints.keys.head, metrics, clock)

    def _take_over(self) -> Term:
        head = self._checkpoints.whole_head()
        # Lost pages, wrong settings and cold kernels all show before the claim, while the old trainer is still at work.
        settings = head.manifest.for_training(self._settings) if head.manifest else self._settings
        Recommender(settings.replace({"events.weights": {}})).learn(["user"], ["item"])

        writer = Writer(self._client, self._checkpoints.keys)
        size_bytes = sum(layer.size_bytes for layer in head.manifest.layers) if head.manifest else 0
        writer.claim(head.owner, loading_seconds=size_bytes // _LOADED_BYTES_PER_SECOND)
        head = self._checkpoints.head()
        writer.resume(head)
        training = Training(self._settings, self._checkpoints, head.manifest)
        self._source.seek(training.manifest.topics)
        metrics, store = self._trainer_metrics, ListStore(self._client, self._checkpoints.keys)
        metrics.loads.inc()
        metrics.name_model(training.settings)
        metrics.note_limits(training.settings, training.learner.tuning.capacity)
        scoreboard = Scoreboard(training.model, training.settings, store, metrics, self._clock)
        log.info(
            "Training the model %r on %s, from %s.",
            settings.model.name,
            f"the topic{'s' * (len(self._source.topics) > 1)} {', '.join(self._source.topics)}",
            f"its checkpoint of {training.model.clock:,} events" if head.manifest else "the start",
        )
        return _TrainerTerm(training, writer, self._source, scoreboard, metrics, self._clock)


class _TrainerTerm:
    def __init__(
        self,
        training: Training,
        writer: Writer,
        source: TopicReader,
        scoreboard: Scoreboard,
        metrics: TrainerMetrics,
        clock: Clock,
    ) -> None:
        self._training, self._writer, self._source, self._metrics, self._clock = (
            training,
            writer,
            source,
            metrics,
            clock,
        )
        self._mapper = Mapper(training.settings, training.overlap)
        self._factors, self._scoreboard = FactorBudget(training.model, clock), scoreboard
        self._checkpoint = Timer(clock, training.settings.checkpoint.interval_seconds)
        self._heartbeat, self._grace = Timer(clock, _HEARTBEAT_SECONDS), Timer(clock, _GRACE_SECONDS)
        self._unsaved, self._feed_bytes = False, 0
        self._announced = False  # whether the metrics and the consumer group know of the last checkpoint
        self._source_state: tuple[bool, list[str]] = (False, [])
        self._places = source.places()  # just after the last record that was learned
        self._held: list[Record] = []  # polled, but waiting for the schema registry
        self._registry_outage: str | None = None
        if not training.is_stored:
            self._commit()

    @property
    def problem(self) -> str | None:
        is_starting = self._source.missing_topics is None
        return self._registry_outage or self._source.outage or ("starting" if is_starting else None)

    def work(self) -> float:
        # Nothing more is consumed until Redis has taken all that is waiting, so an outage costs no memory.
        self._flush()
        if mapped := self._poll():
            self._learn(mapped)
            self._flush()
        if self._unsaved and (self._checkpoint.is_due or self._feed_bytes > _FEED_BYTES):
            with self._metrics.checkpoint_pause.time():
                self._commit()
                self._flush()
        if self._grace.is_due:
            self._writer.tidy()
            self._grace.restart()
        if self._heartbeat.is_due:
            self._writer.heartbeat()
            self._mend()
            self._heartbeat.restart()
        self._report_source()
        return _REGISTRY_RETRY_SECONDS if self._held else 0.0

    def finish(self) -> None:
        self._mend()
        if self._unsaved:
            self._commit()
        self._flush()
        self._writer.release()

    def _poll(self) -> Mapped | None:
        try:
            records = self._held or self._source.poll(_POLL_SECONDS)
            mapped = self._mapper.map(records) if records else None
        except GapError:
            self.finish()  # Kafka could not give again what was learned since the last checkpoint
            raise
        except RegistryError as error:
            if not self._held:
                log.warning("%s The trainer keeps trying.", error)
            self._held, self._registry_outage = records, str(error)
            return None
        if self._held:
            log.info("The trainer has the schema registry back.")
        self._held, self._registry_outage, self._places = [], None, self._source.places()
        # The places also move with no records: past an accepted gap, or onto a new partition.
        stored = self._training.manifest.topics
        if not self._unsaved and (records or stored | self._places != stored):
            self._checkpoint.restart()
            self._unsaved = True
        return mapped

    def _learn(self, mapped: Mapped) -> None:
        training, metrics = self._training, self._metrics
        consumed_at, done = int(self._clock.time()), 0
        for batch in training.model.admit(mapped.events, consumed_at):
            training.learner.learn(batch)
            entry = training.model.describe(batch, consumed_at) | self._factors.take(batch.events)
            entry["record_times_ms"] = mapped.record_times_ms[done : done + len(batch.events)]
            self._scoreboard.score(batch.events, entry["record_times_ms"])
            done += len(batch.events)
            self._feed_bytes += self._writer.append(entry)
        training.manifest.counts.ignored += mapped.ignored
        for record, error in mapped.rejected:
            training.reject(record.topic, record, error)
            metrics.reasons.labels(error.reason).inc()
        metrics.learned.inc(len(mapped.events))
        metrics.ignored.inc(mapped.ignored)
        metrics.rejected.inc(len(mapped.rejected))
        metrics.note_health(*training.learner.take_health())

    def _mend(self) -> None:
        """Replace a checkpoint that has lost a page, while the whole model is still in memory."""
        self._flush()
        if key := self._writer.find_lost_page():
            log.warning("Redis has lost the key %s; check its eviction policy. The trainer saves the model anew.", key)
            self._commit()

    def _commit(self) -> None:
        self._training.manifest.topics |= self._places
        self._training.commit(self._writer, self._clock.time())
        self._unsaved, self._feed_bytes, self._announced = False, 0, False
        self._grace.restart()

    def _flush(self) -> None:
        self._writer.flush()
        if not self._announced:
            manifest, metrics = self._training.manifest, self._metrics
            self._source.copy_to_group(manifest.topics)
            metrics.checkpoint_time.set(manifest.saved_at)
            metrics.checkpoint_size.set(sum(layer.size_bytes for layer in manifest.layers))
            metrics.users.set(manifest.counts.users)
            metrics.items.set(manifest.counts.items)
            metrics.reservoir.set(len(self._training.learner.reservoir))
            self._announced = True

    def _report_source(self) -> None:
        source, lag = self._source, self._source.lag()
        self._metrics.lag.set(math.nan if lag is None else lag + len(self._held))
        self._metrics.kafka_up.set(not source.outage)
        (was_down, were_missing), missing = self._source_state, source.missing_topics or []
        self._source_state = (bool(source.outage), missing)
        if source.outage and not was_down:
            log.warning("%s. The trainer keeps trying.", source.outage)
        if was_down and not source.outage:
            log.info("The trainer has Kafka back.")
        for topic in sorted({*missing} - {*were_missing}):
            log.warning("The topic %s does not exist yet. The trainer waits for it.", topic)
