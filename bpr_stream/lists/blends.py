"""Ranks users' candidates by the blend, for one list or for several that share one read of each user's history."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import entry_point, kernel, step
from bpr_stream.compiled.select_best import sort_best
from bpr_stream.compiled.top import Top
from bpr_stream.learn.blend.candidates import gather, open_head
from bpr_stream.learn.blend.features import describe
from bpr_stream.learn.blend.packed_head import PackedHead, new_packed_heads, one_head, pack_head
from bpr_stream.learn.blend.workspace import ScoringView, change_repeats, close_query, open_query, release_candidates
from bpr_stream.lists.blend_scores import blend_scores
from bpr_stream.model.blend_schema import GATES, LAYER_ROWS, BlendWeights
from bpr_stream.model.facts import Facts
from bpr_stream.records import Flags, Records, Rows, Vectors

_PACKING_USERS = 16  # for fewer, packing the head costs more than it saves
_GATES = len(GATES)
_MODE = np.dtype([("repeats", np.int64), ("novelty", np.float64)])
_entry_points: dict[int, Callable[..., None]] = {}


class Blend(NamedTuple):
    """How one list finds and scores its candidates."""

    scoring: ScoringView
    weights: BlendWeights
    novelty: float


class _Blends(NamedTuple):
    """What differs between the lists. Each array has an equal part for each list."""

    modes: Records
    weights: BlendWeights
    leaders: Records
    allowed: Flags
    head_trends: Vectors
    heads: PackedHead


class BlendRanker:
    """Owns the space that each list's head takes, for one model."""

    def __init__(self, v: Vectors) -> None:
        self._no_heads = new_packed_heads(v, 0)
        self._heads = self._no_heads

    def rank(self, blends: Sequence[Blend], users: Rows, top: Top) -> None:
        """Fill the empty `top` with the best candidates: a row for each user by the first blend, then by the next.

        The blends must have the same histories, boosts, wait and visit. It is quickest if those with the same rule on
        repeats are together.
        """
        scoring = blends[0].scoring
        count = len(blends) if len(users) >= _PACKING_USERS else 0
        if count > len(self._heads.extents):
            self._heads = new_packed_heads(scoring.v, count)
        heads = self._heads if count else self._no_heads
        # Every argument but `users` is made by the model or the ranker, so only the vectors' width changes the types.
        arguments = (scoring, _joined(blends, heads), np.ascontiguousarray(users, np.int32), top)
        width = scoring.v.itemsize
        if width not in _entry_points:
            _entry_points[width] = entry_point(rank_candidates, *arguments)
        _entry_points[width](*arguments)


def _joined(blends: Sequence[Blend], heads: PackedHead) -> _Blends:
    modes = np.array([(each.scoring.repeats, each.novelty) for each in blends], _MODE)
    first = blends[0].scoring
    if len(blends) == 1:
        return _Blends(modes, blends[0].weights, first.facts.leaders, first.allowed, first.head_trends, heads)
    linear = np.empty((len(blends), _GATES), blends[0].weights.linear.dtype)
    layers = np.empty((len(blends), LAYER_ROWS), blends[0].weights.layer.dtype)
    leaders = np.empty(len(blends), first.facts.leaders.dtype)
    allowed = np.empty((len(blends), max(len(each.scoring.allowed) for each in blends)), np.bool_)
    for number, each in enumerate(blends):
        linear[number], layers[number] = each.weights
        leaders[number : number + 1] = each.scoring.facts.leaders
        allowed[number] = each.scoring.allowed if len(each.scoring.allowed) else True
    head_trends = np.empty(len(blends) * len(first.head_trends), first.head_trends.dtype)
    return _Blends(modes, BlendWeights(linear.ravel(), layers.ravel()), leaders, allowed.ravel(), head_trends, heads)


@kernel
def rank_candidates(shared: ScoringView, blends: _Blends, users: Rows, top: Top) -> None:
    """top[number * len(users) + k] = the best candidates of users[k] by that blend. `shared` is the first's view."""
    for number, mode in enumerate(blends.modes):
        scoring = _view_of(shared, blends, number)
        open_head(scoring, 1 - mode.novelty)
        if len(blends.heads.rows):
            pack_head(scoring, one_head(blends.heads, number))
    for k in range(len(users)):
        u: Any = np.int64(users[k])
        query = open_query(shared, u)
        for number, mode in enumerate(blends.modes):
            scoring = _view_of(shared, blends, number)
            if number and mode.repeats != blends.modes[number - 1].repeats:
                change_repeats(scoring, query)
            count = gather(scoring, query, one_head(blends.heads, number))
            describe(scoring, query, count)
            release_candidates(scoring, count)
            linear = blends.weights.linear[number * _GATES : (number + 1) * _GATES]
            layer = blends.weights.layer[number * LAYER_ROWS : (number + 1) * LAYER_ROWS]
            blend_scores(BlendWeights(linear, layer), scoring, count, mode.novelty, scoring.pool.scores)
            for n in range(count):
                scoring.pool.items[n] = scoring.candidates.items[n]
            row = number * len(users) + k
            sort_best(scoring.pool, count, top.items[row], top.scores[row])
        close_query(shared, query)


@step
def _view_of(shared: ScoringView, blends: _Blends, number: int) -> ScoringView:
    """A kernel cannot call `_replace`."""
    facts = shared.facts
    leaders = blends.leaders[number : number + 1]
    items = len(blends.allowed) // len(blends.modes)
    trends = len(shared.head_trends)
    return ScoringView(
        Facts(facts.history, facts.items, facts.totals, leaders, facts.neighbours, facts.attributes, facts.streaks),
        shared.site_leaders,
        shared.v,
        shared.network,
        blends.modes[number].repeats,
        blends.allowed[number * items : (number + 1) * items],
        shared.boosted,
        shared.wait,
        shared.visit,
        False,
        shared.candidates,
        shared.counts,
        shared.scratch,
        shared.reached,
        shared.context,
        shared.directions,
        blends.head_trends[number * trends : (number + 1) * trends],
        shared.pool,
        shared.taste,
    )
