"""Keeps the server's copy of one shard up to date, from the checkpoints and the feed."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from prometheus_client import CollectorRegistry

from bpr_stream.errors import StoredModelError
from bpr_stream.lists.make import Lists
from bpr_stream.records import Shard
from bpr_stream.services.challengers import Challengers
from bpr_stream.services.metrics import ServerMetrics
from bpr_stream.services.server.copies import Copies
from bpr_stream.services.service import ActiveLoop, Service, Timer, model_title
from bpr_stream.services.settings_follower import SettingsFollower
from bpr_stream.services.stored_shards import StoredShards
from bpr_stream.services.supervisor import ShardSupervisor
from bpr_stream.services.warm_up import compile_for_server, prepare_scopes
from bpr_stream.store.checkpoint import Checkpoints, SupersededError
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import Role
from bpr_stream.store.connection import Client
from bpr_stream.store.follower import Follower, head_after_compiling
from bpr_stream.store.keys import Keys
from bpr_stream.store.replica import Replica

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.1
_CHECK_SECONDS = 1.0
_UNREADABLE_SECONDS = 2.0


class ShardServer(Service):
    """Keeps one shard's copy for the server. It takes no place from anyone, and so never stands by."""

    NAME = "server"

    def __init__(
        self, follower: SettingsFollower, client: Client, metrics: ServerMetrics, copies: Copies, shard: Shard
    ) -> None:
        super().__init__(follower, Checkpoints(client, Keys(follower.settings, shard.number)), metrics)
        self._following = _FollowLoop(follower, self._checkpoints, metrics, copies, shard)
        metrics.name_model(follower.settings)

    def _take_over(self) -> ActiveLoop:
        return self._following


class _FollowLoop:
    def __init__(
        self, follower: SettingsFollower, checkpoints: Checkpoints, metrics: ServerMetrics, copies: Copies, shard: Shard
    ) -> None:
        self._follower = follower
        self._settings = follower.settings  # those of the copy
        self._checkpoints = checkpoints
        self._metrics = metrics
        self._copies = copies
        self._shard = shard
        self._check = Timer(time, _CHECK_SECONDS)
        self._model = Follower(ShardServer.NAME, partial(log.info, "%s"), copies.lock)
        self._challengers = Challengers(compile_for_server, time, copies.lock)
        self._damage: str | None = None

    @property
    def problem(self) -> str | None:
        return self._model.problem

    def work(self) -> float:
        replica = self._model.replica
        try:
            if replica:
                self._follow_settings(replica)
            if replica and self._model.is_following:
                self._follow(replica)
            else:
                self._load()
                return 0.0 if self._model.is_following else _WAIT_SECONDS
        except SupersededError:
            pass
        except StoredModelError as error:
            if not self._copies.shards:
                raise
            if self._damage != str(error):
                log.warning("%s The server answers from the copy that it has.", error)
            self._damage = str(error)
            self._model.reload("the stored one cannot be read")
            return _UNREADABLE_SECONDS
        return 0.0

    def finish(self) -> None:
        """There is nothing to save."""

    def _follow(self, replica: Replica) -> None:
        for _ in self._model.read(_WAIT_SECONDS if replica.model.enrolment.running else self._check.seconds_left):
            pass
        self._metrics.events.set(replica.model.clock)
        self._challengers.follow(replica)
        if self._check.is_due:
            name = self._follower.settings.model.name
            if name != self._checkpoints.keys.model:
                self._model.reload(f"{name!r} is promoted")
            replica.erasures.refresh(self._copies.lock)
            self._model.check()
            self._check.restart()

    def _follow_settings(self, replica: Replica) -> None:
        """Also while the copy is not kept up, as it goes on answering."""
        settings = self._follower.settings
        if settings is not self._settings and settings.model.name == replica.settings.model.name:
            with self._copies.lock:
                replica.use_settings(settings)
            self._challengers.use_settings(settings)
            self._copies.put(self._shard, self._lists_of(replica))
            self._settings = settings

    def _lists_of(self, replica: Replica) -> Lists:
        old = self._copies.of(self._shard)
        columns = old.scopes.columns if old and old.model is replica.model else None
        lists = Lists(replica.model, self._challengers.models, columns=columns)
        prepare_scopes(lists, time.time())
        return lists

    def _load(self) -> None:
        """The old copy answers until the new one has caught up, so answers neither pause nor go back."""
        client = self._checkpoints.client
        old = self._model.replica
        self._checkpoints = Checkpoints(client, Keys(self._follower.settings, self._shard.number))
        head = head_after_compiling(self._checkpoints, self._follower.settings, compile_for_server)
        if head.manifest:
            self._follower.refresh(client, at_once=True)  # a trainer stores its settings before any checkpoint
        else:
            self._copies.put(self._shard, None)
        settings = self._follower.settings
        if settings.model.name != self._checkpoints.keys.model:
            return
        if not self._model.can_load(self._checkpoints, head, bool(self._follower.version)):
            return
        if head.manifest and head.manifest.shards != self._shard.of:  # the supervisor is about to notice
            return
        replica = Replica(settings, self._checkpoints, head)
        lists = self._lists_of(replica)
        replica.catch_up(head)  # if the feed breaks off, the follower finds that too
        self._copies.put(self._shard, lists)
        self._model.adopt(replica)
        self._settings = settings
        self._damage = None
        self._metrics.loads.inc()
        self._metrics.events.set(replica.model.clock)
        self._metrics.name_model(replica.settings)
        if old is None or old.model_id != replica.model_id:
            title = model_title(replica.settings, self._shard.number)
            log.info("Serving %s, from %s events.", title, f"{replica.model.clock:,}")


class ShardServers(ShardSupervisor):
    """Runs one `ShardServer` for each shard of the model in Redis."""

    def __init__(self, given: Given, client: Client, registry: CollectorRegistry, role: Role) -> None:
        self.copies = Copies()
        follower = SettingsFollower(given, role, time)

        @contextmanager
        def make_service(shard: Shard) -> Iterator[ShardServer]:
            metrics = ServerMetrics(registry, shard.number if shard.of > 1 else None)
            try:
                yield ShardServer(follower, client, metrics, self.copies, shard)
            finally:
                metrics.remove()

        super().__init__(ShardServer.NAME, StoredShards(follower, client), make_service)

    @property
    def problem(self) -> str | None:
        """A server that has a copy is ready. Otherwise an outage of Redis would take every server out of service."""
        return None if self.copies.shards else super().problem or "starting"
