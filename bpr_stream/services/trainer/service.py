"""The trainer of one shard: how it takes over, follows the settings, learns and saves."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bpr_stream.errors import GapError
from bpr_stream.events.mapper import Mapper
from bpr_stream.learn.kinds import learner_of
from bpr_stream.records import Shard
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.service import ActiveLoop, Clock, Service, Timer, model_title
from bpr_stream.services.settings_follower import SettingsFollower
from bpr_stream.services.trainer.experiment_gauges import ExperimentGauges
from bpr_stream.services.trainer.input_warnings import SplitWatch
from bpr_stream.services.trainer.inputs import SAVING_RECORDS, Topics, TrainerInputs
from bpr_stream.services.trainer.pipeline import Pipeline
from bpr_stream.services.trainer.recovery import Recovery
from bpr_stream.services.trainer.row_gauges import show_rows
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.services.warm_up import compile_for_trainer
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import PUBLISH, TRAIN
from bpr_stream.store.config.values import is_under, stored_values
from bpr_stream.store.connection import Client
from bpr_stream.store.erased import write_erasures
from bpr_stream.store.keys import Keys
from bpr_stream.store.manifest import TrainedWith
from bpr_stream.store.model_writer import ModelWriter
from bpr_stream.store.ownership import SILENCE_SECONDS, DisplacedError, RewoundError, is_vacant
from bpr_stream.store.shards import refuse_half_a_model

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 3.0
_PAGE_CHECK_SECONDS = 1.0
_RETRY_SECONDS = 0.5
_DOUBT_SECONDS = 4.0  # time enough for any other service to come back to Redis, and to tell it of a drop again
_GRACE_SECONDS = 30.0  # how long the checkpoint before the last stays, for a reader that is loading it
_LOADED_BYTES_PER_SECOND = 10**7  # on the low side, or two trainers could keep displacing each other while they load
_FEED_BYTES = 16 * 2**20  # a checkpoint comes early rather than let the feed since the last one pass this

# A turn costs about the same whether it has one event or fifty. So the trainer rests after a light one, and takes
# more of Kafka's fetches at once. A click on an idle site does not wait.
_LIGHT_RECORDS = 8
_LIGHT_REST_SECONDS = 0.014

# A checkpoint is written in turns with learning. A turn gets several times the bytes that its batch can have changed,
# and at least as much time as the batch took, up to a limit.
_TURN_BYTES = 2**19
_TURN_BYTES_PER_RECORD = 2**13
_LONGEST_TURN_SECONDS = 0.02

# A control message brings a checkpoint forward, and an erasure makes it a snapshot. The larger the model, the rarer
# that may be.
_HURRY_SECONDS = (0.3, 40.0)
_HURRIED_BYTES_PER_SECOND = 4 * 10**6


def warm_up(settings: Settings) -> None:
    """Meet a bad path or registry address, and compile the kernels, before anyone waits for this trainer."""
    Mapper(settings)
    compile_for_trainer(settings, learner_of)


def _what_is_learned(settings: Settings) -> object:
    """It changes with any setting that a trainer goes by. Most rules of the lists are the reader's alone."""
    values = {key: value for key, value in stored_values(settings).items() if not is_under(key, PUBLISH.stores)}
    return values, TrainedWith.of(settings)


class Trainer(Service):
    """Trains one shard of a model."""

    NAME = "trainer"

    def __init__(
        self,
        settings: Settings | SettingsFollower,
        client: Client,
        open_topics: Callable[[Settings], Topics],
        metrics: TrainerMetrics,
        clock: Clock = time,
        shard: Shard = Shard(),  # noqa: B008
        after_claim: Callable[[], object] = lambda: None,
    ) -> None:
        if isinstance(settings, SettingsFollower):
            follower = settings
        else:
            follower = SettingsFollower(Given.of(settings).for_model(settings.model.name), TRAIN, clock)
        super().__init__(follower, Checkpoints(client, Keys(follower.settings, shard.number)), metrics, clock)
        self._open_topics = open_topics
        self._trainer_metrics = metrics
        self._shard = shard
        self._after_claim = after_claim
        self._settings = follower.settings  # those that the loop was last compared with
        self._recovery = Recovery(self._checkpoints, follower, clock)
        metrics.name_model(follower.settings)

    def _has_vacancy(self) -> bool:
        return is_vacant(self._client, self._checkpoints.keys.head)

    def _follow_settings(self) -> None:
        """The model is saved under the old settings, and then loaded under the new ones, as at a restart."""
        if not self._follower.is_started:  # the first look stores the settings, so it waits until they can be used
            manifest = self._checkpoints.head().manifest
            warm_up(manifest.for_training(self._settings) if manifest else self._settings)
        super()._follow_settings()
        settings = self._follower.settings
        if settings is self._settings:
            return
        if isinstance(self._loop, TrainerLoop) and _what_is_learned(settings) != _what_is_learned(self._settings):
            if not self._loop.hand_over():
                return
            self._loop = None
            self._standing_by = True  # so as to displace nobody who has come meanwhile
        self._settings = settings

    def _check_model(self) -> None:
        self._recovery.check_before_takeover(lambda: self._open_topics(self._settings).events)

    def _take_over(self) -> ActiveLoop:
        self._follower.refresh(self._client, at_once=True)
        self._settings = self._follower.settings
        # Explicit, so that a model which has appeared meanwhile with another count is refused.
        settings = self._settings.replace({"scale.shards": self._shard.of})
        head = self._checkpoints.whole_head()
        keys = self._checkpoints.keys
        # Lost pages, wrong settings and cold kernels all show before the claim, while the old trainer is still at work.
        if not head.manifest:
            self._check_model()  # Redis may have been emptied just now
            refuse_half_a_model(self._client, settings, keys.shard)
        warm_up(head.manifest.for_training(settings) if head.manifest else settings)
        topics = self._open_topics(settings)

        writer = ModelWriter(self._client, keys)
        size_bytes = head.manifest.size_bytes if head.manifest else 0
        writer.claim(head.owner, loading_seconds=size_bytes // _LOADED_BYTES_PER_SECOND)
        self._recovery.note_takeover()
        self._after_claim()
        head = self._checkpoints.head()
        if not head.owner:  # Redis was emptied just now, and another trainer may still hold the model
            raise RewoundError
        writer.resume(head)
        state = TrainerState(settings, self._checkpoints, head.manifest)
        metrics = self._trainer_metrics
        state.manifest.has_stored_settings = True
        metrics.loads.inc()
        metrics.name_model(state.settings)
        metrics.note_limits(state.settings)
        metrics.reservoir_capacity.set(state.learner.replay_capacity)
        metrics.note_catalogue(len(state.model.catalogue), state.model.item_limit)
        names = topics.events.topics
        log.info(
            "Training %s on %s, from %s.",
            model_title(state.settings, keys.shard),
            f"the topics {', '.join(names)}" if len(names) > 1 else f"the topic {names[0]}",
            f"its checkpoint of {state.model.clock:,} events" if head.manifest else "the start",
        )
        return TrainerLoop(state, writer, topics, self._recovery, metrics, self._clock)


class TrainerLoop:
    """A trainer's work, from loading the model until it stops or loses its place."""

    def __init__(
        self,
        state: TrainerState,
        writer: ModelWriter,
        topics: Topics,
        recovery: Recovery,
        metrics: TrainerMetrics,
        clock: Clock,
    ) -> None:
        self._events = topics.events
        self._recovery = recovery
        self._is_rewound = False  # whether Redis has lost some of this trainer's writes, or all
        self._confirmed_at = clock.monotonic()  # when the last heartbeat that Redis took was sent
        self._doubt: Timer | None = None
        self._state = state
        self._writer = writer
        self._metrics = metrics
        self._clock = clock
        self._inputs = TrainerInputs(topics, state, metrics, clock)
        self._pipeline = Pipeline(self._inputs, state, writer, metrics, clock)
        self._split_watch = SplitWatch(state, metrics, clock)
        self._experiment_gauges = ExperimentGauges(state, metrics, clock)
        self._checkpoint = Timer(clock, state.settings.checkpoint.interval_seconds)
        self._heartbeat = Timer(clock, _HEARTBEAT_SECONDS)
        self._grace = Timer(clock, _GRACE_SECONDS)
        self._page_check = Timer(clock, _PAGE_CHECK_SECONDS)
        self._hurry = Timer(clock, _HURRY_SECONDS[0])
        self._unsaved = False
        self._has_unsaved_ops = False
        self._announced = False  # whether the metrics and the consumer group know of the last checkpoint
        self._warned_aliases = 0
        self._is_hurried = False  # of the checkpoint on its way
        # Before any batch, so that a reader never meets one in another format than its checkpoint's.
        self._must_save_first = not state.is_stored or state.manifest.trained_with != TrainedWith.of(state.settings)

    @property
    def problem(self) -> str | None:
        if self._is_rewound:
            return "Redis has lost the model, and the trainer has not yet written it back"
        return "starting" if self._must_save_first else self._inputs.problem

    def work(self) -> float:
        if self._is_rewound and (self._is_in_doubt() or not self._begin_write_back()):
            return _RETRY_SECONDS
        with self._noting_a_rewind():
            return self._work()
        return 0.0

    def finish(self) -> None:
        if not (self.hand_over(may_wait=False) or self.hand_over(may_wait=False)):
            raise RewoundError("Redis has lost the model")

    def hand_over(self, may_wait: bool = True) -> bool:
        """Save everything, and give up the place. Returns False if Redis must first be given the model back."""
        if self._is_rewound and ((may_wait and self._is_in_doubt()) or not self._begin_write_back()):
            return False
        with self._noting_a_rewind():
            self._mend()
            while self._unsaved or self._must_save_first or self._state.holds_erased or self._state.is_saving:
                self._save(_LONGEST_TURN_SECONDS, is_hurried=True)
            self._writer.release()
        return not self._is_rewound

    def _work(self) -> float:
        # Nothing more is consumed until Redis has taken all that is waiting, so an outage costs no memory.
        self._flush()
        if self._must_save_first:
            self._save(_LONGEST_TURN_SECONDS)
            return 0.0
        started_at = self._clock.monotonic()
        records = self._consume()
        self._flush()
        is_hurried = (self._has_unsaved_ops or self._state.holds_erased) and self._hurry.is_due
        is_due = self._unsaved and (self._checkpoint.is_due or self._pipeline.feed_bytes > _FEED_BYTES)
        if is_hurried or is_due or self._state.is_saving:
            with self._metrics.checkpoint_pause.time():
                self._save(self._clock.monotonic() - started_at, is_hurried, records)
        if self._grace.is_due:
            self._writer.tidy()
            self._grace.restart()
        if self._heartbeat.is_due:
            sent_at = self._clock.monotonic()
            self._writer.heartbeat(self._metrics.vitals(sent_at).encode())
            self._heartbeat.restart()
            self._flush()
            self._confirmed_at = sent_at
        if self._page_check.is_due:
            self._mend()
            self._page_check.restart()
        self._split_watch.work()
        self._experiment_gauges.work()
        self._inputs.report()
        if self._inputs.obstacle:
            return _RETRY_SECONDS
        is_light = 0 < records < _LIGHT_RECORDS and self._inputs.is_caught_up and not self._state.is_saving
        return _LIGHT_REST_SECONDS if is_light else 0.0

    @contextmanager
    def _noting_a_rewind(self) -> Iterator[None]:
        """The model stays in memory until it is known whether Redis still has an older state of it."""
        try:
            yield
        except RewoundError:
            self._is_rewound = True
            self._doubt = None

    def _is_in_doubt(self) -> bool:
        """`drop` takes only a model whose trainer is silent, and an emptied Redis has forgotten that it did."""
        if self._clock.monotonic() - self._confirmed_at >= SILENCE_SECONDS - 1:
            self._doubt = self._doubt or Timer(self._clock, _DOUBT_SECONDS)
        return bool(self._doubt and not self._doubt.is_due)

    def _begin_write_back(self) -> bool:
        """Make the next checkpoint a snapshot in the emptied Redis. Returns False while Kafka cannot be asked."""
        client = self._state.checkpoints.client
        keys = self._state.checkpoints.keys
        owner, has_manifest = self._state.checkpoints.remains()
        if has_manifest:
            raise RewoundError
        if owner and not self._writer.has_had(owner):
            raise DisplacedError
        is_latest = self._recovery.is_latest_trainer(self._events)
        if is_latest is None:
            return False
        if not is_latest:
            raise DisplacedError
        log.warning(
            "Redis has lost the model. The trainer writes it back, with %s events.", f"{self._state.model.clock:,}"
        )
        write_erasures(client, keys, self._state.erasures)
        self._writer.start_afresh()
        self._writer.claim(owner, only_if_new=True)
        self._writer.resume(self._state.checkpoints.head())
        self._state.begin_checkpoint(self._writer, may_purge=True)
        self._must_save_first = True
        self._is_rewound = False
        return True

    def _consume(self) -> int:
        """Returns how many records of events it has taken."""
        if self._pipeline.consume_control():
            self._unsaved = True
            self._has_unsaved_ops = True
        if self._state.manifest.is_restored and self._inputs.has_all_control:
            self._pipeline.finish_restore()
        try:
            records = self._pipeline.consume_events()
        except GapError:
            self.finish()  # Kafka could not give again what was learned since the last checkpoint
            raise
        has_items = self._pipeline.consume_catalogue()
        # The offsets also move with no records: past an accepted gap, or onto a new partition.
        stored = self._state.manifest.topics
        if not self._unsaved and (records or has_items or stored | self._inputs.places != stored):
            self._checkpoint.restart()
            self._unsaved = True
        return records

    def _mend(self) -> None:
        """Replace a checkpoint that has lost a page, while the whole model is still in memory."""
        self._flush()
        key = self._writer.find_lost_page()
        if key:
            self._writer.heartbeat()  # it fails if the cause is a flush, or another trainer
            self._flush()
            log.warning("Redis has lost the key %s; check its eviction policy. The trainer saves the model anew.", key)
            self._writer.disown_layers()
            self._state.begin_checkpoint(self._writer)
            self._save(0.0)

    def _save(self, seconds: float, is_hurried: bool = False, records: int = 0) -> None:
        """One turn of a checkpoint, which begins if none is on its way."""
        state = self._state
        manifest = self._state.manifest
        turn = Timer(self._clock, min(seconds, _LONGEST_TURN_SECONDS))
        if not state.is_saving:
            state.begin_checkpoint(self._writer, may_purge=is_hurried)
            self._is_hurried = is_hurried
        manifest.topics |= self._inputs.places
        manifest.trained_with = TrainedWith.of(state.settings)
        least_bytes = _TURN_BYTES + _TURN_BYTES_PER_RECORD * min(records, SAVING_RECORDS)
        state.save_some(self._writer, self._clock.time(), least_bytes, lambda: not turn.is_due)
        if not state.is_saving:
            self._unsaved = False
            self._has_unsaved_ops = False
            self._must_save_first = False
            self._announced = False
            self._pipeline.feed_bytes = 0
            self._grace.restart()
            if self._is_hurried:
                least, most = _HURRY_SECONDS
                self._hurry = Timer(self._clock, min(most, least + manifest.size_bytes / _HURRIED_BYTES_PER_SECOND))
        self._flush()

    def _flush(self) -> None:
        self._writer.flush()
        if not (self._announced or self._state.is_saving or self._must_save_first):
            manifest = self._state.manifest
            metrics = self._metrics
            self._events.copy_to_group(manifest.topics, self._recovery.takeover.note)
            metrics.checkpoint_time.set(manifest.saved_at)
            metrics.checkpoint_size.set(manifest.size_bytes)
            metrics.format.set(manifest.format)
            metrics.users.set(manifest.counts.users)
            metrics.items.set(manifest.counts.items)
            metrics.reservoir.set(len(self._state.learner.reservoir))
            metrics.reservoir_capacity.set(self._state.learner.replay_capacity)
            metrics.most_aliases.set(manifest.counts.most_aliases)
            show_rows(self._state, metrics, self._clock.time())
            self._warn_of_aliases()
            self._announced = True

    def _warn_of_aliases(self) -> None:
        """Warn once, and again whenever the count has doubled."""
        counts = self._state.manifest.counts
        model = self._state.model
        if counts.most_aliases >= 2 * self._warned_aliases and (warning := counts.alias_warning()):
            log.warning("%s Its id is %r.", warning, model.user_ids.texts[model.aliases.largest()[0]])
            self._warned_aliases = counts.most_aliases
