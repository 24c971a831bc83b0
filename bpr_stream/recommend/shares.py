"""The ranker's two scores, left as their terms: one record of FEATURES for each item, which adds up to its score."""

from typing import Any

from bpr_stream.blend.features import features_of, fill_sheet, gated_weights
from bpr_stream.blend.query import Desk
from bpr_stream.blend.sources import open_head
from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.lanes import load, store
from bpr_stream.compiled.vectors import dot
from bpr_stream.records import NO_ROW, Records, Rows
from bpr_stream.state.context import context_vector
from bpr_stream.state.history import recent_items
from bpr_stream.state.trend import T3K, trend_prior


@kernel
def blend_shares(desk: Desk, weights: Records, u: Any, shares: Records) -> int:
    """shares[n] = weight x feature, for the candidate `desk.sheet.items[n]`. Returns how many candidates there are."""
    open_head(desk)
    count = fill_sheet(desk, u)
    mixed = gated_weights(weights, desk.sheet)
    for n in range(count):
        store(shares, n, mixed * features_of(desk.sheet, n))
    return count


@kernel
def factor_shares(desk: Desk, u: Any, items: Rows, shares: Records) -> None:
    """The factor model's x . v and trend prior of `items[n]`, in `shares[n]`."""
    facts = desk.facts
    size = 0 if u == NO_ROW else recent_items(facts.history, u, facts.history.users[u].total, desk.context)
    x = context_vector(desk.v, desk.context, size)
    for n, i in enumerate(items):
        shares[n].context = dot(x, load(desk.v, i))
        shares[n].trends[T3K] = trend_prior(facts.items.data[i], facts.totals[0].clock)
