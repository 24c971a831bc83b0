"""Takes popularity out of the blend's scores, as far as a list's `novelty` asks."""

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, load
from bpr_stream.compiled.vectors import dot
from bpr_stream.learn.blend.features import features_of, gated_weights
from bpr_stream.learn.blend.workspace import Candidates
from bpr_stream.model.blend_schema import FEATURES
from bpr_stream.model.trend import T300K
from bpr_stream.records import Records, row_type

# Two masks over the features: all the trends, and the one that stands for an item's lasting popularity.
_TRENDS = 0
_POPULARITY = 1
_MASKS = np.zeros(2, FEATURES)
_MASKS["trends"][_TRENDS] = 1
_MASKS["trends"][_POPULARITY, T300K] = 1
_MASK_ROWS = _MASKS.view(row_type(FEATURES.itemsize // 4))


@step
def weights_with_novelty(weights: Records, candidates: Candidates, count: int, novelty: float) -> Lanes:
    """One weight for each feature, for this user.

    At 1 the trends have no weight. Other features favour popular items too, so the slope of what is then left of the
    scores against popularity, over these candidates, is taken off as well.
    """
    own = gated_weights(weights, candidates)
    if novelty == 0 or count == 0:
        return own
    plain = own - own * load(_MASK_ROWS, _TRENDS)
    popularity = load(_MASK_ROWS, _POPULARITY)
    x_sum = 0.0
    y_sum = 0.0
    xx_sum = 0.0
    xy_sum = 0.0
    for n in range(count):
        x = dot(popularity, features_of(candidates, n))
        y = dot(plain, features_of(candidates, n))
        x_sum = x_sum + x
        y_sum = y_sum + y
        xx_sum = xx_sum + x * x
        xy_sum = xy_sum + x * y
    slope = (xy_sum - x_sum * y_sum / count) / (xx_sum - x_sum * x_sum / count + 1e-3)
    return (1 - novelty) * own + novelty * (plain - max(0.0, slope) * popularity)
