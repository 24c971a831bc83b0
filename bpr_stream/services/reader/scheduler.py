"""Decides what the reader writes next: what must go, then trending, then users with new events, then idle work."""

import logging
from collections import deque
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from bpr_stream.config.rules import MAIN, Rules
from bpr_stream.model.batch import ControlEffects
from bpr_stream.model.catalogue import CatalogueChange
from bpr_stream.model.enrolment import NO_ARM
from bpr_stream.model.entries import changed_fields
from bpr_stream.records import NO_ROW, Rows
from bpr_stream.services.reader.arm_lists import ArmLists
from bpr_stream.services.reader.blocked_hides import BlockedHides
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.item_lists import ItemLists, SimilarLists, TogetherLists
from bpr_stream.services.reader.leftovers import Leftovers
from bpr_stream.services.reader.list_set import ListSet
from bpr_stream.services.reader.refresh import ListDeletions, Refresh, Sweep
from bpr_stream.services.reader.sliced_lists import SlicedLists, delete_slices
from bpr_stream.services.reader.trending_lists import TrendingLists
from bpr_stream.services.reader.user_lists import UserLists
from bpr_stream.services.reader.user_queue import UserQueue
from bpr_stream.store.replica import FeedUpdate, Replica

log = logging.getLogger(__name__)

_BATCH_USERS = 256
_OVERDUE_USERS = 128
_TURNS_WHILE_REMOVING = 8
_TOGETHER_CPU_SHARE = 0.1


class _Task(Protocol):
    @property
    def due_at(self) -> float: ...

    def work(self) -> None:
        """One short piece, if it is due."""


class ListScheduler:
    """Owns a reader's sets of lists, and gives each its turn."""

    def __init__(self, replica: Replica, context: ListContext) -> None:
        self._replica = replica
        self._context = context
        self._model = replica.model
        clock, ops = context.store.ownership.published(replica.model_id)
        has_missed_ops = ops != self._model.ops
        clock = max(0, clock - has_missed_ops)  # control messages do not move the clock

        self._trending = TrendingLists(context)
        self._users, self._of_items, self._sliced = _list_sets(context)
        sets: list[ListSet] = [*self._users, *self._of_items, *self._sliced]
        self._refreshes = [Refresh(context, lists) for lists in sets]
        self._watches = [*self._trending.watches, *(lists.watch for lists in sets)]
        self._problems: dict[str, str] = {}
        self._deletions = self._list_deletions(clock)
        self._deletions[0].add(list(context.settings.events.placeholders.among(self._model.user_ids.texts)), clock)
        self._is_removing = False
        self._idle_turns = 0
        self._sweep = Sweep(context, self._users)
        self._rounds = [each for refresh in self._refreshes for each in refresh.rounds]
        self._leftovers = Leftovers(context, replica.model_id, [*self._users, *self._of_items], ops)
        self._blocked_hides = BlockedHides(context, ops)
        self._turns = deque[_Task]([*self._rounds, *self._sliced, self._leftovers, self._blocked_hides])
        self._idle_work: list[_Task] = [self._sweep, *self._of_items]

        # After a backfill or a change of model that is every user. Today's clicks must not wait behind them.
        self._queue = UserQueue()
        self._overdue = UserQueue()
        missed = replica.users_seen_after(clock)
        self._enqueue(self._overdue, missed)
        self._unpublished_ops: deque[tuple[int, int]] = deque()  # a clock, and the ops before it
        if has_missed_ops:
            self._note_ops(min(ops, self._model.ops), bool(len(self._model.hidden.ids)), has_shown=clock > 0)
        for refresh in self._refreshes:  # the catalogue or the rules may have changed while no reader was at work
            is_optional = refresh.lists.rules.name or isinstance(refresh.lists, ArmLists)
            may_be_outdated = len(self._model.catalogue) or self._model.hidden.has_placeholders
            if may_be_outdated or is_optional or (has_missed_ops and clock > 0):
                refresh.start_over()
        for watch in self._trending.watches:
            watch.expire()
        for name in context.settings.lists.rules:
            context.metrics.blocked.labels(name).set(0)
        self._follow_blocks(ops)

    def note(self, update: FeedUpdate | None) -> None:
        """The model has changed, by this update or else by new factors."""
        self._mark_trends_stale()
        self._sweep.note_change(len(update.users) if update else 0)
        if not update:
            return
        self._enqueue(self._queue, update)
        change = update.change
        if change:
            before = self._model.clock - max(1, len(change.batch.events))
            for number, deletions in enumerate(self._deletions):
                deletions.add(change.gone_items if number else change.gone_users, before)
            for lists in self._users if change.gone_users else ():
                lists.forget(change.batch.gone_users)
            if change.gone_items:
                self._note_evicted(change.batch.gone_items)
            if change.batch.effects:
                self._note_effects(change.batch.effects)
            if change.batch.catalogue and change.of_catalogue:
                self._note_catalogue(change.batch.catalogue, change.of_catalogue.earlier_entries)
                self._enqueue_now(change.of_catalogue.users)

    def note_challengers(self, user_ids: Sequence[str]) -> None:
        """These users have new events in the model of some arm."""
        users = self._model.user_ids.find(user_ids)
        self._enqueue_now(users[self._model.enrolment.arms_of(users) != NO_ARM])

    def published(self) -> tuple[int, int]:
        """A reader that starts after this one has nothing to do up to this clock, and for this many ops."""
        waiting = [clock - 1 for queue in (self._queue, self._overdue) if (clock := queue.oldest_clock()) is not None]
        clock = min([self._model.clock, *waiting, *(each.published_clock for each in self._deletions if each)])
        while self._unpublished_ops and self._unpublished_ops[0][0] <= clock:
            self._unpublished_ops.popleft()
        ops = [self._replica.saved_ops, self._trending.ops]
        tasks = (*self._rounds, self._leftovers, self._blocked_hides)
        ops += [task.ops for task in tasks if task.ops is not None]
        ops += [self._unpublished_ops[0][1]] if self._unpublished_ops else []
        return max(0, min(clock, self._replica.saved_clock)), min(ops)

    def idle_seconds(self) -> float:
        """How long it is until there is something to write."""
        if self._queue or self._overdue or any(self._deletions):
            return 0.0
        tasks: list[_Task] = [self._trending, *self._turns, *self._idle_work]
        due_at = min(min(task.due_at for task in tasks), *(watch.due_at for watch in self._watches))
        return max(0.0, due_at - self._context.clock.monotonic())

    def write_urgent_lists(self) -> None:
        erased_ids = self._context.guard.take_new_users()
        if erased_ids:
            self._deletions[0].add(erased_ids, self._model.clock)
        for deletions in self._deletions:  # first, as it makes room in Redis
            deletions.work()
        now = self._context.clock.monotonic()
        if any(watch.due_at <= now for watch in self._watches):
            self._check_rules(now)
        self._trending.work()
        self._is_removing = any(refresh.is_removing for refresh in self._refreshes)
        for refresh in self._refreshes:
            refresh.yield_to_removals(self._is_removing)
        # One piece of one task, so that a click waits no longer however many lists there are.
        task = next((task for task in self._turns if task.due_at <= now), None)
        if task:
            task.work()
            self._turns.remove(task)
            self._turns.append(task)

    def write_waiting_users(self) -> bool:
        """Returns whether any user was waiting."""
        has_waiting = bool(self._queue or self._overdue)
        self._publish_waiting(self._queue, _BATCH_USERS)
        self._publish_waiting(self._overdue, _OVERDUE_USERS)
        return has_waiting

    def write_idle_lists(self) -> None:
        """While items are being removed from lists, this gets only one turn in many."""
        self._idle_turns += 1
        if not (self._is_removing and self._idle_turns % _TURNS_WHILE_REMOVING):
            min(self._idle_work, key=lambda task: task.due_at).work()

    def report(self) -> None:
        self._context.gauges.work()
        self._context.metrics.queue_depth.set(len(self._queue) + len(self._overdue))
        self._context.metrics.events.set(self._model.clock)

    def _enqueue(self, queue: UserQueue, update: FeedUpdate) -> None:
        is_ours = self._context.in_part(update.users)
        queue.add(update.users[is_ours], update.clocks[is_ours], update.record_times_ms[is_ours])

    def _enqueue_now(self, users: Rows) -> None:
        """These users' lists have changed with no event of theirs."""
        self._queue.add(users, np.full(len(users), self._model.clock), np.zeros(len(users), np.int64))

    def _list_deletions(self, clock: int) -> list[ListDeletions]:
        """Those of users' lists, and then of each kind of items' lists."""
        context = self._context
        keys = self._context.keys
        totals = self._model.totals.data[0]
        starts = [keys.user("", name) for name in context.list_names]
        starts += [keys.person("")] if context.exchange else []  # a user's part may outlast their list
        deletions = [ListDeletions(self._users[0].delete, context.store, starts, clock, int(totals["user_left_at"]))]
        for lists in {lists.KIND: lists for lists in self._of_items}.values():
            deletions.append(
                ListDeletions(lists.delete, context.store, lists.keys_of(""), clock, int(totals["item_left_at"]))
            )
        return deletions

    def _mark_trends_stale(self) -> None:
        self._trending.is_stale = True
        for sliced in self._sliced:
            sliced.is_stale = True

    def _check_rules(self, now: float) -> None:
        _, published_ops = self.published()
        for watch in self._trending.watches:
            if watch.due_at <= now and any(watch.check()):
                self._mark_trends_stale()
        for refresh in self._refreshes:
            if refresh.lists.watch.due_at <= now:
                refresh.check()
        self._follow_blocks(published_ops)
        self._report_problems({watch.rules.name: watch.problem for watch in self._watches if watch.problem})

    def _follow_blocks(self, published_ops: int) -> None:
        names = {watch.rules.name for watch in self._watches if watch.problem}
        names |= {MAIN for lists in self._users if isinstance(lists, ArmLists) and lists.watch.problem}
        self._blocked_hides.follow(names, published_ops)

    def _report_problems(self, problems: dict[str, str]) -> None:
        for name in problems.keys() | self._problems.keys():
            title = self._context.settings.lists.rules[name].title
            self._context.metrics.blocked.labels(name).set(name in problems)
            if name not in problems:
                log.info("The rules of [%s] suit the catalogue now.", title)
            elif problems[name] != self._problems.get(name):
                log.warning("%s The reader leaves the lists of [%s] as they are.", problems[name], title)
        self._problems = problems

    def _note_evicted(self, items: Rows) -> None:
        for lists in self._of_items:
            lists.forget(items)
        for refresh in self._refreshes:
            refresh.lists.watch.note_evicted(items)

    def _note_catalogue(self, change: CatalogueChange, earlier_entries: Sequence[bytes]) -> None:
        is_needed = any(watch.rules.grouping_fields for watch in self._watches)
        names = list(map(changed_fields, earlier_entries, change.entries)) if is_needed else []
        new = [row for row, entry in zip(change.rows, earlier_entries, strict=True) if not entry]
        rows = change.rows
        if change.products:  # lists hold a variant's product, which now has other fields too
            products = self._model.catalogue.variants.products(np.array(rows, np.int32)).tolist()
            new += [product for product, entry in zip(products, earlier_entries, strict=True) if not entry]
            rows = rows + products
            names = names + names
            for lists in self._of_items:
                lists.note_new_variants(new)
        for watch in self._watches:
            watch.note_arrivals(new)
        for watch in self._trending.watches:
            watch.note_items(rows, names)
        for refresh in self._refreshes:
            refresh.lists.note_regrouped(refresh.lists.watch.note_items(rows, names))

    def _note_effects(self, effects: ControlEffects) -> None:
        self._note_ops(self._model.ops - effects.ops, bool(effects.hidden), bool(effects.shown))
        shown = self._model.item_ids.find(effects.shown)
        for refresh in self._refreshes:
            refresh.lists.watch.note_arrivals(shown[shown != NO_ROW].tolist())
        accounts = np.unique(np.array([account for account, _ in effects.merged], np.int32))
        self._enqueue_now(accounts)
        for account in accounts.tolist():
            self._deletions[0].add(self._users[0].unlisted_aliases(account), self._model.clock - 1)

    def _note_ops(self, ops_before: int, has_hidden: bool, has_shown: bool) -> None:
        self._unpublished_ops.append((self._model.clock, ops_before))
        if has_hidden:
            self._blocked_hides.note_hide(ops_before)
        for refresh in self._refreshes:
            refresh.note_control(ops_before, has_hidden, has_shown)

    def _publish_waiting(self, queue: UserQueue, most: int) -> None:
        if not queue:
            return
        waiting = queue.peek(most)
        users = np.ascontiguousarray(waiting["user"])
        for lists in self._users:
            lists.publish(users)
        queue.remove(waiting)
        now = self._context.clock.time()
        times_ms = waiting["record_time_ms"]
        for time_ms in times_ms[times_ms > 0].tolist():
            self._context.metrics.freshness.observe(max(0.0, now - time_ms / 1000))


def _list_sets(context: ListContext) -> tuple[list[UserLists], list[ItemLists], list[SlicedLists]]:
    """The main list's come first. Every shard writes its own users' lists, and part 0 of shard 0 the others."""
    settings = context.settings.lists
    every = list(context.settings.lists.rules.values())
    users = [UserLists(context, rules) for rules in every if "user" in rules.targets]
    users += [ArmLists(context, position, arm) for position, arm in context.served_arms.items()]
    if context.keys.part.number:
        return users, [], []
    sliced = [SlicedLists(context, rules) for rules in every if _has_slices(rules)]
    if context.keys.shard:
        return users, [], sliced
    similar = [rules for rules in every if "similar" in rules.targets and settings.similar_cpu_share]
    of_items: list[ItemLists] = [
        SimilarLists(context, each, settings.similar_cpu_share / len(similar)) for each in similar
    ]
    if settings.together:
        of_items.append(TogetherLists(context, settings.main, _TOGETHER_CPU_SHARE))
    for rules in every:
        if not _has_slices(rules):  # it may have had some under its earlier rules
            delete_slices(context, rules.name, context.store.slices(rules.name))
    return users, of_items, sliced


def _has_slices(rules: Rules) -> bool:
    return "trending" in rules.targets and bool(rules.match or rules.per)
