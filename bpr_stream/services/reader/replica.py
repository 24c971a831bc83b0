"""A checkpoint and the feed after it in, an up-to-date copy of the model out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpr_stream.persist.checkpoint import Checkpoints, Head, SupersededError
from bpr_stream.persist.feed import Feed, FeedBrokenError
from bpr_stream.persist.manifest import FACTORS, Layer, Manifest
from bpr_stream.records import Longs, Rows
from bpr_stream.services.sections import load, served_sections
from bpr_stream.settings import Settings
from bpr_stream.state.batch import Change
from bpr_stream.state.model import Model
from bpr_stream.state.table import restore_parts


class FeedUpdate(NamedTuple):
    """Some events, and what else came with them."""

    users: Rows
    clocks: Longs  # after each event
    record_times_ms: Longs  # 0 if unknown
    change: Change | None = None


class Replica:
    def __init__(self, settings: Settings, checkpoints: Checkpoints, head: Head, manifest: Manifest) -> None:
        self.checkpoints = checkpoints
        self.settings, self.model_id = manifest.for_reading(settings), manifest.model_id
        self._stored_settings = manifest.settings
        self.model = Model(self.settings)
        load(checkpoints, manifest.layers, served_sections(self.model))
        self.feed = Feed(checkpoints.client, checkpoints.keys, head)
        self._note_saved()

    def users_seen_after(self, clock: int) -> FeedUpdate:
        last_seen = self.model.history.users.data["last_seen"]
        users = np.flatnonzero(last_seen > clock).astype(np.int32)
        users = users[np.argsort(last_seen[users])]
        return FeedUpdate(users, last_seen[users], np.zeros(len(users), np.int64))

    def read(self, wait_seconds: float) -> Iterator[FeedUpdate | None]:
        """Apply the feed's next entries, and yield for each its events, or None if only factors changed."""
        for entry in self.feed.read(wait_seconds):
            if isinstance(entry, Layer):
                self._read_factors(entry)
                yield None
            else:
                change = self.model.follow(entry)
                events = change.batch.events
                restore_parts(self.model.factor_parts, entry)
                clocks = np.arange(1 - len(events), 1) + self.model.clock
                yield FeedUpdate(events["user"], clocks, entry["record_times_ms"], change)

    def _read_factors(self, layer: Layer) -> None:
        try:
            manifest = self.checkpoints.head().manifest
            if manifest is None or manifest.settings != self._stored_settings:
                raise FeedBrokenError("the model's settings have changed")
            load(self.checkpoints, [layer], {FACTORS: self.model.factor_parts})
        except SupersededError:
            raise FeedBrokenError("the reader has fallen behind") from None
        self._note_saved()

    def _note_saved(self) -> None:
        """Later events may yet be learned again, in another order."""
        self.saved_clock, self.saved_ops = self.model.clock, self.model.ops
