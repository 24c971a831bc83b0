"""Decides what the reader writes next: what must go, then trending, then users with new events, then idle work."""

from collections import deque
from typing import Protocol

import numpy as np

from bpr_stream.services.reader.context import ListContext, Lists
from bpr_stream.services.reader.refresh import ListDeletions, RemoveHidden, RewriteAll, Sweep
from bpr_stream.services.reader.replica import FeedUpdate, Replica
from bpr_stream.services.reader.similar_lists import SimilarLists
from bpr_stream.services.reader.trending_list import TrendingList
from bpr_stream.services.reader.user_lists import UserLists
from bpr_stream.services.reader.user_queue import UserQueue
from bpr_stream.state.batch import ControlEffects

_BATCH_USERS = 256
_OVERDUE_USERS = 128


class _Task(Protocol):
    @property
    def due_at(self) -> float: ...

    def work(self) -> None:
        """One short piece, if it is due."""


class ListScheduler:
    def __init__(self, replica: Replica, context: ListContext) -> None:
        self._replica, self._context, self._model = replica, context, replica.model
        clock, ops = context.store.ownership.published(replica.model_id)
        has_missed_ops = ops != self._model.ops
        clock = max(0, clock - has_missed_ops)  # control messages do not move the clock

        self._users, self._trending = UserLists(context), TrendingList(context)
        has_similar = context.keys.shard == 0 and context.settings.lists.similar_cpu_share > 0
        self._similar = SimilarLists(context) if has_similar else None
        kinds: list[Lists] = [self._users, self._similar] if self._similar else [self._users]
        totals = self._model.totals.data[0]
        parts = [context.keys.person("")] if context.exchange else []  # a user's part may outlast their list
        self._deletions = [ListDeletions(self._users, context.store, clock, int(totals["user_left_at"]), parts)]
        if self._similar:
            self._deletions.append(ListDeletions(self._similar, context.store, clock, int(totals["item_left_at"])))
        self._hiding, self._showing = ([kind(context, lists) for lists in kinds] for kind in (RemoveHidden, RewriteAll))
        self._sweep = Sweep(context, self._users)
        self._urgent_work: list[_Task] = [self._trending, *self._hiding, *self._showing]
        self._idle_work: list[_Task] = [self._sweep, self._similar] if self._similar else [self._sweep]

        # After a backfill or a change of model that is every user. Today's clicks must not wait behind them.
        self._queue, self._overdue, missed = UserQueue(), UserQueue(), replica.users_seen_after(clock)
        self._overdue.add(missed.users, missed.clocks, missed.record_times_ms)
        self._unpublished_ops: deque[tuple[int, int]] = deque()  # a clock, and the ops before it
        if has_missed_ops:
            self._apply_ops(min(ops, self._model.ops), bool(len(self._model.hidden.ids)), has_shown=clock > 0)

    def note(self, update: FeedUpdate | None) -> None:
        """The model has changed, by these events or control messages, or else by new factors."""
        self._trending.is_stale = True
        self._sweep.restart()
        if not update:
            return
        self._queue.add(update.users, update.clocks, update.record_times_ms)
        if change := update.change:
            before = self._model.clock - max(1, len(change.batch.events))
            for deletions, gone in zip(self._deletions, (change.gone_users, change.gone_items), strict=False):
                deletions.add(gone, before)
            if self._similar and change.gone_items:
                self._similar.forget(change.batch.gone_items)
            if change.batch.effects:
                self._apply_effects(change.batch.effects)

    def published(self) -> tuple[int, int]:
        """A reader that starts after this one has nothing to do up to this clock, and for this many ops."""
        waiting = [clock - 1 for queue in (self._queue, self._overdue) if (clock := queue.oldest_clock()) is not None]
        clock = min([self._model.clock, *waiting, *(each.published_clock for each in self._deletions if each)])
        while self._unpublished_ops and self._unpublished_ops[0][0] <= clock:
            self._unpublished_ops.popleft()
        ops = [self._replica.saved_ops, self._trending.ops]
        ops += [each.ops for each in (*self._hiding, *self._showing) if each.ops is not None]
        ops += [self._unpublished_ops[0][1]] if self._unpublished_ops else []
        return max(0, min(clock, self._replica.saved_clock)), min(ops)

    def idle_seconds(self) -> float:
        """How long it is until there is something to write."""
        if self._queue or self._overdue or any(self._deletions):
            return 0.0
        return max(
            0.0, min(task.due_at for task in self._urgent_work + self._idle_work) - self._context.clock.monotonic()
        )

    def write_urgent_lists(self) -> None:
        for deletions in self._deletions:  # first, as it makes room in Redis
            deletions.work()
        for task in self._urgent_work:
            task.work()

    def write_waiting_users(self) -> bool:
        """Returns whether any user was waiting."""
        has_waiting = bool(self._queue or self._overdue)
        self._publish_waiting(self._queue, _BATCH_USERS)
        self._publish_waiting(self._overdue, _OVERDUE_USERS)
        return has_waiting

    def write_idle_lists(self) -> None:
        min(self._idle_work, key=lambda task: task.due_at).work()

    def report(self) -> None:
        self._context.gauges.work()
        self._context.metrics.queue_depth.set(len(self._queue) + len(self._overdue))
        self._context.metrics.events.set(self._model.clock)

    def _apply_effects(self, effects: ControlEffects) -> None:
        self._apply_ops(self._model.ops - effects.ops, bool(effects.hidden), bool(effects.shown))
        accounts = np.unique(np.array([account for account, _ in effects.merged], np.int32))
        self._queue.add(accounts, np.full(len(accounts), self._model.clock), np.zeros(len(accounts), np.int64))
        for account in accounts.tolist():
            self._deletions[0].add(self._users.unlisted_aliases(account), self._model.clock - 1)

    def _apply_ops(self, ops_before: int, has_hidden: bool, has_shown: bool) -> None:
        self._unpublished_ops.append((self._model.clock, ops_before))
        for each in self._hiding * has_hidden + self._showing * has_shown:
            each.request(ops_before)

    def _publish_waiting(self, queue: UserQueue, most: int) -> None:
        if not queue:
            return
        waiting = queue.peek(most)
        self._users.publish(waiting["user"])
        queue.remove(waiting)
        now, times_ms = self._context.clock.time(), waiting["record_time_ms"]
        for time_ms in times_ms[times_ms > 0].tolist():
            self._context.metrics.freshness.observe(max(0.0, now - time_ms / 1000))
