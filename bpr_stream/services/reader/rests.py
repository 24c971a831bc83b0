"""Makes a user's lists due when they tire of an item, and when one of their rests ends."""

import math

import numpy as np

from bpr_stream.model.table import Table
from bpr_stream.records import Rows
from bpr_stream.services.reader.agenda import Priority, Task
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.due_users import DueUsers

_CHECK_SECONDS = 1.0
_NOTED_USERS = 4096  # at a time


class Rests(Task):
    """It stores nothing in Redis: in a reader that starts, every user who has had impressions is `overdue`."""

    PRIORITY = Priority.URGENT

    def __init__(self, context: ListContext, changed: DueUsers, overdue: DueUsers) -> None:
        self._clock = context.clock
        self._exposure = context.model.exposure
        self._changed = changed
        self._overdue = overdue
        self._rules = {rules.fatigue for rules in context.settings.lists.rules.values() if rules.fatigue}
        self._changes_seen: int | None = None
        self._ends_at = Table(np.int64)  # by user: their next rest's end, or 0
        self._first_end = math.inf
        self._check_at = 0.0

    @property
    def due_at(self) -> float:
        if self._changes_seen != self._exposure.changes.position:
            return 0.0
        seconds_left = self._first_end - self._clock.time()
        return max(self._check_at, self._clock.monotonic() + seconds_left if seconds_left > 0 else 0.0)

    def work(self) -> None:
        now = self._clock.time()  # from before the ranking, so that a rest which ends meanwhile is not missed
        fatigued = self._exposure.changes.since(self._changes_seen)
        self._changes_seen = self._exposure.changes.position
        if fatigued is None:
            self._make_due(self._exposure.users, self._overdue, now)
        else:
            self._make_due(np.unique(fatigued), self._changed, now)
        if self._first_end <= now and self._check_at <= self._clock.monotonic():
            self._check_at = self._clock.monotonic() + _CHECK_SECONDS
            ends_at = self._ends_at.data
            later = ends_at[ends_at > now]
            self._first_end = float(later.min()) if len(later) else math.inf
            self._make_due(np.flatnonzero((ends_at > 0) & (ends_at <= now)).astype(np.int32), self._changed, now)

    def _make_due(self, users: Rows, due: DueUsers, now: float) -> None:
        due.add(users)
        for start in range(0, len(users), _NOTED_USERS):
            self._note_ends(users[start : start + _NOTED_USERS], now)

    def _note_ends(self, users: Rows, now: float) -> None:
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
