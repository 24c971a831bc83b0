"""Narrows a list that belongs to no user, such as an item's similar items, for the user who will see it."""

from collections.abc import Sequence

import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.lists.conditions import check_rules
from bpr_stream.lists.query import Query
from bpr_stream.lists.ranker import Ranker
from bpr_stream.model.history import FLAG_BITS, FORGOTTEN, excludes
from bpr_stream.records import HistoryPart, Rows

_FLAG_VALUES = 1 << FLAG_BITS


def narrowed_for(account: Rows, parts: Sequence[HistoryPart], query: Query, rules: Rules, ranker: Ranker) -> Query:
    """The query with no user. It leaves out what their history and their market keep out of a list with these rules.

    `account` has their one row in the ranker's model, and `parts` is what other shards have of their history.
    """
    model = ranker.model
    _, entries = model.history.read(account)
    entries = entries[entries != FORGOTTEN]
    keeps_out = np.array([excludes(flags, rules.repeats) for flags in range(_FLAG_VALUES)])
    excluded = model.item_ids.at((entries[keeps_out[entries % _FLAG_VALUES]] >> FLAG_BITS).tolist())
    for part in parts:
        excluded += [item for item, flags in zip(part.items, part.flags, strict=True) if keeps_out[flags]]
    filters = query.filters
    if rules.match:
        check_rules(Rules(rules.name, match=rules.match), model.catalogue.fields)
        filters += ranker.scopes.eligibility.market_filters(rules, int(model.markets.of(account)[0]))
    return query._replace(user=None, exclude=[*query.exclude, *dict.fromkeys(excluded)], filters=filters)
