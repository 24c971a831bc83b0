"""Background work on lists that no event touches: as the trend moves, after a hide or a show, and when owners leave."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from bpr_stream.persist.lists import ListStore
from bpr_stream.records import Rows
from bpr_stream.services.reader.context import ListContext, Lists
from bpr_stream.services.reader.user_lists import UserLists

_BATCH_USERS = 32  # few, as a click that comes meanwhile has to wait for them
_BATCH_IDS = 2000


class Sweep:
    """Refreshes idle users' lists in turn, within a share of the reader's time."""

    def __init__(self, context: ListContext, lists: UserLists) -> None:
        self._context, self._lists, self._users = context, lists, context.model.history.users
        self._share, self._allowed_at, self._cursor = context.settings.lists.sweep_cpu_share, 0.0, 0
        self.restart()

    @property
    def due_at(self) -> float:
        return self._allowed_at if self._unswept and self._share else math.inf

    def restart(self) -> None:
        """The model has changed, so go round once more from here."""
        self._unswept = self._users.size

    def work(self) -> None:
        if (start := self._context.clock.monotonic()) < self.due_at:
            return
        count = min(_BATCH_USERS, self._unswept)
        users = (self._cursor + np.arange(count, dtype=np.int32)) % self._users.size
        self._context.metrics.swept.inc(self._lists.publish(users))
        self._cursor, self._unswept = int(users[-1]) + 1, self._unswept - count
        self._allowed_at = start + (self._context.clock.monotonic() - start) / self._share


class RewriteAll:
    """Writes every list anew, as a shown item may belong in any. Nothing wrong is served meanwhile, so it rests."""

    ROWS, CPU_SHARE = 64, 0.25

    def __init__(self, context: ListContext, lists: Lists) -> None:
        self._context, self._lists = context, lists
        self._place, self._allowed_at = (0, 0), 0.0  # a place is a lap and a row
        self._requests: deque[tuple[tuple[int, int], int]] = deque()

    @property
    def due_at(self) -> float:
        return self._allowed_at if self._requests else math.inf

    @property
    def ops(self) -> int | None:
        """How many of the model's control messages it has nothing more to do for; None for all."""
        return self._requests[0][1] if self._requests else None

    def request(self, ops_before: int) -> None:
        lap, row = self._place
        if not self._requests or self._requests[-1][0] != (lap + 1, row):
            self._requests.append(((lap + 1, row), ops_before))

    def work(self) -> None:
        clock, (lap, row), size = self._context.clock, self._place, len(self._lists.ids.texts)
        if (start := clock.monotonic()) < self.due_at:
            return
        self._lists.publish(self._stale(np.arange(row, min(row + self.ROWS, size), dtype=np.int32)))
        self._place = (lap, row + self.ROWS) if row + self.ROWS < size else (lap + 1, 0)
        self._allowed_at = start + (clock.monotonic() - start) / self.CPU_SHARE
        while self._requests and self._requests[0][0] <= self._place:
            self._requests.popleft()

    def _stale(self, rows: Rows) -> Rows:
        return rows


class RemoveHidden(RewriteAll):
    """Reads every list, and writes anew those that hold a hidden item. It never rests."""

    ROWS, CPU_SHARE = 256, 1.0

    def _stale(self, rows: Rows) -> Rows:
        lists, hidden = self._lists, self._context.model.hidden.ids
        values = self._context.store.get([lists.key(lists.ids.texts[row]) for row in rows.tolist()])
        return rows.compress([bool(value and hidden.has_any(value.items)) for value in values])


class ListDeletions:
    """The feed names those who leave. Those who left while no reader followed it are found by a scan of the lists.

    `other_starts` are those of further keys that end in an id, and that `lists.delete` clears too.
    """

    def __init__(
        self, lists: Lists, store: ListStore, published_clock: int, left_at: int, other_starts: Sequence[str] = ()
    ) -> None:
        self._lists, self._store, self._ids = lists, store, list[str]()
        self._unscanned = [lists.key(""), *other_starts] if left_at >= max(1, published_clock) else []
        self._cursor = 0
        self.published_clock = published_clock  # all that left before it are without a list

    def __bool__(self) -> bool:
        return bool(self._ids or self._unscanned)

    def add(self, ids: list[str], clock: int) -> None:
        if not self:
            self.published_clock = clock
        self._ids += ids

    def work(self) -> None:
        if self._unscanned:
            cursor, listed = self._store.scan(self._cursor, self._unscanned[0])
            self._lists.delete(listed)
            self._cursor = cursor
            if not cursor:
                del self._unscanned[0]
        while self._ids:
            self._lists.delete(self._ids[-_BATCH_IDS:])
            del self._ids[-_BATCH_IDS:]
