"""A user and any items in, the terms of their scores out: one row an item, and one column a feature.

It runs the ranker's own kernels and knows no feature by name, so a new feature is explained with no change here.
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from bpr_stream.blend.query import MOST_CANDIDATES, Desk, Workroom
from bpr_stream.explain.past import entries_of
from bpr_stream.recommend.shares import blend_shares, factor_shares
from bpr_stream.records import Floats, Records, Rows
from bpr_stream.state.batch import Steering
from bpr_stream.state.history import FLAG_BITS
from bpr_stream.state.leaders import HEAD_START
from bpr_stream.state.model import Model
from bpr_stream.state.weights import FEATURES

NAMES = FEATURES.names or ()

_BLANK_ID = " " * 257  # too long for a real one

Scorer = Callable[[Rows], Floats]


class Terms:
    """The model gains a blank item, with no vector, neighbours or events. So give it a copy that learns no more."""

    def __init__(self, model: Model, user: int, repeats: int) -> None:
        rows = model.item_ids.find([_BLANK_ID])
        model.item_ids.admit([_BLANK_ID], rows)
        model.steer(Steering())  # which gives the new id its row in every table
        self._model, self._user, self._blank = model, user, int(rows[0])
        workroom = Workroom(model, repeats)
        workroom.hide(model.hidden.flags)
        self._desk = workroom.desk()

    def candidates(self) -> list[int]:
        return list(self._blend(self._desk))

    def of_blend(self, items: Rows) -> Floats:
        """Any item that is not excluded or hidden becomes a candidate by a place on a copy of the leaders' boards."""
        facts, found = self._desk.facts, dict[int, Floats]()
        for start in range(0, len(items), HEAD_START):
            some, leaders = items[start : start + HEAD_START], facts.leaders.copy()
            leaders["members"][0, : len(some)] = some + 1
            found |= self._blend(self._desk._replace(facts=facts._replace(leaders=leaders)))
        return np.array([found[item] for item in items.tolist()], np.float32).reshape(len(items), len(NAMES))

    def of_factors(self, items: Rows) -> Floats:
        shares = np.zeros(len(items), FEATURES)
        factor_shares(self._desk, self._user, items, shares)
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

    def _blend(self, desk: Desk) -> dict[int, Floats]:
        shares = np.zeros(MOST_CANDIDATES, FEATURES)
        count = blend_shares(desk, self._model.blend_weights.data, self._user, shares)
        return dict(zip(desk.sheet.items[:count].tolist(), _columns(shares), strict=False))


def _columns(shares: Records) -> Floats:
    """A feature of several values, as the trends are, counts as their sum."""
    return np.stack([structured_to_unstructured(shares[[name]]).sum(axis=1) for name in NAMES], axis=1)
