"""The online Newton step, by which the blend's linear weights learn, as they are few and correlated."""

from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, load, store, zeros
from bpr_stream.compiled.vectors import bounded, dot
from bpr_stream.model.blend_schema import FEATURE_VALUES, GATES
from bpr_stream.model.table import SmallTable
from bpr_stream.records import Floats, Records, Vectors, as_vectors, row_type

_WEIGHTS = FEATURE_VALUES * len(GATES)
_FIRST_STEP = 0.3
_STEP_GROWTH = 5e-7  # keeps the steps from shrinking to nothing, so that the weights can follow a change
_G = 0
_K = 1


class NewtonView(NamedTuple):
    """The Newton step's state, as kernels see it."""

    steps: Vectors  # the matrix P
    whole: Vectors  # scratch: g and k
    by_gate: Vectors  # the same memory, in rows of one gate


class Newton:
    """Owns the matrix of the online Newton step."""

    def __init__(self) -> None:
        self.steps = SmallTable(row_type(_WEIGHTS), _WEIGHTS)
        self.steps.data["values"] = _FIRST_STEP * np.eye(_WEIGHTS)
        scratch = np.zeros((2, _WEIGHTS), np.float32)
        self.view = NewtonView(self.steps.data, as_vectors(scratch), as_vectors(scratch.reshape(-1, FEATURE_VALUES)))


@step
def newton_step(newton: NewtonView, weights: Records, gates: Floats, gradient: Lanes) -> None:
    """With g = gates x gradient:  k = P g;  d = 1 + g . k;  weights += k / d;  P += growth I - k k' / d."""
    for gate in range(len(gates)):
        store(newton.by_gate, gate, gates[gate] * gradient)
    k = zeros(newton.steps)
    for a in range(_WEIGHTS):
        k += newton.whole[_G].values[a] * load(newton.steps, a)
    store(newton.whole, _K, k)
    d = 1 + dot(load(newton.whole, _G), k)
    if not d > 0.99:  # rounding has cost P its positive definiteness
        _restart(newton)
        return
    for gate in range(len(gates)):
        store(weights, gate, bounded(load(weights, gate) + (1 / d) * load(newton.by_gate, len(gates) + gate)))
    for a in range(_WEIGHTS):
        store(newton.steps, a, load(newton.steps, a) - (newton.whole[_K].values[a] / d) * k)
        newton.steps[a].values[a] += _STEP_GROWTH * (newton.steps[a].values[a] < _FIRST_STEP)


@step
def _restart(newton: NewtonView) -> None:
    for a in range(_WEIGHTS):
        store(newton.steps, a, 0.0)
        newton.steps[a].values[a] = _FIRST_STEP
