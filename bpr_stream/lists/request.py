"""Defines what a ranker is asked for, whom its lists are for, and what it returns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.top import Top, new_top
from bpr_stream.config.rules import Rules
from bpr_stream.lists.boosts import Boosts
from bpr_stream.lists.conditions import Fields, Filter, check_rules, filters_of
from bpr_stream.lists.fatigue import Fatigued
from bpr_stream.model.history import HistoryView
from bpr_stream.model.typed_history import Entry
from bpr_stream.records import Longs, Records, Rows, Vectors

NO_ROWS = np.zeros(0, np.int32)

# The stages that find a list's items: the scorer's candidates, the rest of the scope, `among`, and `explore`.
CANDIDATES, REST, GIVEN, EXPLORED = range(4)
# How an item came into its list. `slot` is the one that was reserved for it, from 1, or else 0.
PLACEMENT = np.dtype([("stage", np.int32), ("slot", np.int32)])


class Request(NamedTuple):
    """How long some lists are to be, and under which rules. Items are rows of the ranker's model."""

    n: int
    rules: Rules
    now: float = 0.0  # in Unix seconds; `within_days` counts back from it
    filters: tuple[Filter, ...] = ()  # beside the rules' own
    spare: int = 0  # lists may have this many items more, as far as those come at little cost
    rarity: float = 0.0  # for similar items: from 0 to 1, how far attributes must stand in for the item's events
    among: Rows | None = None  # distinct items, which are sorted whatever the user has had; ties keep this order
    keep_order: float = 0.0  # from 0 to 1: how far the order of `among` counts beside the scorer's
    exclude: Rows = NO_ROWS  # in ascending order
    impressions: Records | None = None  # the users', where the model does not have them all, as for guests
    typed: Sequence[Entry] = ()  # a guest's events of the types that `had` names
    cart: Rows = NO_ROWS  # distinct items, newest first. They count towards the caps of `max_per`.
    session: float = 1.0  # for a list that will be read later: the blend's gate of that name after the further wait
    visit: Rows = NO_ROWS  # the last items of a guest's history, oldest first, as far as the model has not counted them
    boosts: Boosts | None = None  # of the campaigns in force

    def narrowed(self, *filters: Filter) -> "Request":
        return self._replace(filters=self.filters + filters)

    def checked(self, fields: Fields) -> "Request":
        """Adds the rules' conditions to the filters. Raises RuleError for rules that do not suit these fields."""
        if not self.rules.names_fields:
            return self
        check_rules(self.rules, fields)
        return self.narrowed(*filters_of(self.rules.where, fields, self.rules))


class Audience(NamedTuple):
    """The people whom some lists are for."""

    history: HistoryView
    users: Rows  # in that history; NO_ROW is a newcomer
    queries: Vectors | None = None  # one for each user, to multiply with `v`. By default, their recent items give it.
    v: Vectors | None = None
    fatigued: Fatigued | None = None  # only for users' own lists, under `fatigue` or `explore`
    are_guests: bool = False

    def at(self, positions: Longs) -> "Audience":
        queries = None if self.queries is None else self.queries[positions]
        fatigued = self.fatigued and self.fatigued.at(positions)
        return self._replace(users=self.users[positions], queries=queries, fatigued=fatigued)


class Ranking(NamedTuple):
    """Some lists, one a row, and how each item was placed. Unused places hold NO_ROW and minus infinity."""

    top: Top
    placements: Records

    @staticmethod
    def empty(lists: int, n: int) -> "Ranking":
        return Ranking(new_top(lists, n), np.zeros((lists, n), PLACEMENT))

    def put(self, positions: Sequence[int] | Longs, other: "Ranking") -> None:
        """Copy the other's lists, which may be narrower, to these positions. A single list goes to all of them."""
        width = other.placements.shape[1]
        self.top.items[positions, :width] = other.top.items
        self.top.scores[positions, :width] = other.top.scores
        self.placements[positions, :width] = other.placements


def stacked(rankings: Sequence[Ranking]) -> Ranking:
    """Joins rankings of one list each."""
    if len(rankings) == 1:
        return rankings[0]
    whole = Ranking.empty(len(rankings), max((each.placements.shape[1] for each in rankings), default=0))
    for position, ranking in enumerate(rankings):
        whole.put([position], ranking)
    return whole
