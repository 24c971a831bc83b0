"""Writes a user's list again when they tire of an item, and when one of their rests ends."""

import math

import numpy as np

from bpr_stream.model.table import Table
from bpr_stream.records import Rows
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.list_set import ListSet

_BATCH_USERS = 128
_CATCH_UP_SHARE = 0.25  # of the time, for the users whose impressions came before this reader started
_CHECK_SECONDS = 1.0
_NO_USERS = np.empty(0, np.int32)


class Rests:
    """It stores nothing in Redis: a reader that starts writes the list of every user who has had impressions."""

    ops = None  # no control message waits for it

    def __init__(self, context: ListContext, lists: ListSet) -> None:
        self._clock = context.clock
        self._exposure = context.model.exposure
        self._lists = lists
        # Of every list, as an experiment may put a named list under the main key.
        self._rules = {rules.fatigue for rules in context.settings.lists.rules.values() if rules.fatigue}
        self._changes_seen: int | None = None
        self._urgent = _NO_USERS
        self._earlier = _NO_USERS
        self._ends_at = Table(np.int64)  # by user: their next rest's end, or 0
        self._first_end = math.inf
        self._catch_up_at = 0.0
        self._check_at = 0.0

    @property
    def due_at(self) -> float:
        if self._lists.watch.problem:
            return math.inf
        if len(self._urgent) or self._changes_seen != self._exposure.changes.position:
            return 0.0
        first_end = max(self._check_at, self._clock.monotonic() + self._first_end - self._clock.time())
        is_over = self._first_end <= self._clock.time() and self._check_at <= self._clock.monotonic()
        return 0.0 if is_over else min(first_end, self._catch_up_at if len(self._earlier) else math.inf)

    def work(self) -> None:
        start = self._clock.monotonic()
        if not len(self._urgent):
            self._collect()
        if len(self._urgent):
            self._publish(self._urgent[:_BATCH_USERS])
            self._urgent = self._urgent[_BATCH_USERS:]
        elif len(self._earlier) and start >= self._catch_up_at:
            self._publish(self._earlier[:_BATCH_USERS])
            self._earlier = self._earlier[_BATCH_USERS:]
            self._catch_up_at = start + (self._clock.monotonic() - start) / _CATCH_UP_SHARE

    def _collect(self) -> None:
        fatigued = self._exposure.changes.since(self._changes_seen)
        now = self._clock.time()
        self._changes_seen = self._exposure.changes.position
        if fatigued is None:
            fatigued = _NO_USERS
            self._earlier = self._exposure.users
        if self._first_end <= now and self._check_at <= self._clock.monotonic():
            ends_at = self._ends_at.data
            self._check_at = self._clock.monotonic() + _CHECK_SECONDS
            ended = np.flatnonzero((ends_at > 0) & (ends_at <= now)).astype(np.int32)
            later = ends_at[ends_at > now]
            fatigued = np.concatenate([fatigued, ended])
            self._first_end = float(later.min()) if len(later) else math.inf
        self._urgent = np.unique(fatigued)

    def _publish(self, users: Rows) -> None:
        now = self._clock.time()  # from before the ranking, so that a rest which ends meanwhile is not missed
        self._lists.publish(users)
        impression_counts = self._exposure.impression_counts(users)
        never = np.iinfo(np.int64).max
        ends_at = np.full(len(users), never)
        for rule in self._rules:
            rests = self._exposure.rests(impression_counts, rule, now)
            np.minimum.at(ends_at, rests["owner"], rests["time"] + rule.rest_seconds)
        self._ends_at.grow(int(users.max()) + 1)
        self._ends_at.data[users] = ends_at * (ends_at < never)
        if ends_at.min() < never:
            self._first_end = min(self._first_end, float(ends_at.min()))
