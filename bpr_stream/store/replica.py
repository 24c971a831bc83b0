"""A copy of one shard's model, loaded from a checkpoint and kept up to date from the feed. It writes nothing."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import numpy as np

from bpr_stream.model.batch import Batch, Change
from bpr_stream.model.feed_entry import FeedEntry
from bpr_stream.model.model import Model
from bpr_stream.model.table import MissingArrayError, Part, restore_parts
from bpr_stream.records import Longs, Rows
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints, Head, SupersededError
from bpr_stream.store.feed import Entry, FactorPage, Feed, FeedBrokenError
from bpr_stream.store.layers import sections_of
from bpr_stream.store.manifest import FACTORS, FACTS, Manifest, stored_settings
from bpr_stream.store.pending_erasures import NO_LOCK, PendingErasures


class Learning(Protocol):
    """A model with the state that only learning needs."""

    model: Model
    parts: dict[str, Part]

    def learn(self, batch: Batch) -> None: ...


NewLearner = Callable[[Manifest], Learning]  # makes an empty model that suits the manifest


class FeedUpdate(NamedTuple):
    """Some events, and what else came with them."""

    users: Rows
    clocks: Longs  # after each event
    record_times_ms: Longs  # 0 if unknown
    change: Change | None = None


class Replica:
    """One shard's model, as the reader, the server and the commands hold it.

    It knows nobody whom any model's trainer has erased, unless it is asked to be `as_stored`. With `new_learner`, it
    also loads what learning needs, so that the model can go on from here.
    """

    def __init__(
        self,
        settings: Settings,
        checkpoints: Checkpoints,
        head: Head,
        new_learner: NewLearner | None = None,
        as_stored: bool = False,
    ) -> None:
        manifest = head.manifest or checkpoints.manifest()
        self.checkpoints = checkpoints
        self.model_id = manifest.model_id
        self._learner = new_learner(manifest) if new_learner else None
        if self._learner:
            self.model = self._learner.model
            checkpoints.load(manifest, sections_of(self.model, self._learner.parts))
        else:
            self.model = Model(manifest.for_reading(settings))
            checkpoints.load(manifest, {FACTS: self.model.fact_parts, FACTORS: self.model.factor_parts})
        self.erasures = PendingErasures(self.model, checkpoints)
        if not as_stored:
            self.erasures.begin(manifest)
        self.feed = Feed(checkpoints, head, manifest)
        self._note_saved()

    @property
    def settings(self) -> Settings:
        return self.model.settings

    def use_settings(self, settings: Settings) -> None:
        """Go on under these settings, but for those that the checkpoint fixes. Make new `Lists` afterwards."""
        self.model.settings = settings.replace(stored_settings(self.settings))

    def users_seen_after(self, clock: int) -> FeedUpdate:
        last_seen = self.model.history.users.data["last_seen"]
        users = np.flatnonzero(last_seen > clock).astype(np.int32)
        users = users[np.argsort(last_seen[users])]
        return FeedUpdate(users, last_seen[users], np.zeros(len(users), np.int64))

    def apply(self, entry: Entry, lock: AbstractContextManager[object] = NO_LOCK) -> FeedUpdate | None:
        """Returns the entry's events, or None for a part of a checkpoint, which brings only factors.

        `lock` is held while the model changes, and never while Redis is waited for.
        """
        if isinstance(entry, FactorPage):
            self._read_factors(entry, lock)
            return None
        if not isinstance(entry, FeedEntry):
            self._note_saved()
            return None
        with lock:
            change = self.erasures.follow(entry)
        batch = entry.batch
        # The feed brings what was learned of the events. But a learner would go on replaying freed or merged rows.
        self._tell_learner(
            Batch(gone_users=batch.gone_users, gone_items=batch.gone_items, effects=batch.effects, joins=change.joins)
        )
        clocks = np.arange(1 - len(batch.events), 1) + self.model.clock
        return FeedUpdate(batch.events["user"], clocks, entry.record_times_ms, change)

    def catch_up(self, head: Head) -> str | None:
        """Follow the feed at least as far as that head. Returns why not, if the feed breaks off before."""
        try:
            while self.feed.sequence < head.sequence:
                for entry in self.feed.read(0):
                    self.apply(entry)
        except FeedBrokenError as error:
            return str(error)
        return None

    def detach(self) -> None:
        """Erase those whom the trainer has yet to erase. The replica cannot follow the feed afterwards."""
        for batch in self.erasures.apply():
            self._tell_learner(batch)

    def _tell_learner(self, batch: Batch) -> None:
        if self._learner:
            self._learner.learn(batch)

    def _read_factors(self, page: FactorPage, lock: AbstractContextManager[object]) -> None:
        try:
            arrays = self.checkpoints.announced_page(page.key)
            with lock:
                restore_parts(self.model.factor_parts, arrays)
        except SupersededError:
            raise FeedBrokenError("the reader has fallen behind") from None
        except MissingArrayError:  # loading the whole checkpoint names what it lacks
            raise FeedBrokenError("a checkpoint is damaged") from None

    def _note_saved(self) -> None:
        """A checkpoint holds all so far. Later events may yet be learned again, in another order."""
        self.saved_clock = self.model.clock
        self.saved_ops = self.model.ops
