"""Splits a user's scores into their terms, with a row for each item and a column for each feature.

It runs the ranker's own kernels and knows no feature by name, so a new feature is explained with no change here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from bpr_stream.blend.candidates import open_head
from bpr_stream.blend.features import features_of, fill_features, gated_weights
from bpr_stream.blend.workspace import MOST_CANDIDATES, ScoringBuffers, ScoringView
from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.lanes import load, store
from bpr_stream.compiled.vectors import dot
from bpr_stream.explain.history import entries_of
from bpr_stream.records import NO_ROW, Floats, Records, Rows
from bpr_stream.state.blend_schema import FEATURES
from bpr_stream.state.history import FLAG_BITS, recent_items
from bpr_stream.state.leaders import HEAD_START
from bpr_stream.state.model import Model
from bpr_stream.state.trend import T3K, trend_prior
from bpr_stream.state.user_vector import context_vector

NAMES = FEATURES.names or ()

_BLANK_ID = " " * 257  # too long for a real one

Scorer = Callable[[Rows], Floats]


class Terms:
    """The model gains a blank item, with no vector, neighbours or events. So give it a copy that learns no more."""

    def __init__(self, model: Model, user: int, repeats: int) -> None:
        rows = model.item_ids.find([_BLANK_ID])
        model.item_ids.admit([_BLANK_ID], rows)
        model.grow()
        self._model, self._user, self._blank = model, user, int(rows[0])
        buffers = ScoringBuffers(model, repeats)
        buffers.hide(model.hidden.flags)
        self._scoring = buffers.view()

    def candidates(self) -> list[int]:
        return list(self._blend(self._scoring))

    def of_blend(self, items: Rows) -> Floats:
        """Any item that is not excluded or hidden becomes a candidate by a place on a copy of the leaders' boards."""
        facts, found = self._scoring.facts, dict[int, Floats]()
        for start in range(0, len(items), HEAD_START):
            some, leaders = items[start : start + HEAD_START], facts.leaders.copy()
            leaders["members"][0, : len(some)] = some + 1
            found |= self._blend(self._scoring._replace(facts=facts._replace(leaders=leaders)))
        return np.array([found[item] for item in items.tolist()], np.float32).reshape(len(items), len(NAMES))

    def of_factors(self, items: Rows) -> Floats:
        shares = np.zeros(len(items), FEATURES)
        factor_shares(self._scoring, self._user, items, shares)
        return _columns(shares)

    def without(self, own_item: int, scorer: Scorer, items: Rows) -> Floats:
        """The terms if the user's events of `own_item` had been of the blank item, and all else were the same."""
        entries = entries_of(self._model, self._user)
        kept = entries.copy()
        entries[entries >> FLAG_BITS == own_item] += (self._blank - own_item) << FLAG_BITS
        try:
            return scorer(items)
        finally:
            entries[:] = kept

    def _blend(self, scoring: ScoringView) -> dict[int, Floats]:
        shares = np.zeros(MOST_CANDIDATES, FEATURES)
        count = blend_shares(scoring, self._model.blend_weights.data, self._user, shares)
        return dict(zip(scoring.candidates.items[:count].tolist(), _columns(shares), strict=False))


def _columns(shares: Records) -> Floats:
    """A feature of several values, as the trends are, counts as their sum."""
    return np.stack([structured_to_unstructured(shares[[name]]).sum(axis=1) for name in NAMES], axis=1)


@kernel
def blend_shares(scoring: ScoringView, weights: Records, u: Any, shares: Records) -> int:
    """shares[n] = weight x feature, for the user's n-th candidate. Returns how many candidates there are."""
    open_head(scoring)
    count = fill_features(scoring, u)
    mixed = gated_weights(weights, scoring.candidates)
    for n in range(count):
        store(shares, n, mixed * features_of(scoring.candidates, n))
    return count


@kernel
def factor_shares(scoring: ScoringView, u: Any, items: Rows, shares: Records) -> None:
    """The factor model's x . v and trend prior of `items[n]`, in `shares[n]`."""
    facts = scoring.facts
    size = 0 if u == NO_ROW else recent_items(facts.history, u, facts.history.users[u].total, scoring.context)
    x = context_vector(scoring.v, scoring.context, size)
    for n, i in enumerate(items):
        shares[n].context = dot(x, load(scoring.v, i))
        shares[n].trends[T3K] = trend_prior(facts.items.data[i], facts.totals[0].clock)
