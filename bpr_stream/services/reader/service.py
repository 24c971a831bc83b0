"""The reader of one shard, and how a process gets a reader for each shard that it publishes."""

import hashlib
import json
import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from prometheus_client import CollectorRegistry

from bpr_stream.config.rules import MAIN
from bpr_stream.records import Shard
from bpr_stream.services.challengers import Challengers
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.scheduler import ListScheduler
from bpr_stream.services.service import ActiveLoop, Clock, Service, Timer, model_title
from bpr_stream.services.settings_follower import SettingsFollower
from bpr_stream.services.stored_shards import StoredShards
from bpr_stream.services.supervisor import ShardSupervisor
from bpr_stream.services.warm_up import compile_for_reader
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints, Head, SupersededError
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import PUBLISH
from bpr_stream.store.config.values import is_under, stored_values
from bpr_stream.store.connection import Client
from bpr_stream.store.follower import Follower, head_after_compiling
from bpr_stream.store.keys import WHOLE, Keys, ReaderPart
from bpr_stream.store.lists import ListStore
from bpr_stream.store.ownership import NotPromotedError
from bpr_stream.store.promotion import Promotion, promoted_name, write_promotion
from bpr_stream.store.reader_parts import has_vacancy
from bpr_stream.store.replica import Replica
from bpr_stream.text.safe import printable

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.1
_WAIT_SECONDS = 1.0
_CHALLENGED_WAIT_SECONDS = 0.02  # nothing wakes the reader for another model's feed
_SWITCH_SECONDS = 2.0  # after a promotion, a reader that was started for the new model has this long to take it
_CHECK_SECONDS = 0.5
_IDLE_CHECK_SECONDS = 3.0


def _check_promotion(settings: Settings, checkpoints: Checkpoints) -> None:
    """Shard 0's record speaks for a shard that no model had when `promote` was run."""
    own = checkpoints.keys
    first = Keys(settings)
    name = promoted_name(checkpoints.client, own) or (own.shard and promoted_name(checkpoints.client, first))
    if name and name != own.model:
        raise NotPromotedError(f"The model {name!r} is promoted, and not {own.model!r}.")


def _has_idle_fatigue(settings: Settings) -> bool:
    return any(rules.fatigue for rules in settings.lists.rules.values()) and not settings.events.impressions


def _digest_of_rules(settings: Settings) -> str:
    """It changes with any setting that decides what a list holds."""
    rules = {key: value for key, value in stored_values(settings).items() if is_under(key, PUBLISH.stores)}
    return hashlib.sha256(json.dumps(rules, sort_keys=True).encode()).hexdigest()[:16]


class Reader(Service):
    """Publishes one shard's lists, or one part of them."""

    NAME = "reader"

    def __init__(
        self,
        settings: Settings | SettingsFollower,
        client: Client,
        metrics: ReaderMetrics,
        clock: Clock = time,
        shard: int = 0,
        part: ReaderPart = WHOLE,
    ) -> None:
        follower = SettingsFollower(settings, PUBLISH, clock) if isinstance(settings, Settings) else settings
        super().__init__(follower, Checkpoints(client, Keys(follower.settings, shard, part)), metrics, clock)
        self._reader_metrics = metrics
        self._switch: Timer | None = None
        metrics.name_model(follower.settings)
        metrics.parts.set(part.of)

    def _has_vacancy(self) -> bool:
        is_waiting = self._switch and not self._switch.is_due
        return not is_waiting and has_vacancy(self._client, self._checkpoints.keys)

    def _check_model(self) -> None:
        settings = self._follower.settings
        keys = self._checkpoints.keys
        if settings.model.name != keys.model:
            self._checkpoints = Checkpoints(self._client, Keys(settings, keys.shard, keys.part))
            self._switch = Timer(self._clock, _SWITCH_SECONDS) if self._standing_by else None
            self._reader_metrics.name_model(settings)
        super()._check_model()
        _check_promotion(settings, self._checkpoints)

    def _take_over(self) -> ActiveLoop:
        return ReaderLoop(self._follower, self._checkpoints, self._reader_metrics, self._clock)


class ReaderLoop:
    """A reader's work, from loading the model until it stops or loses its place."""

    def __init__(
        self, follower: SettingsFollower, checkpoints: Checkpoints, metrics: ReaderMetrics, clock: Clock
    ) -> None:
        self._follower = follower
        self._settings = follower.settings  # those that the lists are made under
        self._checkpoints = checkpoints
        self._metrics = metrics
        self._clock = clock
        self._store = ListStore(checkpoints.client, checkpoints.keys, self._settings.redis.declared_keys)
        self._check = Timer(clock, _CHECK_SECONDS)
        self._idle_check = Timer(clock, _IDLE_CHECK_SECONDS)
        self._checked = 0, (0, 0)  # the feed's sequence and the mark, at the last check
        self._model = Follower(Reader.NAME, partial(log.info, "%s"))
        self._scheduler: ListScheduler
        self._challengers = Challengers(compile_for_reader, clock)
        self._arms: object = None  # what the scheduler was made for
        self._published_id = ""  # of the last model that it loaded

    @property
    def problem(self) -> str | None:
        return self._model.problem

    @property
    def _replica(self) -> Replica | None:
        return self._model.replica

    def work(self) -> float:
        self._follow_settings()
        if not self._model.is_following:
            self._load()
        replica = self._replica
        if replica is None:
            return _RETRY_SECONDS
        wait_seconds = min(
            self._scheduler.idle_seconds(),
            self._next_check(replica).seconds_left,
            _CHALLENGED_WAIT_SECONDS if self._challengers.models else _WAIT_SECONDS,
        )
        self._publish_updates(replica, wait_seconds)
        return 0.0 if self._model.is_following else min(wait_seconds, _RETRY_SECONDS)

    def finish(self) -> None:
        if self._replica:
            self._mark(self._replica)
        if self._published_id:
            self._store.ownership.release()

    def _follow_settings(self) -> None:
        """The copy of the model stays. A new scheduler writes every list again, if the rules have changed."""
        settings = self._follower.settings
        if settings is self._settings:
            return
        if settings.model.name != self._checkpoints.keys.model:
            raise NotPromotedError(f"The model {settings.model.name!r} is promoted now.")
        if self._replica and _digest_of_rules(settings) != _digest_of_rules(self._settings):
            self._replica.use_settings(settings)
            compile_for_reader(self._replica.settings)
            self._challengers.use_settings(settings)
            self._schedule(self._replica)
        self._settings = settings

    def _publish_updates(self, replica: Replica, wait_seconds: float) -> None:
        """The path of an event through the reader."""
        for update in self._model.read(wait_seconds):  # the facts, and the factors that came with them
            self._scheduler.note(update)  # the event's user joins the queue
        self._follow_experiment(replica)
        if self._next_check(replica).is_due:
            self._check_head(replica)
        self._scheduler.work()  # what must go, trending, the users who are due, and else idle users' lists

    def _follow_experiment(self, replica: Replica) -> None:
        """Other arms need other lists. A new scheduler goes on from the last mark, as after a restart."""
        user_ids = self._challengers.follow(replica)
        if user_ids:
            self._scheduler.note_challengers(user_ids)
        if self._arms != self._present_arms(replica):
            self._schedule(replica)

    def _present_arms(self, replica: Replica) -> object:
        return replica.model.enrolment.running, set(self._challengers.models)

    def _schedule(self, replica: Replica) -> None:
        self._store.ownership.mark_rules(_digest_of_rules(replica.settings))
        context = ListContext(replica, self._store, self._metrics, self._clock, self._challengers.models)
        self._scheduler = ListScheduler(replica, context)
        self._arms = self._present_arms(replica)
        if self._follower.version and _has_idle_fatigue(replica.settings):
            log.warning("`fatigue` needs events.impressions, so no item rests. Set it with `config apply`.")
        self._metrics.arm_blocked.clear()
        plan = replica.model.enrolment.running
        if plan:
            for position, arm in enumerate(plan.arms):
                self._metrics.arm_blocked.labels(plan.name, arm.name).set(position not in context.served_arms[MAIN])
                if position not in context.served_arms[MAIN] and arm.kind == "list":
                    log.warning("The settings lack the arm %s, so its users get the main list.", printable(arm.name))

    def _next_check(self, replica: Replica) -> Timer:
        sequence, mark = self._checked
        is_idle = replica.feed.sequence == sequence and self._scheduler.published() == mark
        return self._idle_check if is_idle else self._check

    def _check_head(self, replica: Replica) -> None:
        self._model.check()
        self._mark(replica)
        self._checked = replica.feed.sequence, self._scheduler.published()
        self._check.restart()
        self._idle_check.restart()

    def _load(self) -> None:
        """Until a later checkpoint can be loaded, the reader goes on with the replica that it has."""
        if not self._published_id:  # before the claim, while the reader before this one is still at work
            _check_promotion(self._settings, self._checkpoints)
        head = head_after_compiling(self._checkpoints, self._settings, compile_for_reader)
        if head.manifest and not self._replica:  # a trainer stores its settings before any checkpoint
            self._follower.refresh(self._checkpoints.client, at_once=True)
            if self._follower.settings is not self._settings:
                return
        if self._model.can_load(self._checkpoints, head, bool(self._follower.version)):
            with suppress(SupersededError):
                self._replace_replica(head)

    def _replace_replica(self, head: Head) -> None:
        if self._replica:  # two copies would take twice the memory, and no list is written while one loads
            self._model.replica = None
            del self._scheduler
        replica = Replica(self._settings, self._checkpoints, head)
        if not self._published_id:  # only now, so that a reader with nothing to publish displaces nobody
            self._claim()
        self._schedule(replica)
        self._model.adopt(replica)
        for timer in self._check, self._idle_check:
            timer.expire()  # the mark may be ahead of this copy, and must come down before any list is written
        self._metrics.loads.inc()
        self._metrics.name_model(replica.settings)
        if self._published_id != replica.model_id:
            title = model_title(replica.settings, self._checkpoints.keys.shard)
            part = self._checkpoints.keys.part
            title = (f"part {part.number}/{part.of} of " if part.of > 1 else "") + title
            log.info("Publishing %s, from %s events.", title, f"{replica.model.clock:,}")
        self._published_id = replica.model_id

    def _claim(self) -> None:
        """The first model to be published counts as promoted. Of two that try at once, one stands by."""
        _check_promotion(self._settings, self._checkpoints)
        write_promotion(self._checkpoints.client, self._settings, Promotion(self._settings.model.name))
        _check_promotion(self._settings, self._checkpoints)
        self._store.ownership.claim()

    def _mark(self, replica: Replica) -> None:
        vitals = self._metrics.vitals(self._clock.monotonic()).encode()
        self._store.ownership.mark_published(replica.model_id, *self._scheduler.published(), vitals)


def readers(
    given: Given,
    client: Client,
    registry: CollectorRegistry,
    chosen: Collection[int],
    part: ReaderPart = WHOLE,
    prepare: Callable[[], None] = lambda: None,
) -> ShardSupervisor:
    """The readers of the chosen shards or, if none is chosen, of all."""
    follower = SettingsFollower(given, PUBLISH, time)

    @contextmanager
    def make_service(shard: Shard) -> Iterator[Reader]:
        metrics = ReaderMetrics(registry, shard.number if shard.of > 1 else None)
        try:
            yield Reader(follower, client, metrics, shard=shard.number, part=part)
        finally:
            metrics.remove()

    return ShardSupervisor(Reader.NAME, StoredShards(follower, client, chosen), make_service, prepare)
