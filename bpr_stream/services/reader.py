"""The reader: a model in Redis in, top-N lists in Redis out. It needs no Kafka and learns nothing."""

import logging
import time

from bpr_stream.metrics import ReaderMetrics
from bpr_stream.persist.checkpoint import Checkpoints, SupersededError
from bpr_stream.persist.connection import Client
from bpr_stream.persist.feed import FeedBrokenError
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.lists import ListStore
from bpr_stream.services.follower import Follower
from bpr_stream.services.lists.publisher import Publisher
from bpr_stream.services.lists.writer import ListWriter
from bpr_stream.services.rehearsal import rehearse
from bpr_stream.services.service import Clock, Service, Term, Timer, model_title
from bpr_stream.settings import Settings

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.1
_CHECK_SECONDS = 0.5


class Reader(Service):
    NAME = "reader"

    def __init__(
        self, settings: Settings, client: Client, metrics: ReaderMetrics, clock: Clock = time, shard: int = 0
    ) -> None:
        self._checkpoints = Checkpoints(client, Keys(settings, shard))
        super().__init__(client, self._checkpoints.keys.reader, metrics, clock)
        self._settings, self._reader_metrics = settings, metrics
        metrics.name_model(settings)

    def _take_over(self) -> Term:
        return _ReaderTerm(self._settings, self._checkpoints, self._reader_metrics, self._clock)


class _ReaderTerm:
    def __init__(self, settings: Settings, checkpoints: Checkpoints, metrics: ReaderMetrics, clock: Clock) -> None:
        self._settings, self._checkpoints, self._metrics, self._clock = settings, checkpoints, metrics, clock
        self._store = ListStore(checkpoints.client, checkpoints.keys)
        self._check = Timer(clock, _CHECK_SECONDS)
        self._follower: Follower | None = None
        self._publisher: Publisher
        self._broken = False
        self._warning: str | None = None
        self.problem: str | None = "starting"

    def work(self) -> float:
        if self._follower is None or self._broken:
            self._load()
        follower = self._follower
        if follower is None:
            return _WAIT_SECONDS
        wait_seconds = min(self._publisher.idle_seconds(), _WAIT_SECONDS)
        try:
            if not self._broken:
                self._follow(follower, wait_seconds)
            if self._check.is_due:
                head = self._checkpoints.head()
                follower.feed.check(head)
                self._warn(head.manifest.repeats_warning(self._settings) if head.manifest else None)
        except FeedBrokenError as error:
            if not self._broken:
                log.info("The reader loads the model again: %s.", error)
            self._broken, self.problem = True, f"waiting for a checkpoint: {error}"
        if self._check.is_due:
            self._mark(follower)
            self._check.restart()
        self._publisher.work()
        return wait_seconds if self._broken else 0.0

    def finish(self) -> None:
        if self._follower:
            self._mark(self._follower)
            self._store.ownership.release()

    def _follow(self, follower: Follower, wait_seconds: float) -> None:
        for arrivals in follower.read(wait_seconds):
            self._publisher.note(arrivals)

    def _load(self) -> None:
        head, old = self._checkpoints.head(), self._follower
        if head.manifest and not old:  # before the claim, while the reader before this one is still at work
            stored = head.manifest.for_reading(self._settings).model
            rehearse(stored.kind, stored.factors)
            head = self._checkpoints.head()  # compiling takes longer than a checkpoint stays
        if head.manifest is None:
            problem = f"Redis holds no model {self._settings.model.name!r} yet"
            if shard := self._checkpoints.keys.shard:
                problem = f"Redis holds no shard {shard} of the model {self._settings.model.name!r} yet"
            if self.problem != problem:
                log.info("%s. The reader waits for a trainer.", problem)
            self.problem = problem
            return
        if old and head.owner == old.feed.owner and head.position <= old.feed.sequence < head.sequence:
            return  # no checkpoint reaches past the gap yet
        try:
            follower = Follower(self._settings, self._checkpoints, head, head.manifest)
        except SupersededError:
            return
        if old is None:  # only now, so that a reader with nothing to publish displaces nobody
            self._store.claim()
        publisher = Publisher(follower, ListWriter(follower, self._store, self._metrics, self._clock))
        self._follower, self._publisher, self._broken, self.problem = follower, publisher, False, None
        self._check.expire()  # the mark may be ahead of this copy, and must come down before any list is written
        self._metrics.loads.inc()
        self._metrics.name_model(follower.settings)
        if old is None or old.model_id != follower.model_id:
            title = model_title(follower.settings, self._checkpoints.keys.shard)
            log.info("Publishing %s, from %s events.", title, f"{follower.model.clock:,}")

    def _warn(self, warning: str | None) -> None:
        if warning and warning != self._warning:
            log.warning("%s", warning)
        self._warning = warning

    def _mark(self, follower: Follower) -> None:
        self._store.mark_published(follower.model_id, *self._publisher.published())
