"""Splits a user's scores into their terms, with a row for each item and a column for each feature and detail.

It runs the ranker's own kernels and knows no feature by name, so a new feature is explained with no change here.
Each unit of the hidden layer shares its output among its inputs, by what they add to it.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.lanes import load, store
from bpr_stream.compiled.vectors import dot
from bpr_stream.explain.history import latest_entries_of
from bpr_stream.learn.blend.candidates import open_head
from bpr_stream.learn.blend.features import fill_features
from bpr_stream.learn.blend.layer import has_layer, item_value, slopes
from bpr_stream.learn.blend.workspace import MOST_CANDIDATES, ScoringView
from bpr_stream.lists.blend_scores import add_sameness, blend_scores
from bpr_stream.lists.request import Request
from bpr_stream.lists.scopes import Scopes
from bpr_stream.lists.scorers import ContextScorer, MfScorer
from bpr_stream.model.blend_schema import DETAIL_ROWS, DETAILS, FEATURES, GATE_ROWS, BlendWeights
from bpr_stream.model.facts import Facts
from bpr_stream.model.history import FLAG_BITS, recent_items
from bpr_stream.model.leaders import HEAD_START
from bpr_stream.model.model import Model
from bpr_stream.model.trend import T3K, trend_prior
from bpr_stream.model.user_vector import CONTEXT_ITEMS, user_vector
from bpr_stream.records import NO_ROW, REPEAT_ALL, REPEAT_ONLY, Floats, Records, Rows, Vectors

TERMS = np.dtype([*FEATURES.descr, *DETAILS.descr, ("sameness", np.float32)])
NAMES = TERMS.names or ()

_COLUMNS = TERMS.itemsize // 4

TermsOf = Callable[[Rows], Floats]


class Terms:
    """Splits one user's scores. The model must not change meanwhile. It may gain a free row for an item."""

    def __init__(self, model: Model, scopes: Scopes, user: int, request: Request) -> None:
        """The request must be checked, and have the filters of the user's market. `scopes` are of the same items."""
        texts = model.item_ids.texts
        if not texts or texts[-1]:
            model.item_ids.put([len(texts)], [""])
            model.grow()
        self._model = model
        self._scopes = scopes
        self._user = user
        self._blank = len(texts) - 1  # a free row stands for an item of which nothing is known
        self._request = request
        self._novelty = float(request.rules.novelty)

    @cached_property
    def _blend_inputs(self) -> tuple[ScoringView, BlendWeights]:
        return ContextScorer(self._scopes).blend_of(self._model.history.view, self._request)

    def candidates(self) -> list[int]:
        return self._blend(self._blend_inputs[0])[0]

    def of_blend(self, items: Rows) -> Floats:
        """Any item that is not excluded becomes a candidate by a place on a copy of the leader boards."""
        scoring = self._blend_inputs[0]
        found = dict[int, Floats]()
        _, _, linear = self._blend(scoring)  # with novelty they depend on the true candidates
        if scoring.repeats == REPEAT_ONLY:  # which has the same features, but passes the boards by
            scoring = scoring._replace(repeats=REPEAT_ALL)
        for start in range(0, len(items), HEAD_START):
            some = items[start : start + HEAD_START]
            leaders = scoring.facts.leaders.copy()
            leaders["members"][0, : len(some)] = some + 1
            candidates, (values, weights), _ = self._blend(
                scoring._replace(facts=scoring.facts._replace(leaders=leaders))
            )
            weights[:, :DETAIL_ROWS] += linear
            found |= zip(candidates, values * weights, strict=False)
        terms = np.array([found[item] for item in items.tolist()], np.float32).reshape(len(items), _COLUMNS)
        return _columns(terms.view(TERMS)[:, 0])

    def of_factors(self, items: Rows) -> Floats:
        shares = np.zeros(len(items), TERMS)
        model = self._model
        context = np.zeros(CONTEXT_ITEMS, np.int32)
        factor_shares(model.facts, model.item_factors.view.data, model.network.data, self._user, items, context, shares)
        shares["trends"] *= 1 - self._novelty
        return _columns(shares)

    def of_user_vector(self, items: Rows) -> Floats:
        """An `mf` model's whole scores: p . q, as novelty leaves the two."""
        scorer = MfScorer(self._scopes)
        audience = scorer.audience_of(np.array([self._user], np.int32), self._request)
        return scorer.scores_of(items, audience, self._request._replace(boosts=None))

    def without(self, own_item: int, terms_of: TermsOf, items: Rows) -> Floats:
        """The terms if the user's events of `own_item` had been of the blank item, and all else were the same."""
        entries = latest_entries_of(self._model, self._user)
        kept = entries.copy()
        entries[entries >> FLAG_BITS == own_item] += (self._blank - own_item) << FLAG_BITS
        try:
            return terms_of(items)
        finally:
            entries[:] = kept

    def _blend(self, scoring: ScoringView) -> tuple[list[int], Floats, Floats]:
        """The candidates; their values, and the layer's weight for each of those; and the linear part's weights."""
        parts = np.zeros((2, MOST_CANDIDATES, _COLUMNS), np.float32)
        linear = np.zeros(1, FEATURES)
        count = blend_parts(scoring, self._blend_inputs[1], self._novelty, self._user, parts, linear)
        return scoring.candidates.items[:count].tolist(), parts, linear.view(np.float32)


def _columns(shares: Records) -> Floats:
    """A feature of several values, as the trends are, counts as their sum."""
    return np.stack([structured_to_unstructured(shares[[name]]).sum(axis=1) for name in NAMES], axis=1)


@kernel
def blend_parts(
    scoring: ScoringView, weights: BlendWeights, novelty: float, u: Any, parts: Floats, linear: Records
) -> int:
    """Fill in what `Terms._blend` returns for this user. Returns how many candidates there are."""
    candidates = scoring.candidates
    open_head(scoring, 1 - novelty)
    count = fill_features(scoring, u)
    store(linear, 0, blend_scores(weights, scoring, count, novelty, scoring.pool.scores))
    add_sameness(scoring, count, parts[0, :, GATE_ROWS])
    for n in range(count):
        parts[1, n, GATE_ROWS] = 1
        by_unit = slopes(weights.layer, candidates, n)
        for row in range(GATE_ROWS):
            parts[0, n, row] = item_value(candidates, n, row)
            parts[1, n, row] = dot(by_unit, load(weights.layer, row)) if has_layer(candidates) else 0.0
    return count


@kernel
def factor_shares(
    facts: Facts, v: Vectors, network: Vectors, u: Any, items: Rows, context: Rows, shares: Records
) -> None:
    """The factor model's x . v and trend prior of `items[n]`, in `shares[n]`."""
    size = 0 if u == NO_ROW else recent_items(facts.history, u, facts.history.users[u].total, context)
    x = user_vector(v, network, context, size)
    for n, i in enumerate(items):
        shares[n].context = dot(x, load(v, i))
        shares[n].trends[T3K] = trend_prior(facts.items.data[i], facts.totals[0].clock)
