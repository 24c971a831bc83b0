"""Follows the campaigns of one set of lists: when they start and end, and which items they match."""

import math

import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.lists.campaigns import CheckedCampaign
from bpr_stream.lists.conditions import Filter
from bpr_stream.lists.request import NO_ROWS
from bpr_stream.lists.scopes import Scope
from bpr_stream.records import Flags, Rows
from bpr_stream.services.reader.context import ListContext

_LONGEST_WAIT_SECONDS = 60.0  # the clock may be set meanwhile


class CampaignWatch:
    """Knows which campaigns the lists were last made under."""

    def __init__(self, context: ListContext, rules: Rules, target: str) -> None:
        self._context = context
        self._rules = rules
        self._target = target
        now = context.clock.time()
        self.unfinished = [each for each in rules.campaigns if target in each.targets and each.end > now]
        self.live = self._live_now()
        self._members: dict[str, tuple[int, Flags]] = {}  # by campaign: a version of its scope, and its items then

    @property
    def names(self) -> list[str]:
        return [each.campaign.name for each in self.live]

    @property
    def bars(self) -> tuple[Filter, ...]:
        """What every item of every list must pass."""
        return tuple(each.bar for each in self.live if each.bar and not each.when)

    @property
    def viewed_fields(self) -> list[str]:
        """The fields of the viewed item that decide whether a campaign holds."""
        return [condition.field for each in self.unfinished for condition in each.when]

    @property
    def has_clock(self) -> bool:
        """Whether items enter or leave a live campaign as the days pass."""
        return any(one.operator == "within_days" for each in self.live for one in each.where)

    def seconds_to_next_change(self) -> float:
        now = self._context.clock.time()
        times = [time for each in self.unfinished for time in (each.start, each.end) if now < time < math.inf]
        return min(min(times) - now, _LONGEST_WAIT_SECONDS) if times else math.inf

    def follow(self) -> bool:
        """Returns whether a campaign has started or ended."""
        before = self.names
        self.live = self._live_now()
        self._members = {name: self._members[name] for name in self.names if name in self._members}
        return self.names != before

    def changed_items(self) -> Rows:
        """Those that have entered or left a live campaign since the last call."""
        now = self._context.clock.time()
        scopes = self._context.lists.scopes
        changed = [self._changed(each.campaign.name, scopes.get(each.where, now)) for each in self.live]
        return np.concatenate([NO_ROWS, *changed])

    def _changed(self, name: str, scope: Scope) -> Rows:
        version, before = self._members.get(name, (None, scope.allowed))
        if version == scope.version:
            return NO_ROWS
        self._members[name] = scope.version, scope.allowed.copy()
        before = np.pad(before, (0, len(scope.allowed) - len(before)))
        return np.flatnonzero(before != scope.allowed).astype(np.int32)

    def _live_now(self) -> list[CheckedCampaign]:
        return self._context.lists.ranker.campaigns.live(self._rules, self._target, self._context.clock.time())
