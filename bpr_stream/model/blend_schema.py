"""The shape of the blend: what it knows of an item and of a user, and the weights that join them.

    score(item) = sum over gates g and features f of weights[g][f] gate_g(user) feature_f(user, item)
                + sum over units k of output_k max(0, bias_k + layer_k . (features, details, gates, traits))

The first sum is the linear part, and the second the hidden layer. Only the layer sees details and traits.
"""

from typing import NamedTuple

import numpy as np

from bpr_stream.model.table import Table
from bpr_stream.model.trend import HALF_LIVES, T3K
from bpr_stream.records import Records, Vectors, as_vectors, row_type

# Each has a function of its name in `learn.blend.features`. A change to these names takes a new stored format.
_SCALARS = (
    *("context", "lasting", "lifelong", "latest", "near", "far", "stage", "arrival"),
    *("had", "often", "lately", "repeatability"),
    *("likeness", "unseen", "recently", "regularly"),
)
FEATURES = np.dtype([("trends", np.float32, (len(HALF_LIVES),)), *((name, np.float32) for name in _SCALARS)])
GATES = ("always", "newcomer", "experience", "session", "focus")

# Details describe an item for a user, and traits the user. `learn.blend.details` fills them in. They too are part of
# the stored format, and the details must be a multiple of four.
_DETAILS = (
    *("hop", "hop_lift", "nearness", "next_count", "next_share", "next_but_one"),
    *("context_cosine", "latest_cosine", "best_cosine", "length", "is_last", "is_before_last"),
)
_TRAITS = (
    *("has_one_item", "repeat_share", "stayed", "came_back", "last_links", "last_stays"),
    *("wait", "context_length", "best_nearness", "best_next_share", "last_steps"),
)
DETAILS = np.dtype([(name, np.float32) for name in _DETAILS])
TRAITS = np.dtype([(name, np.float32) for name in _TRAITS])

FEATURE_VALUES = FEATURES.itemsize // 4
UNITS = 32
# The layer is a table with a lane for each unit. Its rows, of which the features' come first, start at:
DETAIL_ROWS = FEATURE_VALUES
GATE_ROWS = DETAIL_ROWS + len(_DETAILS)
TRAIT_ROWS = GATE_ROWS + len(GATES)
OUTPUT_ROW = TRAIT_ROWS + len(_TRAITS)
BIAS_ROW = OUTPUT_ROW + 1
LAYER_ROWS = BIAS_ROW + 1

_START_DEVIATION = 0.15


class BlendWeights(NamedTuple):
    """All that one blend has learned."""

    linear: Records  # a row for each gate
    layer: Vectors


class BlendTables:
    """Holds one blend's weights. They are empty until the blend is started, or restored."""

    def __init__(self) -> None:
        self.linear = Table(FEATURES)
        self.layer = Table(row_type(UNITS))
        self.parts = {"blend_weights": self.linear, "blend_layer": self.layer}

    @property
    def weights(self) -> BlendWeights:
        return BlendWeights(self.linear.data, self.layer.data)

    def start(self) -> None:
        for table, rows in (self.linear, first_weights()), (self.layer, first_layer()):
            table.grow(len(rows))
            table.put(slice(len(rows)), rows)


def first_weights() -> Records:
    """Before anything is learned, the blend is the factor model."""
    weights = np.zeros(len(GATES), FEATURES)
    weights["context"][0] = 0.5
    weights["trends"][0, T3K] = 0.5
    return weights


def first_layer() -> Vectors:
    """Its outputs are zero, so it adds nothing to a score until it has learned."""
    layer = np.zeros((LAYER_ROWS, UNITS), np.float32)
    layer[:OUTPUT_ROW] = np.random.default_rng(0).normal(0, _START_DEVIATION, (OUTPUT_ROW, UNITS))
    return as_vectors(layer)
