"""The shape of the blend: its features, its gates, and the weights that join them.

score(item) = sum over gates g and features f of weights[g][f] gate_g(user) feature_f(user, item)
"""

import numpy as np

from bpr_stream.model.trend import HALF_LIVES, T3K
from bpr_stream.records import Records

# Each has a function of its name in `learn.blend.features`. A change to these names takes a new stored format.
_SCALARS = (
    *("context", "lasting", "lifelong", "latest", "near", "far", "stage", "arrival"),
    *("had", "often", "lately", "repeatability"),
    *("likeness", "unseen", "recently", "regularly"),
)
FEATURES = np.dtype([("trends", np.float32, (len(HALF_LIVES),)), *((name, np.float32) for name in _SCALARS)])
GATES = ("always", "newcomer", "experience", "session", "focus")


def first_weights() -> Records:
    """Before anything is learned, the blend is the factor model."""
    weights = np.zeros(len(GATES), FEATURES)
    weights["context"][0] = 0.5
    weights["trends"][0, T3K] = 0.5
    return weights
