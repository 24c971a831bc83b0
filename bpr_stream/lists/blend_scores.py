"""Gives candidates their scores by the blend, with as much popularity taken out as a list's `novelty` asks."""

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, load
from bpr_stream.compiled.vectors import dot
from bpr_stream.learn.blend.features import gated_weights
from bpr_stream.learn.blend.layer import has_layer, layer_scores
from bpr_stream.learn.blend.workspace import Candidates, ScoringView, log_boost
from bpr_stream.lists.sameness import commonness, site_of
from bpr_stream.model.blend_schema import FEATURES, BlendWeights
from bpr_stream.model.trend import T3K, T30K, T300K
from bpr_stream.records import REPEAT_NONE, Floats, Records, row_type

_SAMENESS = 0.7  # what an item loses at a commonness of 1: about half of its odds

# Two masks over the features: all the trends, and the one that stands for an item's lasting popularity.
_TRENDS = 0
_POPULARITY = 1
_MASKS = np.zeros(2, FEATURES)
_MASKS["trends"][_TRENDS] = 1
_MASKS["trends"][_POPULARITY, T300K] = 1
_MASK_ROWS = _MASKS.view(row_type(FEATURES.itemsize // 4))


@step
def blend_scores(weights: BlendWeights, scoring: ScoringView, count: int, novelty: float, scores: Floats) -> Lanes:
    """scores[n] = the n-th candidate's score. Returns the linear part's weight for each feature, for this user."""
    candidates = scoring.candidates
    layer_scores(weights.layer, candidates, count, scores)
    mixed = _weights_with_novelty(weights.linear, candidates, scores[:count], novelty)
    for n in range(count):
        scores[n] += dot(mixed, load(candidates.features, n)) + log_boost(scoring.boosted.logs, candidates.items[n])
    add_sameness(scoring, count, scores)
    return mixed


@step
def add_sameness(scoring: ScoringView, count: int, scores: Floats) -> None:
    """Lower the scores of the site's bestsellers, in a personal list that has only items which are new to the user.

    Where items may come back, the user's own already make lists differ, and a staple is often what they want.
    """
    if scoring.repeats != REPEAT_NONE or not has_layer(scoring.candidates):
        return
    site = site_of(scoring.site_leaders[0], scoring.facts.totals[0].clock)
    for n in range(count):
        counts = scoring.counts[n].values
        scores[n] -= _SAMENESS * commonness(site, counts[T3K], counts[T30K])


@step
def _weights_with_novelty(weights: Records, candidates: Candidates, of_layer: Floats, novelty: float) -> Lanes:
    """At 1 the trends have no linear weight.

    Other features and the layer favour popular items too, so the slope of what is then left of the scores against
    popularity, over these candidates, is taken off as well.
    """
    own = gated_weights(weights, candidates)
    count = len(of_layer)
    if novelty == 0 or count == 0:
        return own
    plain = own - own * load(_MASK_ROWS, _TRENDS)
    popularity = load(_MASK_ROWS, _POPULARITY)
    x_sum = 0.0
    y_sum = 0.0
    xx_sum = 0.0
    xy_sum = 0.0
    for n in range(count):
        x = dot(popularity, load(candidates.features, n))
        y = dot(plain, load(candidates.features, n)) + of_layer[n]
        x_sum = x_sum + x
        y_sum = y_sum + y
        xx_sum = xx_sum + x * x
        xy_sum = xy_sum + x * y
    slope = (xy_sum - x_sum * y_sum / count) / (xx_sum - x_sum * x_sum / count + 1e-3)
    return (1 - novelty) * own + novelty * (plain - max(0.0, slope) * popularity)
