"""Keeps erased people out of a replica whose own trainer has not yet erased them, as it lags or is down."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from bpr_stream.events.erasures import Erasures, hash_of, is_inherited
from bpr_stream.model.batch import Batch, Change
from bpr_stream.model.control import apply_ops, removal_of, rows_of_id, rows_of_person
from bpr_stream.model.feed_entry import FeedEntry
from bpr_stream.model.model import Model
from bpr_stream.model.table import Table
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.erased import ErasureLog, applied_erasures
from bpr_stream.store.manifest import Manifest

NO_LOCK = nullcontext()


class PendingErasures:
    """The erasures that Redis has and the model lacks.

    These people's rows lose their ids, so that no query finds them. The rest stays, as the feed may still build on it.
    """

    def __init__(self, model: Model, checkpoints: Checkpoints) -> None:
        self._model = model
        self._checkpoints = checkpoints
        self._log = ErasureLog(checkpoints.client, checkpoints.keys)
        self._applied = Erasures()
        self._times_us: dict[int, int] = {}  # of the pending ones, by hash
        self._named: dict[int, str] = {}  # their ids, as far as the model has them
        self._hashes: Table | None = None  # by user row; not kept until an erasure is pending
        self._taken_out: dict[int, str] = {}  # the ids that are missing from the model, by row
        self.user_ids: set[str] = set()  # every id of these people

    def begin(self, manifest: Manifest) -> None:
        """Call it once the model is loaded from this manifest's checkpoint."""
        recorded = Erasures(self._log.read())
        self._applied = applied_erasures(self._checkpoints, manifest, recorded)
        self._add(recorded.times_us)

    def refresh(self, lock: AbstractContextManager[object] = NO_LOCK) -> None:
        """Take in what Redis has recorded since. `lock` is held while the model changes."""
        times_us = self._log.read()
        with lock:
            self._add(times_us)

    def follow(self, entry: FeedEntry) -> Change:
        """Let the model follow the entry exactly as its trainer made it."""
        batch = entry.batch
        self._put_ids_back()
        change = self._model.follow(entry)
        if batch.effects and batch.effects.erased:
            self._applied.update(dict(batch.effects.erased))
            self._times_us = self._applied.missed(self._times_us).times_us
            self._named = {value: user_id for value, user_id in self._named.items() if value in self._times_us}
        if self._hashes and len(batch.new_users):
            hashes = [hash_of(user_id) for user_id in entry.new_user_ids]
            self._hashes.grow(len(self._model.user_ids.texts))
            self._hashes.data[list(batch.new_users)] = hashes
            pairs = zip(hashes, entry.new_user_ids, strict=True)
            self._named |= {value: user_id for value, user_id in pairs if value in self._times_us}
        self._take_ids_out()
        return change

    def apply(self) -> Iterator[Batch]:
        """Erase these people for good, as their trainer will. A user who came back after their erasure stays."""
        self._put_ids_back()
        model = self._model
        pending = sorted((user_id, self._times_us[value]) for value, user_id in self._named.items())
        known = [(user_id, time_us) for user_id, time_us in pending if user_id in model.user_ids]
        ops = [removal_of(model, user_id, not is_inherited(time_us)) for user_id, time_us in known]
        return apply_ops(model, ops)

    def _add(self, times_us: Mapping[int, int]) -> None:
        missed = self._applied.missed(times_us).times_us
        if not missed:
            return
        self._times_us |= {value: max(time_us, self._times_us.get(value, time_us)) for value, time_us in missed.items()}
        self._put_ids_back()
        texts = self._model.user_ids.texts
        if not self._hashes:
            self._hashes = Table(np.uint64, len(texts))
            self._hashes.data[:] = np.fromiter(map(hash_of, texts), np.uint64, len(texts))
        rows = np.flatnonzero(np.isin(self._hashes.data, np.fromiter(missed, np.uint64)))
        self._named |= {hash_of(texts[row]): texts[row] for row in rows.tolist() if texts[row]}
        self._take_ids_out()

    def _take_ids_out(self) -> None:
        if not (self._named or self.user_ids):
            return
        ids = self._model.user_ids
        for value, user_id in self._named.items():
            rows_of = rows_of_id if is_inherited(self._times_us[value]) else rows_of_person
            self._taken_out |= {row: ids.texts[row] for row in rows_of(self._model, user_id).tolist()}
        self.user_ids = set(self._taken_out.values())
        ids.put(list(self._taken_out), [""] * len(self._taken_out))

    def _put_ids_back(self) -> None:
        if self._taken_out:
            self._model.user_ids.put(list(self._taken_out), list(self._taken_out.values()))
            self._taken_out = {}
