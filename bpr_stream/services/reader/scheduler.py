"""Turns each change of the model into lists that are due. The agenda then gives them their turns."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.lists.refresh_policy import RefreshPolicy
from bpr_stream.model.batch import ControlEffects
from bpr_stream.model.catalogue import CatalogueChange
from bpr_stream.model.enrolment import NO_ARM
from bpr_stream.model.entries import changed_fields
from bpr_stream.records import NO_ROW, Rows
from bpr_stream.services.reader.agenda import Agenda
from bpr_stream.services.reader.arm_lists import ArmLists
from bpr_stream.services.reader.blocked_hides import BlockedHides
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.due_users import DueUsers
from bpr_stream.services.reader.item_lists import ItemLists, SimilarLists, TogetherLists
from bpr_stream.services.reader.key_return import KeyReturn
from bpr_stream.services.reader.leftovers import Leftovers
from bpr_stream.services.reader.list_set import ListSet
from bpr_stream.services.reader.refresh import ListDeletions, Refresh
from bpr_stream.services.reader.rests import Rests
from bpr_stream.services.reader.rule_checks import RuleChecks
from bpr_stream.services.reader.sliced_lists import SlicedLists, delete_slices
from bpr_stream.services.reader.sweep import Sweep
from bpr_stream.services.reader.trending_lists import TrendingLists
from bpr_stream.services.reader.user_lists import UserLists
from bpr_stream.store.replica import FeedUpdate, Replica

_BATCH_USERS = 256
_OVERDUE_USERS = 128
_TOGETHER_CPU_SHARE = 0.1


class ListScheduler:
    """Owns a reader's sets of lists, and the tasks that write them."""

    def __init__(self, replica: Replica, context: ListContext) -> None:
        self._replica = replica
        self._context = context
        self._model = replica.model
        clock, ops = context.store.ownership.published(replica.model_id)
        has_missed_ops = ops != self._model.ops
        clock = max(0, clock - has_missed_ops)  # control messages do not move the clock

        self._policy = RefreshPolicy(self._model)
        self._trending = TrendingLists(context)
        self._users, self._of_items, self._sliced = _list_sets(context, self._policy)
        sets: list[ListSet] = [*self._users, *self._of_items, *self._sliced]
        self._refreshes = [Refresh(lists) for lists in sets]
        self._watches = [*self._trending.watches, *(lists.watch for lists in sets)]
        self._deletions = self._list_deletions(clock)
        self._deletions[0].add(list(context.settings.events.placeholders.among(self._model.user_ids.texts)), clock)
        self._sweep = Sweep(context, self._policy, self._users)
        self._blocked_hides = BlockedHides(context, ops)
        self._clicked = DueUsers(context, self._policy, self._users, _BATCH_USERS, follows_events=True)
        self._changed = DueUsers(context, self._policy, self._users, _BATCH_USERS, follows_events=False)
        # After a backfill or a change of model that is every user. Today's clicks must not wait behind them.
        self._overdue = DueUsers(context, self._policy, self._users, _OVERDUE_USERS, follows_events=False)
        self._due_users = [self._clicked, self._changed, self._overdue]
        self._overdue.add(*replica.users_seen_after(clock)[:2])
        self._sweep.note_overdue(len(self._overdue.queue))
        self._key_return = KeyReturn(context, self._policy, self._changed)
        self._checks = RuleChecks(context, self._trending, self._sliced, self._refreshes, self._blocked_hides)
        self._agenda = Agenda(
            context.clock,
            [
                *self._deletions,  # first, as they make room in Redis
                self._checks,
                self._trending,
                *([Rests(context, self._changed, self._overdue)] if context.settings.lists.fatigues else []),
                *(each for refresh in self._refreshes for each in refresh.rounds),
                *self._sliced,
                Leftovers(context, replica.model_id, [*self._users, *self._of_items], ops),
                self._blocked_hides,
                *self._due_users,
                self._sweep,
                self._key_return,
                *self._of_items,
            ],
        )

        self._unpublished_ops: deque[tuple[int, int]] = deque()  # a clock, and the ops before it
        if has_missed_ops:
            self._note_ops(min(ops, self._model.ops), bool(len(self._model.hidden.ids)), has_shown=clock > 0)
        for refresh in self._refreshes:  # rules, campaigns or the catalogue may have changed with no reader at work
            rules = refresh.lists.rules
            is_optional = rules.name or rules.had_types or rules.campaigns or isinstance(refresh.lists, ArmLists)
            may_be_outdated = len(self._model.catalogue) or self._model.hidden.has_placeholders
            if may_be_outdated or is_optional or (has_missed_ops and clock > 0):
                refresh.start_over()
        for watch in self._trending.watches:
            watch.expire()

    def note(self, update: FeedUpdate | None) -> None:
        """The model has changed, by this update or else by new factors."""
        self._checks.mark_trends_stale()
        self._policy.note_change()
        self._sweep.note_change(len(update.users) if update else 0)
        if not update:
            return
        if len(update.users):
            self._key_return.note_events()
        change = update.change
        if change:
            self._policy.forget(change.batch.gone_users)
        self._policy.note_events(update.users.copy(), update.clocks)
        self._clicked.add(update.users, update.clocks, update.record_times_ms)
        if change:
            before = self._model.clock - max(1, len(change.batch.events))
            for number, deletions in enumerate(self._deletions):
                deletions.add(change.gone_items if number else change.gone_users, before)
            for lists in self._users if change.gone_users else ():
                lists.forget(change.batch.gone_users)
            if change.gone_items:
                self._note_evicted(change.batch.gone_items)
            if len(change.batch.woken):
                self._changed.add(change.batch.woken)
            if change.batch.effects:
                self._note_effects(change.batch.effects)
            if change.batch.catalogue and change.of_catalogue:
                self._note_catalogue(change.batch.catalogue, change.of_catalogue.earlier_entries)
                self._changed.add(change.of_catalogue.users)

    def note_challengers(self, user_ids: Sequence[str]) -> None:
        """These users have new events in the model of some arm."""
        users = self._model.user_ids.find(user_ids)
        self._clicked.add(users[self._model.enrolment.arms_of(users) != NO_ARM])

    def published(self) -> tuple[int, int]:
        """A reader that starts after this one has nothing to do up to this clock, and for this many ops."""
        waiting = [clock - 1 for due in self._due_users if (clock := due.queue.oldest_clock()) is not None]
        clock = min(
            [self._model.clock, *waiting, *(each.published_clock for each in self._deletions if each.is_pending)]
        )
        while self._unpublished_ops and self._unpublished_ops[0][0] <= clock:
            self._unpublished_ops.popleft()
        ops = [self._replica.saved_ops, *self._agenda.ops]
        ops += [self._unpublished_ops[0][1]] if self._unpublished_ops else []
        self._blocked_hides.published_ops = min(ops)
        return max(0, min(clock, self._replica.saved_clock)), min(ops)

    def idle_seconds(self) -> float:
        """How long it is until there is something to write."""
        return max(0.0, self._agenda.due_at - self._context.clock.monotonic())

    def work(self) -> None:
        """Take one turn."""
        erased_ids = self._context.guard.take_new_users()
        if erased_ids:
            self._deletions[0].add(erased_ids, self._model.clock)
        self._agenda.turn()
        self._context.gauges.work()
        metrics = self._context.metrics
        metrics.queue_depth.set(sum(len(due.queue) for due in self._due_users))
        metrics.events.set(self._model.clock)
        metrics.age_limit.set(self._policy.age_limit)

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

    def _note_evicted(self, items: Rows) -> None:
        for lists in self._of_items:
            lists.forget(items)
        for refresh in self._refreshes:
            refresh.lists.watch.note_evicted(items)

    def _note_catalogue(self, change: CatalogueChange, earlier_entries: Sequence[bytes]) -> None:
        grouping = {name for watch in self._watches for name in watch.grouping_fields}
        names = tuple(filter(grouping.__contains__, change.fields))
        changed = changed_fields(earlier_entries, change.entries, names)
        is_new = ~np.fromiter(map(bool, earlier_entries), np.bool_, len(earlier_entries))
        rows = np.array(change.rows, np.int32)
        if change.products:  # lists hold a variant's product, which now has other fields too
            rows = np.concatenate([rows, self._model.catalogue.variants.products(rows)])
            changed = {name: np.tile(flags, 2) for name, flags in changed.items()}
            is_new = np.tile(is_new, 2)
            for lists in self._of_items:
                lists.note_new_variants(rows[is_new])
        for watch in self._watches:
            watch.note_arrivals(rows[is_new])
        for watch in self._trending.watches:
            watch.note_items(rows, changed)
        for refresh in self._refreshes:
            refresh.lists.note_regrouped(refresh.lists.watch.note_items(rows, changed))

    def _note_effects(self, effects: ControlEffects) -> None:
        self._note_ops(self._model.ops - effects.ops, bool(effects.hidden), bool(effects.shown))
        shown = self._model.item_ids.find(effects.shown)
        for refresh in self._refreshes:
            refresh.lists.watch.note_arrivals(shown[shown != NO_ROW])
        accounts = np.unique(np.array([account for account, _ in effects.merged], np.int32))
        self._changed.add(accounts)
        for account in accounts.tolist():
            self._deletions[0].add(self._users[0].unlisted_aliases(account), self._model.clock - 1)

    def _note_ops(self, ops_before: int, has_hidden: bool, has_shown: bool) -> None:
        self._unpublished_ops.append((self._model.clock, ops_before))
        if has_hidden:
            self._blocked_hides.note_hide(ops_before)
        for refresh in self._refreshes:
            refresh.note_control(ops_before, has_hidden, has_shown)


def _list_sets(
    context: ListContext, policy: RefreshPolicy
) -> tuple[list[UserLists], list[ItemLists], list[SlicedLists]]:
    """The main list's come first. Every shard writes its own users' lists, and part 0 of shard 0 the others."""
    settings = context.settings.lists
    every = list(context.settings.lists.rules.values())
    users = [UserLists(context, policy, rules) for rules in every if "user" in rules.targets]
    for name, arms in context.served_arms.items():
        users += [ArmLists(context, policy, name, position, arm) for position, arm in arms.items()]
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
        together = [rules for rules in every if not rules.name or "together" in rules.targets]
        of_items += [TogetherLists(context, each, _TOGETHER_CPU_SHARE / len(together)) for each in together]
    for rules in every:
        if not _has_slices(rules):  # it may have had some under its earlier rules
            delete_slices(context, rules.name, context.store.slices(rules.name))
    return users, of_items, sliced


def _has_slices(rules: Rules) -> bool:
    return "trending" in rules.targets and bool(rules.match or rules.per)
