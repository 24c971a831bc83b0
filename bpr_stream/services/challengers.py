"""Follows the other models that the running experiment's `model:NAME` arms name."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial

from bpr_stream.background import in_background
from bpr_stream.errors import StoredModelError
from bpr_stream.lists.arms import challenger_names
from bpr_stream.model.model import Model
from bpr_stream.services.service import Clock, Timer
from bpr_stream.settings import Settings
from bpr_stream.store.follower import Follower, head_after_compiling
from bpr_stream.store.pending_erasures import NO_LOCK
from bpr_stream.store.replica import Replica
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.text.safe import printable

log = logging.getLogger(__name__)
_CHECK_SECONDS = 1.0


class Challengers:
    """Keeps a replica of each such model. It loads in the background, so the published model's lists stay fresh."""

    def __init__(
        self, compile_for: Callable[[Settings], None], clock: Clock, lock: AbstractContextManager[object] = NO_LOCK
    ) -> None:
        """`lock` is held while a model changes."""
        self.models: dict[str, Model] = {}  # by name. A copy stays until another takes its place.
        self._compile_for = compile_for
        self._lock = lock
        self._check = Timer(clock, _CHECK_SECONDS)
        self._followers: dict[str, Follower] = {}
        self._loading: dict[str, Future[Replica | None]] = {}
        self._problems: dict[str, str] = {}

    def follow(self, published: Replica) -> list[str]:
        """Catch up, without waiting. Returns the ids of the users who have new events in any of the models."""
        names = challenger_names(published.model.enrolment.running, published.settings.model.name)
        if not (names or self._followers):
            return []
        with self._lock:
            for by_name in self.models, self._followers, self._loading, self._problems:
                for name in by_name.keys() - names:
                    del by_name[name]
        is_due = self._check.is_due
        user_ids = []
        for name in names:
            try:
                user_ids += self._follow(name, published, is_due)
            except StoredModelError as error:
                self._warn(name, str(error))
                self._followers[name].reload(str(error))
        if is_due:
            self._check.restart()
        return user_ids

    def use_settings(self, settings: Settings) -> None:
        """The published model's rules hold in every arm."""
        with self._lock:
            for name, follower in self._followers.items():
                if follower.replica:
                    follower.replica.use_settings(settings.replace({"model.name": name}))
            self._loading.clear()

    def _follow(self, name: str, published: Replica, is_due: bool) -> list[str]:
        is_new = name not in self._followers
        follower = self._followers.setdefault(name, Follower("arm", partial(self._report, name), self._lock))
        if not follower.is_following:
            self._load(name, published, is_due or is_new)
            return []
        user_ids = []
        for update in follower.read(0):
            if update:
                user_ids += self.models[name].user_ids.at(update.users.tolist())
        if is_due:
            follower.check()
        return user_ids

    def _load(self, name: str, published: Replica, may_begin: bool) -> None:
        follower = self._followers[name]
        if name not in self._loading and may_begin:
            self._loading[name] = in_background(lambda: self._replica_of(name, follower, published))
        if name not in self._loading or not self._loading[name].done():
            return
        replica = self._loading.pop(name).result()
        if replica:
            if self._problems.pop(name, None) or name not in self.models:
                log.info("Following the model %r too, for the experiment.", name)
            follower.adopt(replica)
            with self._lock:
                self.models[name] = replica.model

    def _replica_of(self, name: str, follower: Follower, published: Replica) -> Replica | None:
        model = StoredModel(published.checkpoints.client, published.settings).named(name)
        checkpoints = model.shard(published.checkpoints.keys.shard)
        head = head_after_compiling(checkpoints, model.settings, self._compile_for)
        if head.manifest and head.manifest.shards != model.settings.scale.shards:
            raise StoredModelError(f"The model {name!r} must have as many shards as the published one.")
        return Replica(model.settings, checkpoints, head) if follower.can_load(checkpoints, head) else None

    def _report(self, name: str, problem: str) -> None:
        """A feed breaks whenever its trainer restarts, so that alone is no reason to warn."""
        follower = self._followers.get(name)
        if follower and not follower.is_following:
            self._warn(name, problem)

    def _warn(self, name: str, problem: str) -> None:
        if self._problems.get(name) != problem:
            log.warning("The arm model:%s cannot be kept up to date. %s", printable(name), printable(problem))
        self._problems[name] = problem
