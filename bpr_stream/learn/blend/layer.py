"""Scores candidates by the blend's hidden layer. A newcomer's list has none, so trending is the linear part alone."""

from typing import Any

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, lane, larger, load, zeros
from bpr_stream.compiled.vectors import dot
from bpr_stream.learn.blend.workspace import Candidates
from bpr_stream.model.blend_schema import (
    BIAS_ROW,
    DETAIL_ROWS,
    GATE_ROWS,
    GATES,
    OUTPUT_ROW,
    TRAIT_ROWS,
)
from bpr_stream.records import Floats, Vectors

_NEWCOMER = GATES.index("newcomer")


@step
def has_layer(candidates: Candidates) -> bool:
    return not candidates.gates[_NEWCOMER]


@step
def layer_scores(layer: Vectors, candidates: Candidates, count: int, scores: Floats) -> None:
    """scores[n] = the layer's output for the n-th candidate, less that for an item whose every value is zero.

    That constant changes no order. Without it, a score is the sum of its features' shares.
    """
    if not has_layer(candidates):
        scores[:count] = 0
        return
    of_user = user_inputs(layer, candidates)
    blank = output(layer, of_user)
    for n in range(0, count, 2):
        m = min(n + 1, count - 1)
        first, second = item_inputs(layer, candidates, n, m)
        scores[n] = output(layer, of_user + first) - blank
        scores[m] = output(layer, of_user + second) - blank


@step
def slopes(layer: Vectors, candidates: Candidates, n: int) -> Lanes:
    """How much the score gains with each unit's input, on average, between a blank item and the n-th candidate."""
    start = user_inputs(layer, candidates)
    change, _ = item_inputs(layer, candidates, n, n)
    gain = larger(start + change, np.float32(0)) - larger(start, np.float32(0))
    return load(layer, OUTPUT_ROW) * gain * change / (change * change + np.float32(1e-20))


@step
def user_inputs(layer: Vectors, candidates: Candidates) -> Lanes:
    """What each unit gets from its bias, the gates and the traits."""
    inputs = load(layer, BIAS_ROW)
    for row in range(GATE_ROWS, OUTPUT_ROW):
        inputs += user_value(candidates, row) * load(layer, row)
    return inputs


@step
def user_value(candidates: Candidates, row: int) -> Any:
    """The gate or trait that this row of the layer weighs."""
    return candidates.gates[row - GATE_ROWS] if row < TRAIT_ROWS else lane(candidates.traits, 0, row - TRAIT_ROWS)


@step
def item_value(candidates: Candidates, n: int, row: int) -> Any:
    """The candidate's feature or detail that this row of the layer weighs."""
    return lane(candidates.features, n, row) if row < DETAIL_ROWS else lane(candidates.details, n, row - DETAIL_ROWS)


@step
def item_inputs(layer: Vectors, candidates: Candidates, n: int, m: int) -> tuple[Lanes, Lanes]:
    """What each unit gets from the n-th candidate, and from the m-th. The two share each load of a row."""
    first, second = _weighed(layer, 0, DETAIL_ROWS, candidates.features, n, m)
    more_of_first, more_of_second = _weighed(layer, DETAIL_ROWS, GATE_ROWS, candidates.details, n, m)
    return first + more_of_first, second + more_of_second


@step
def _weighed(layer: Vectors, start: int, stop: int, values: Vectors, n: int, m: int) -> tuple[Lanes, Lanes]:
    first = zeros(layer)
    second = zeros(layer)
    for row in range(start, stop):
        first += lane(values, n, row - start) * load(layer, row)
        second += lane(values, m, row - start) * load(layer, row)
    return first, second


@step
def output(layer: Vectors, inputs: Lanes) -> Any:
    return dot(load(layer, OUTPUT_ROW), larger(inputs, np.float32(0)))
