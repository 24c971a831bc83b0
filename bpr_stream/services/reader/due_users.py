"""Writes all the lists of the users who are due for one cause, such as a click."""

import math
from collections.abc import Sequence

import numpy as np

from bpr_stream.lists.refresh_policy import RefreshPolicy
from bpr_stream.records import Longs, Rows
from bpr_stream.services.reader.agenda import Priority, Task
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.user_lists import UserLists
from bpr_stream.services.reader.user_queue import UserQueue


class DueUsers(Task):
    """Takes `batch` users a turn, oldest first. Lists that follow an event are ranked for when they will be read."""

    PRIORITY = Priority.USERS

    def __init__(
        self, context: ListContext, policy: RefreshPolicy, sets: Sequence[UserLists], batch: int, follows_events: bool
    ) -> None:
        self._context = context
        self._policy = policy
        self._sets = sets
        self._batch = batch
        self._follows_events = follows_events
        self.queue = UserQueue()

    @property
    def due_at(self) -> float:
        return 0.0 if self.queue else math.inf

    def add(self, users: Rows, clocks: Longs | None = None, record_times_ms: Longs | None = None) -> None:
        """By default they are due as of now, and for no record."""
        clocks = np.full(len(users), self._context.model.clock) if clocks is None else clocks
        times_ms = np.zeros(len(users), np.int64) if record_times_ms is None else record_times_ms
        is_ours = self._context.in_part(users)
        self.queue.add(users[is_ours], clocks[is_ours], times_ms[is_ours])

    def publish(self, users: Rows) -> int:
        """Write these users' lists now, past the queue. Returns how many lists were written."""
        session = self._policy.session if self._follows_events else 1.0
        with self._context.sharing_histories(users, session):
            written = sum(lists.publish(users, session=session) for lists in self._sets)
        self._policy.note_written(users, session)
        return written

    def work(self) -> None:
        waiting = self.queue.peek(self._batch)
        self.publish(np.ascontiguousarray(waiting["user"]))
        self.queue.remove(waiting)
        now = self._context.clock.time()
        times_ms = waiting["record_time_ms"]
        self._context.metrics.freshness.observe(np.maximum(0.0, now - times_ms[times_ms > 0] / 1000))
