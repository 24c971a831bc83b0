"""The trainer of one shard: records from Kafka in; the feed and checkpoints in Redis out."""

import logging
import time

from bpr_stream.errors import GapError
from bpr_stream.ingest.mapping import Mapper
from bpr_stream.metrics import TrainerMetrics
from bpr_stream.persist.checkpoint import Checkpoints
from bpr_stream.persist.connection import Client
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.manifest import TrainedWith
from bpr_stream.persist.shards import refuse_half_a_backfill
from bpr_stream.persist.writer import Writer
from bpr_stream.recommender import Recommender
from bpr_stream.services.intake import Intake
from bpr_stream.services.service import Clock, Service, Term, Timer, model_title
from bpr_stream.services.sources import Sources, Topics
from bpr_stream.services.split_watch import SplitWatch
from bpr_stream.services.training import Training
from bpr_stream.settings import Settings

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 1.0
_RETRY_SECONDS = 0.5
_GRACE_SECONDS = 30.0  # how long the checkpoint before the last stays, for a reader that is loading it
_LOADED_BYTES_PER_SECOND = 10**7  # on the low side, or two trainers could keep displacing each other while they load
_FEED_BYTES = 16 * 2**20  # a checkpoint comes early rather than let the feed since the last one pass this

# Orders bring a checkpoint forward, and an erasure makes it a snapshot. The larger the model, the rarer that may be.
_HURRY_SECONDS = (0.3, 40.0)
_HURRIED_BYTES_PER_SECOND = 4 * 10**6


def warm_up(settings: Settings) -> None:
    """Meet a bad path or registry address, and compile the kernels, before anyone waits for this trainer."""
    Mapper(settings)
    Recommender(settings.replace({"events.weights": {}})).learn(["user"], ["item"])


class Trainer(Service):
    NAME = "trainer"

    def __init__(
        self,
        settings: Settings,
        client: Client,
        topics: Topics,
        metrics: TrainerMetrics,
        clock: Clock = time,
        shard: int = 0,
    ) -> None:
        self._settings, self._topics, self._trainer_metrics = settings, topics, metrics
        self._checkpoints = Checkpoints(client, Keys(settings, shard))
        metrics.name_model(settings)
        super().__init__(client, self._checkpoints.keys.head, metrics, clock)

    def _take_over(self) -> Term:
        head, keys = self._checkpoints.whole_head(), self._checkpoints.keys
        # Lost pages, wrong settings and cold kernels all show before the claim, while the old trainer is still at work.
        if not head.manifest:
            refuse_half_a_backfill(self._client, self._settings, keys.shard)
        warm_up(head.manifest.for_training(self._settings) if head.manifest else self._settings)

        writer = Writer(self._client, keys)
        size_bytes = head.manifest.size_bytes if head.manifest else 0
        writer.claim(head.owner, loading_seconds=size_bytes // _LOADED_BYTES_PER_SECOND)
        head = self._checkpoints.head()
        writer.resume(head)
        training, metrics = Training(self._settings, self._checkpoints, head.manifest), self._trainer_metrics
        metrics.loads.inc()
        metrics.name_model(training.settings)
        metrics.note_limits(training.settings, training.learner.tuning.capacity)
        names = self._topics.events.topics
        log.info(
            "Training %s on %s, from %s.",
            model_title(training.settings, keys.shard),
            f"the topic{'s' * (len(names) > 1)} {', '.join(names)}",
            f"its checkpoint of {training.model.clock:,} events" if head.manifest else "the start",
        )
        return _TrainerTerm(training, writer, self._topics, metrics, self._clock)


class _TrainerTerm:
    def __init__(
        self, training: Training, writer: Writer, topics: Topics, metrics: TrainerMetrics, clock: Clock
    ) -> None:
        self._training, self._writer, self._metrics, self._clock = training, writer, metrics, clock
        self._sources = Sources(topics, training, metrics, clock)
        self._intake = Intake(training, writer, metrics, clock)
        self._split_watch = SplitWatch(training, metrics, clock)
        self._checkpoint = Timer(clock, training.settings.checkpoint.interval_seconds)
        self._heartbeat, self._grace = Timer(clock, _HEARTBEAT_SECONDS), Timer(clock, _GRACE_SECONDS)
        self._hurry = Timer(clock, _HURRY_SECONDS[0])
        self._unsaved = self._has_unsaved_orders = False
        self._announced = False  # whether the metrics and the consumer group know of the last checkpoint
        self._warned_aliases = 0
        if not training.is_stored or training.manifest.trained_with != TrainedWith.of(training.settings):
            self._commit()

    @property
    def problem(self) -> str | None:
        return self._sources.problem

    def work(self) -> float:
        # Nothing more is consumed until Redis has taken all that is waiting, so an outage costs no memory.
        self._flush()
        self._consume()
        self._flush()
        is_hurried = (self._has_unsaved_orders or self._training.holds_erased) and self._hurry.is_due
        if is_hurried or (self._unsaved and (self._checkpoint.is_due or self._intake.feed_bytes > _FEED_BYTES)):
            with self._metrics.checkpoint_pause.time():
                self._commit(is_hurried)
                self._flush()
        if self._grace.is_due:
            self._writer.tidy()
            self._grace.restart()
        if self._heartbeat.is_due:
            self._writer.heartbeat()
            self._mend()
            self._heartbeat.restart()
        self._split_watch.work()
        self._sources.report()
        return _RETRY_SECONDS if self._sources.obstacle else 0.0

    def finish(self) -> None:
        self._mend()
        if self._unsaved or self._training.holds_erased:
            self._commit(is_hurried=True)
        self._flush()
        self._writer.release()

    def _consume(self) -> None:
        if records := self._sources.take_orders():
            self._intake.obey(records)
            self._unsaved = self._has_unsaved_orders = True
        try:
            mapped = self._sources.take_events()
        except GapError:
            self.finish()  # Kafka could not give again what was learned since the last checkpoint
            raise
        if mapped:
            self._intake.learn(mapped)
        # The places also move with no records: past an accepted gap, or onto a new partition.
        stored = self._training.manifest.topics
        if not self._unsaved and (mapped or stored | self._sources.places != stored):
            self._checkpoint.restart()
            self._unsaved = True

    def _mend(self) -> None:
        """Replace a checkpoint that has lost a page, while the whole model is still in memory."""
        self._flush()
        if key := self._writer.find_lost_page():
            log.warning("Redis has lost the key %s; check its eviction policy. The trainer saves the model anew.", key)
            self._commit()

    def _commit(self, is_hurried: bool = False) -> None:
        manifest = self._training.manifest
        manifest.topics |= self._sources.places
        manifest.trained_with = TrainedWith.of(self._training.settings)
        self._training.commit(self._writer, self._clock.time(), may_purge=is_hurried)
        self._unsaved = self._has_unsaved_orders = self._announced = False
        self._intake.feed_bytes = 0
        self._grace.restart()
        if is_hurried:
            least, most = _HURRY_SECONDS
            self._hurry = Timer(self._clock, min(most, least + manifest.size_bytes / _HURRIED_BYTES_PER_SECOND))

    def _flush(self) -> None:
        self._writer.flush()
        if not self._announced:
            manifest, metrics = self._training.manifest, self._metrics
            self._sources.copy_to_group(manifest.topics)
            metrics.checkpoint_time.set(manifest.saved_at)
            metrics.checkpoint_size.set(manifest.size_bytes)
            metrics.users.set(manifest.counts.users)
            metrics.items.set(manifest.counts.items)
            metrics.reservoir.set(len(self._training.learner.reservoir))
            metrics.most_aliases.set(manifest.counts.most_aliases)
            self._warn_of_aliases()
            self._announced = True

    def _warn_of_aliases(self) -> None:
        """Once, and again whenever the count has doubled."""
        counts, model = self._training.manifest.counts, self._training.model
        if counts.most_aliases >= 2 * self._warned_aliases and (warning := counts.alias_warning()):
            log.warning("%s Its id is %r.", warning, model.user_ids.texts[model.aliases.largest()[0]])
            self._warned_aliases = counts.most_aliases
