"""Scores the items that a query names with `among`."""

from typing import Any

import numpy as np

from bpr_stream.compiled.jit import kernel
from bpr_stream.learn.blend.features import fill_features
from bpr_stream.learn.blend.workspace import ScoringView
from bpr_stream.lists.blend_scores import blend_scores
from bpr_stream.lists.exact import is_excluded
from bpr_stream.model.blend_schema import BlendWeights
from bpr_stream.model.history import HistoryView, has_had
from bpr_stream.model.trend import T3K, T30K
from bpr_stream.records import NO_ROW, REPEAT_ALL, REPEAT_ONLY, Flags, Floats, Longs, Rows

_ADDED_TREND = 0.25


def weights_for_any_items(weights: BlendWeights) -> BlendWeights:
    """The blend's weights, corrected for items that were not picked as candidates.

    It learns on candidates, and an unpopular item becomes one only with other evidence, so it makes too little of
    popularity elsewhere. And `stage` is a mean over an item's events, which is noise for the many that have few.
    """
    corrected = weights.linear.copy()
    corrected["stage"] = 0
    corrected["trends"][0, T3K : T30K + 1] += _ADDED_TREND
    return weights._replace(linear=corrected)


def nearer_given_order(order: Longs, keep_order: float) -> Longs:
    """Sorts items by a weighted mean of their given place and their place in `order`, which lists the given places."""
    if not keep_order:
        return order
    means = keep_order * order + (1 - keep_order) * np.arange(len(order))
    return order[np.argsort(means, kind="stable")]


@kernel
def score_candidates(scoring: ScoringView, weights: BlendWeights, novelty: float, u: Any, scores: Floats) -> None:
    """scores[n] = the blend's score of the n-th candidate that the view was given."""
    blend_scores(weights, scoring, fill_features(scoring, u), novelty, scores)


@kernel
def mark_unwanted(history: HistoryView, u: Any, items: Rows, repeats: int, is_unwanted: Flags) -> None:
    """Mark the items that the user dislikes and, in a list of their own items, those that they have not had."""
    for n, i in enumerate(items):
        is_other = repeats == REPEAT_ONLY and u != NO_ROW and not has_had(history, u, i)
        is_unwanted[n] = is_other or is_excluded(history, u, i, REPEAT_ALL)
