"""Follows what the catalogue, hides, campaigns and the passing days do to one list's rules."""

import math
from collections.abc import Mapping

import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.errors import RuleError
from bpr_stream.lists.conditions import check_rules, filters_of
from bpr_stream.lists.request import NO_ROWS
from bpr_stream.lists.scopes import Scope
from bpr_stream.model.table import Table
from bpr_stream.records import Flags, Rows
from bpr_stream.services.reader.campaign_watch import CampaignWatch
from bpr_stream.services.reader.context import ListContext

FOR_EVER = np.iinfo(np.uint32).max
FIRST_VERSION = 2  # lists that were not ranked by this reader count as older
_CHECK_SECONDS = 0.05
_CLOCK_SECONDS = 1.0
_LOADING_SECONDS = 0.5
_LOADING_ITEMS = 100


class RuleWatch:
    """Says whether the rules can be applied, and which lists are outdated by a change to their items.

    `version` rises with each change. A list that was ranked at some version must be written again if one of its
    items has a later `ineligible_since`, and might improve if some item has a later `returned_at`.
    """

    def __init__(self, context: ListContext, rules: Rules, target: str) -> None:
        self._context = context
        self._model = context.model
        self.rules = rules
        self.version = FIRST_VERSION
        self.outdated_before = 0
        self.improvable_before = 0  # a list that was ranked at this version or later has nothing to gain
        self.campaigns = CampaignWatch(context, rules, target)
        self.grouping_fields = [*rules.grouping_fields, *self.campaigns.viewed_fields]
        self._ineligible_since, self._returned_at, self._touched_at = (Table(np.uint32) for _ in range(3))
        self._is_out = [Table(np.bool_) for _ in range(1 + len(rules.reserve))]  # of the list, and of each reservation
        self._touched = list[Rows]()
        self._arrived = list[Rows]()
        self._has_clock = any(each.operator == "within_days" for each in rules.conditions)
        self.problem = self._rule_problem()  # while there is one, the lists are left as they are
        self._checked_at = 0.0
        self._loaded_at = 0.0
        self.due_at = math.inf
        self._has_checked = False

    @property
    def ineligible_since(self) -> Rows:
        self._ineligible_since.grow(self._model.items.size)
        return self._ineligible_since.data

    @property
    def returned_at(self) -> Rows:
        self._returned_at.grow(self._model.items.size)
        return self._returned_at.data

    def expire(self) -> None:
        """Make the next check due now."""
        self.due_at = 0.0

    def note_arrivals(self, rows: Rows) -> None:
        """These items have been shown or are new in the catalogue, whatever was last seen of their rows."""
        self._arrived.append(rows)

    def note_evicted(self, rows: Rows) -> None:
        """These rows pass to other items, which no list that was ranked so far may show in their place."""
        self.version += 1
        for table in self._touched_at, self._is_out[0]:
            table.grow(self._model.items.size)
        self.ineligible_since[rows] = self.version
        self._touched_at.data[rows] = self.version
        self._is_out[0].clear(rows)

    def note_items(self, rows: Rows, changed_fields: Mapping[str, Flags]) -> Rows:
        """These items have changed in the catalogue. Returns those that now fall into other caps, markets or rows."""
        is_regrouped = np.zeros(len(rows), np.bool_)
        for name in changed_fields.keys() & self.grouping_fields:
            is_regrouped |= changed_fields[name]
        touched = rows[is_regrouped]
        self._touched.append(touched)
        had_problem = self.problem
        now = self._context.clock.monotonic()
        self.problem = self._rule_problem() or had_problem  # only `check` may clear it
        # A first catalogue comes in many batches, and lists that were made from the first would be short.
        if had_problem and (len(rows) >= _LOADING_ITEMS or now >= self._loaded_at):
            self._loaded_at = now + _LOADING_SECONDS
        self.due_at = min(self.due_at, max(now, self._checked_at + _CHECK_SECONDS))
        return touched

    def check(self) -> tuple[bool, bool]:
        """Catch up. Returns whether any item may have to leave lists, and whether any may enter them."""
        now = self._context.clock.monotonic()
        had_problem = self.problem
        if had_problem and now < self._loaded_at:
            self.due_at = self._loaded_at
            return False, False
        self._checked_at = now
        wait_seconds = self.campaigns.seconds_to_next_change()  # first, so that no change falls between the two
        has_other_campaigns = self.campaigns.follow()
        has_clock = self._has_clock or self.campaigns.has_clock
        self.due_at = now + min(wait_seconds, _CLOCK_SECONDS if has_clock else math.inf)
        self.problem = self._rule_problem()
        if self.problem:
            self._touched = []
            self._arrived = []  # every list will be written anew
            return False, False
        self.version += 1
        if had_problem or has_other_campaigns:
            self.outdate_all()
        own, *reserved = self._scopes()
        in_reserved = map(self._changed, reserved, self._is_out[1:])
        touched = np.concatenate([self.campaigns.changed_items(), *self._touched, *in_reserved])
        changed = self._changed(own, self._is_out[0])
        is_first = not self._has_checked
        arrived = np.concatenate([NO_ROWS, *self._arrived])
        self._touched = []
        self._arrived = []
        self._has_checked = True
        self._touched_at.grow(self._model.items.size)
        self._touched_at.data[touched] = self.version
        rows = np.concatenate([touched, changed, arrived])
        self.ineligible_since[rows] = np.where(own.allowed[rows], self._touched_at.data[rows], FOR_EVER)
        returned = rows[own.allowed[rows]]
        self.returned_at[returned] = self.version
        if len(returned):
            self.improvable_before = self.version
        # An item's first event lets it in too, but that alone is no reason to rank every list again.
        is_news = has_other_campaigns or self._model.catalogue.flags[returned].any()
        return bool(is_first or len(returned) < len(rows) or len(touched)), bool(is_news)

    def outdate_all(self) -> None:
        self.outdated_before = self.version
        self.improvable_before = self.version

    def _scopes(self) -> list[Scope]:
        """The list's own scope, and then that of each reservation."""
        fields = self._model.catalogue.fields
        own = filters_of(self.rules.where, fields, self.rules) + self.campaigns.bars
        reserved = [own + filters_of(each.where, fields, self.rules) for each in self.rules.reserve]
        now = self._context.clock.time()
        return [self._context.lists.scopes.get(filters, now) for filters in (own, *reserved)]

    def _changed(self, scope: Scope, is_out: Table) -> Rows:
        is_out.grow(len(scope.allowed))
        rows = np.flatnonzero(is_out.data == scope.allowed).astype(np.int32)
        is_out.data[rows] ^= True
        return rows

    def _rule_problem(self) -> str | None:
        try:
            check_rules(self.rules, self._model.catalogue.fields)
        except RuleError as error:
            return str(error)
        return None
