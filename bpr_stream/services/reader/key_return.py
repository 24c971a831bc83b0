"""Writes the keys that gave way to the trending list again, once a site is silent and the reader has time for them."""

import math

from bpr_stream.lists.refresh_policy import RefreshPolicy
from bpr_stream.records import Rows
from bpr_stream.services.reader.agenda import Priority, Task
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.due_users import DueUsers

_SILENT_SECONDS = 5.0
_BATCH_USERS = 128


class KeyReturn(Task):
    """It takes the sweep's share of the CPU, and stops at the next event."""

    PRIORITY = Priority.IDLE

    def __init__(self, context: ListContext, policy: RefreshPolicy, writer: DueUsers) -> None:
        self._context = context
        self._policy = policy
        self._writer = writer
        self._waiting: Rows | None = None  # found once the site is silent
        self._silent_at = 0.0
        self.note_events()

    @property
    def due_at(self) -> float:
        return self._silent_at

    @property
    def cpu_share(self) -> float:
        return self._context.settings.lists.sweep_cpu_share

    def note_events(self) -> None:
        self._silent_at = self._context.clock.monotonic() + _SILENT_SECONDS
        self._waiting = None

    def work(self) -> None:
        waiting = self._policy.note_silence() if self._waiting is None else self._waiting
        self._waiting = waiting[_BATCH_USERS:]
        if not len(self._waiting):
            self._silent_at = math.inf
        self._context.metrics.swept.inc(self._writer.publish(waiting[:_BATCH_USERS]))
