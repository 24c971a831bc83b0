"""Refreshes the lists of idle users, as the refresh policy chooses them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.lists.refresh_policy import WRITES_PER_EVENT, RefreshPolicy
from bpr_stream.records import NO_ROW, Flags, Rows
from bpr_stream.services.reader.agenda import Priority, Task
from bpr_stream.services.reader.budget import Budget
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.user_lists import UserLists
from bpr_stream.services.service import Timer

_BATCH_LISTS = 128
_LEAST_USERS = 32
_MOST_UNRANKED = 1024
_TRENDING_SECONDS = 0.25


class Sweep(Task):
    """Ranks a few users at a time, as a click that comes meanwhile has to wait. The main list comes first in `sets`."""

    PRIORITY = Priority.IDLE

    def __init__(self, context: ListContext, policy: RefreshPolicy, sets: Sequence[UserLists]) -> None:
        self._context = context
        self._policy = policy
        self._main, *self._others = sets
        self._batch = max(_LEAST_USERS, _BATCH_LISTS // len(sets))
        self._users = context.model.history.users
        self._budget = Budget(WRITES_PER_EVENT, self._users.size)
        self._is_settled = False
        self._is_behind = False  # whether most of the last batch's keys were past the age limit
        self._trending = np.zeros(0, np.int32)
        self._trending_read = Timer(context.clock, _TRENDING_SECONDS)
        self._trending_read.expire()

    @property
    def due_at(self) -> float:
        return 0.0 if not self._is_settled and self._budget.writes > 0 else math.inf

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

    def work(self) -> None:
        if self._is_behind:
            self._catch_up()
        else:
            self._rank_batch()

    def _catch_up(self) -> None:
        """A key can give way without being ranked, which costs a fraction. A burst of events leaves many such keys."""
        users = self._policy.give_way_unranked(_MOST_UNRANKED, self._rules_now(), self._published_trending())
        self._is_behind = len(users) > _MOST_UNRANKED / 2
        users = self._with_keys(users)
        self._withdraw(users)
        self._budget.writes -= len(users)

    def _rank_batch(self) -> None:
        policy = self._policy
        users = policy.choose(min(self._batch, max(_LEAST_USERS, self._budget.writes)))
        self._is_settled = not len(users)
        users = self._with_keys(users)
        self._budget.writes -= len(users)
        select = self._unless_giving_way if policy.needs_trending(users) else None
        with self._context.sharing_histories(users):
            written = self._main.publish(users, select=select)
            written += sum(lists.publish(users) for lists in self._others)
        self._context.metrics.swept.inc(written)

    def _with_keys(self, users: Rows) -> Rows:
        """The policy forgets the others, such as those of another reader's part."""
        has_keys = self._main.has_keys(users)
        self._policy.forget(users[~has_keys])
        return users[has_keys]

    def _unless_giving_way(self, users: Rows, fresh: Rows) -> Flags:
        trending = self._published_trending()
        gives_way = self._policy.give_way(users, self._rules_now(), trending)
        self._policy.compare(users, fresh, trending)
        self._withdraw(users[gives_way])
        self._is_behind = gives_way.sum() > self._batch / 2
        return ~gives_way

    def _rules_now(self) -> Rules:
        return replace(self._main.rules, campaigns=tuple(each.campaign for each in self._main.watch.campaigns.live))

    def _withdraw(self, users: Rows) -> None:
        self._main.withdraw(users)
        self._context.metrics.given_way.inc(len(users))

    def _published_trending(self) -> Rows:
        """The list that the application falls back to, which another shard or part may have written."""
        if self._trending_read.is_due:
            (value,) = self._context.store.get([self._context.keys.trending])
            rows = self._context.model.item_ids.find(value.items if value else ())
            self._trending = rows[rows != NO_ROW]
            self._trending_read.restart()
        return self._trending
