"""Narrows a list that belongs to no user, such as an item's similar items, for the user who will see it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.lists.conditions import Filter, check_rules
from bpr_stream.lists.query import Query
from bpr_stream.lists.ranker import Ranker
from bpr_stream.model.history import FLAG_BITS, FORGOTTEN, excludes
from bpr_stream.records import HistoryPart, Rows

_FLAG_VALUES = 1 << FLAG_BITS


class Viewer(NamedTuple):
    """What one user keeps out of one list. It goes by ids, so their own shard can hand it to the one that ranks."""

    user_id: str
    excluded: Sequence[str] = ()
    filters: tuple[Filter, ...] = ()  # of their market
    is_held_out: bool = False

    def narrowed(self, query: Query) -> Query:
        """The query with no `user`. For a holdout it asks for their own list, which is empty and names their arm."""
        if self.is_held_out:
            return Query([self.user_id], list_name=query.list_name, now=query.now)
        return query._replace(user=None, exclude=[*query.exclude, *self.excluded], filters=query.filters + self.filters)


def viewer_with_history(
    user_id: str, account: Rows, parts: Sequence[HistoryPart], rules: Rules, ranker: Ranker
) -> Viewer:
    """`account` has their one row in the ranker's model, and `parts` is what other shards have of their history."""
    model = ranker.model
    _, entries = model.history.read(account)
    entries = entries[entries != FORGOTTEN]
    keeps_out = np.array([excludes(flags, rules.repeats) for flags in range(_FLAG_VALUES)])
    rows = (entries[keeps_out[entries % _FLAG_VALUES]] >> FLAG_BITS).tolist()
    excluded = model.item_ids.at(set(rows))
    for part in parts:
        excluded += [item for item, flags in zip(part.items, part.flags, strict=True) if keeps_out[flags]]
    if not rules.match:
        return Viewer(user_id, excluded)
    check_rules(Rules(rules.name, match=rules.match), model.catalogue.fields)
    market = int(model.markets.of(account)[0])
    return Viewer(user_id, excluded, ranker.scopes.eligibility.market_filters(rules, market))
