"""Refreshes idle users' lists as the trend moves, on a budget."""

import math

import numpy as np

from bpr_stream.services.lists.users import UserLists
from bpr_stream.services.lists.writer import ListWriter

_BATCH_USERS = 32  # few, as a click that comes meanwhile has to wait for them


class Sweep:
    def __init__(self, writer: ListWriter, lists: UserLists) -> None:
        self._writer, self._lists, self._users = writer, lists, writer.model.history.users
        self._share, self._allowed_at, self._cursor = writer.settings.lists.sweep_cpu_share, 0.0, 0
        self.restart()

    @property
    def due_at(self) -> float:
        return self._allowed_at if self._unswept and self._share else math.inf

    def restart(self) -> None:
        """The model has changed, so go round once more from here."""
        self._unswept = self._users.size

    def work(self) -> None:
        if (start := self._writer.clock.monotonic()) < self.due_at:
            return
        count = min(_BATCH_USERS, self._unswept)
        users = (self._cursor + np.arange(count, dtype=np.int32)) % self._users.size
        self._writer.metrics.swept.inc(self._lists.publish(users))
        self._cursor, self._unswept = int(users[-1]) + 1, self._unswept - count
        self._allowed_at = start + (self._writer.clock.monotonic() - start) / self._share
