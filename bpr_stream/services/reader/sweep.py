"""Refreshes the lists of idle users, as the refresh policy chooses them."""

import math
from collections.abc import Sequence

import numpy as np

from bpr_stream.lists.refresh_policy import BLOCK_USERS, WRITES_PER_EVENT, RefreshPolicy
from bpr_stream.records import NO_ROW, Flags, Rows
from bpr_stream.services.reader.agenda import Priority, Task
from bpr_stream.services.reader.budget import Budget
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.user_lists import UserLists
from bpr_stream.services.service import Timer

_TRENDING_SECONDS = 0.25
_SILENT_SECONDS = 5.0  # after this long with no event, the keys that gave way return, whatever the budget


class Sweep(Task):
    """Ranks a few users at a time, as a click that comes meanwhile has to wait. The main list comes first in `sets`."""

    PRIORITY = Priority.IDLE

    def __init__(self, context: ListContext, policy: RefreshPolicy, sets: Sequence[UserLists]) -> None:
        self._context = context
        self._policy = policy
        self._main, *self._others = sets
        self._users = context.model.history.users
        self._budget = Budget(WRITES_PER_EVENT, self._users.size)
        self._is_settled = False
        self._silent_at = context.clock.monotonic() + _SILENT_SECONDS
        self._returning: Rows | None = None  # found once the site is silent
        self._trending = np.zeros(0, np.int32)
        self._trending_read = Timer(context.clock, _TRENDING_SECONDS)
        self._trending_read.expire()

    @property
    def due_at(self) -> float:
        return 0.0 if self._may_choose else self._silent_at

    @property
    def _may_choose(self) -> bool:
        return not self._is_settled and self._budget.writes > 0

    @property
    def cpu_share(self) -> float:
        return self._context.settings.lists.sweep_cpu_share

    def note_overdue(self, count: int) -> None:
        """A new reader writes these users' lists in any case, in place of its first sweep of them."""
        self._budget.writes -= count

    def note_change(self, events: int) -> None:
        """The model has changed, by these events or else by new factors."""
        self._budget.earn(events, self._users.size)
        self._is_settled = False
        if events:
            self._silent_at = self._context.clock.monotonic() + _SILENT_SECONDS
            self._returning = None

    def work(self) -> None:
        policy = self._policy
        is_paid = self._may_choose
        users = self._choose() if is_paid else self._take_returning()
        has_keys = self._main.has_keys(users)
        policy.forget(users[~has_keys])
        users = users[has_keys]
        self._budget.writes -= len(users) if is_paid else 0
        select = self._unless_giving_way if policy.needs_trending(users) else None
        with self._context.sharing_histories(users):
            written = self._main.publish(users, select=select)
            written += sum(lists.publish(users) for lists in self._others)
        self._context.metrics.swept.inc(written)

    def _choose(self) -> Rows:
        users = self._policy.choose(BLOCK_USERS)
        self._is_settled = not len(users)
        return users

    def _take_returning(self) -> Rows:
        if self._returning is None:
            self._returning = self._policy.without_keys()
        users = self._returning[:BLOCK_USERS]
        self._returning = self._returning[BLOCK_USERS:]
        if not len(self._returning):
            self._silent_at = math.inf
        self._policy.note_written(users)
        return users

    def _unless_giving_way(self, users: Rows, fresh: Rows) -> Flags:
        trending = self._published_trending()
        gives_way = self._policy.give_way(users, self._main.rules, trending)
        self._policy.compare(users, fresh, trending)
        self._main.withdraw(users[gives_way])
        self._context.metrics.given_way.inc(int(gives_way.sum()))
        return ~gives_way

    def _published_trending(self) -> Rows:
        """The list that the application falls back to, which another shard or part may have written."""
        if self._trending_read.is_due:
            (value,) = self._context.store.get([self._context.keys.trending])
            rows = self._context.model.item_ids.find(value.items if value else ())
            self._trending = rows[rows != NO_ROW]
            self._trending_read.restart()
        return self._trending
