"""What the model keeps of impressions: each user's counts, and how each item has fared where it was shown.

It also notes the latest items to arrive, for exploration. With no `fatigue` and no `explore` it stays empty.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpr_stream.model.change_log import ChangeLog
from bpr_stream.model.table import (
    CHANGED,
    Choice,
    SmallTable,
    Table,
    dump_parts,
    packed,
    restore_parts,
    unpacked,
)
from bpr_stream.model.tally import IMPRESSION, Tally
from bpr_stream.records import EXPLORING, Arrays, Fatigue, Flags, Longs, Records, Rows

KNOWN_EVENTS = 50  # an item with this many is never explored
_ARRIVALS = 2048

# `shown` counts users and not impressions, so that one user cannot end an item's exploration.
OUTCOME = np.dtype([("shown", np.int64), ("taken", np.int64)])
_ARRIVAL = np.dtype([("item", np.int32), ("clock", np.int64)], align=True)
# One count of one tally. Its `owner` is a position among the users that were asked for.
IMPRESSION_COUNT = np.dtype(
    [("owner", np.int32), ("tally", np.int32), ("item", np.int32), ("count", np.int32), ("time", np.int64)]
)


class Shown(NamedTuple):
    """A batch's impressions, and the rules by which the trainer counts them."""

    rules: tuple[Fatigue, ...]
    impressions: Records = np.empty(0, IMPRESSION)


class Exposure:
    """Counts impressions, for `fatigue` and `explore`."""

    def __init__(self, explores: bool) -> None:
        self.rules: tuple[Fatigue, ...] = ()
        self._tallies: list[Tally] = []  # one for each rule
        self._explores = explores
        self.outcomes = Table(OUTCOME)  # by item, as far as the last one shown
        self.total = SmallTable(OUTCOME, 1)
        self._arrivals = Table(_ARRIVAL)  # a ring
        self._arrived = SmallTable(np.int64, 1)  # its count so far
        self.changes = ChangeLog()  # the users who have fatigued of an item

    @property
    def users(self) -> Rows:
        """Those who have any count."""
        return np.unique(np.concatenate([np.empty(0, np.int32), *(tally.users for tally in self._tallies)]))

    @property
    def arrivals(self) -> Records:
        """Newest first. A row that has passed to another item may be there twice."""
        ring = self._arrivals.data
        newest = int(self._arrived.data[0]) % _ARRIVALS
        return np.concatenate([ring[newest:], ring[:newest]])[::-1]

    def add(self, shown: Shown, events: Records, items: Records) -> None:
        """`items` are the model's records of them."""
        self._use(shown.rules)
        users = shown.impressions["user"]
        rows = shown.impressions["item"]
        for number, (rule, tally) in enumerate(zip(self.rules, self._tallies, strict=True)):
            counts, is_taken = tally.add(rule, events, shown.impressions)
            is_fatigued = (counts == rule.after) & (rule != EXPLORING)
            if not number:
                self._count("shown", rows[counts == 1])
                self._count("taken", events["item"][is_taken & (events["weight"] > 0)])
                if self._explores:
                    is_fatigued |= (counts == EXPLORING.after) & (items["count"][rows] < KNOWN_EVENTS)
            self.changes.add(users[is_fatigued])

    def note_arrivals(self, items: Sequence[int], clocks: Longs | int) -> None:
        new = np.zeros(len(items), _ARRIVAL)
        count = int(self._arrived.data[0])
        new["item"] = items
        new["clock"] = clocks
        self._arrivals.grow(min(count + len(new), _ARRIVALS))
        self._arrivals.put(np.arange(count, count + len(new))[-_ARRIVALS:] % _ARRIVALS, new[-_ARRIVALS:])
        self._arrived.data[0] += len(new)

    def impression_counts(self, users: Rows) -> Records:
        """All that is kept of these users' impressions."""
        parts = [np.empty(0, IMPRESSION_COUNT)]
        for number, tally in enumerate(self._tallies):
            owners, found = tally.read(users)
            part = np.empty(len(owners), IMPRESSION_COUNT)
            parts.append(part)
            part["owner"] = owners
            part["tally"] = number
            part["item"], part["count"], part["time"] = found
        return parts[-1] if len(parts) <= 2 else np.concatenate(parts)

    def rests(self, impression_counts: Records, rule: Fatigue, now: float) -> Records:
        """Those whose item rests now. A rule that the trainer lacks goes by the counts of its first."""
        number = self.rules.index(rule) if rule in self.rules else 0
        is_fatigued = (impression_counts["tally"] == number) & (impression_counts["count"] >= rule.after)
        is_resting: Flags = is_fatigued & (impression_counts["time"] > now - rule.rest_seconds)
        return impression_counts[is_resting]

    def passed_over(self, impression_counts: Records) -> Records:
        """Those whose item was offered often enough not to be explored for that user again."""
        least = min([EXPLORING.after, *(rule.after for rule in self.rules[:1])])
        is_passed_over: Flags = (impression_counts["tally"] == 0) & (impression_counts["count"] >= least)
        return impression_counts[is_passed_over]

    def join(self, account: int, alias: int) -> None:
        for rule, tally in zip(self.rules, self._tallies, strict=True):
            tally.join(rule, account, alias)
            self.changes.add(np.array([account], np.int32))
        self.forget_users(np.array([alias], np.int32))

    def forget_users(self, users: Rows) -> None:
        for tally in self._tallies:
            tally.forget_users(users)

    def forget_items(self, is_gone: Flags) -> None:
        for tally in self._tallies:
            tally.forget_items(is_gone)
        self.outcomes.clear(np.flatnonzero(is_gone[: self.outcomes.size]))

    def dump(self, choice: Choice) -> Arrays:
        return {"rules": packed(self.rules)} | dump_parts(self._parts(), choice)

    def restore(self, arrays: Arrays) -> None:
        self._use(unpacked(arrays["rules"], tuple[Fatigue, ...]))
        restore_parts(self._parts(), arrays)
        self.changes.reset()

    def _parts(self) -> dict[str, Table | Tally]:
        own = {"outcomes": self.outcomes, "total": self.total, "arrivals": self._arrivals, "arrived": self._arrived}
        return {**own, **{f"tally{number}": tally for number, tally in enumerate(self._tallies)}}

    def _use(self, rules: tuple[Fatigue, ...]) -> None:
        """Tallies go by position, so a rule whose numbers are changed keeps its counts."""
        self.rules = rules
        self._tallies = self._tallies[: len(rules)] + [Tally() for _ in rules[len(self._tallies) :]]

    def _count(self, name: str, items: Rows) -> None:
        if len(items):
            self.outcomes.grow(int(items.max()) + 1)
            np.add.at(self.outcomes.data[name], items, 1)
            self.outcomes.view.changed[items] = CHANGED
            self.total.data[name] += len(items)
