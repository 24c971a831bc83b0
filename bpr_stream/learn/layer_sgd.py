"""Learns the blend's hidden layer, by RMSprop.

The step treats each feature and detail as its distance from `centre`, their running mean over the likely negatives.
That keeps what all candidates share out of the gradient. The layer's bias takes the centre off, so ranking needs none.
"""

from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, lane, larger, load, smaller, store, zeros
from bpr_stream.compiled.maths import exp, ln
from bpr_stream.learn.blend.layer import item_inputs, item_value, output, user_inputs, user_value
from bpr_stream.learn.blend.workspace import MOST_CANDIDATES, Candidates
from bpr_stream.model.blend_schema import BIAS_ROW, DETAIL_ROWS, GATE_ROWS, OUTPUT_ROW, UNITS
from bpr_stream.model.table import Part, SmallTable
from bpr_stream.records import Floats, Longs, Vectors, row_type

_RATE = 0.0015
_SLOWING_STEPS = 20_000
_LEAST_RATE = 0.0003  # so that an old layer can still follow a change
_LEAST_MEAN_RATE = 0.001
_LEAST_SQUARE = np.float32(1e-8)
_WEIGHT_LIMIT = np.float32(10)
_STEEP = np.float32(1e30)


class LayerView(NamedTuple):
    """All that a kernel needs to learn one layer."""

    weights: Vectors
    squares: Vectors  # the running mean of each weight's squared gradient
    centre: Floats
    steps: Longs
    units: Vectors  # scratch, for each candidate: its units' inputs, and then their gradients
    ascent: Vectors  # scratch: a row for each of the layer's


class LayerLearner:
    """Owns the state of one layer's steps."""

    def __init__(self) -> None:
        self._stored = {
            "layer_squares": SmallTable(row_type(UNITS), BIAS_ROW),
            "layer_centre": SmallTable(np.float32, GATE_ROWS),
            "layer_steps": SmallTable(np.int64, 1),
        }
        self.parts: dict[str, Part] = {**self._stored}
        self._scratch = np.zeros(MOST_CANDIDATES, row_type(UNITS)), np.zeros(BIAS_ROW, row_type(UNITS))

    def view(self, weights: Vectors) -> LayerView:
        squares, centre, steps = (table.data for table in self._stored.values())
        return LayerView(weights, squares, centre, steps, *self._scratch)


@step
def add_layer_scores(layer: LayerView, candidates: Candidates, count: int, scores: Floats) -> None:
    """It keeps the units' inputs, for `fill_ascent`."""
    of_user = user_inputs(layer.weights, candidates)
    for n in range(0, count, 2):
        m = min(n + 1, count - 1)
        first, second = item_inputs(layer.weights, candidates, n, m)
        store(layer.units, n, of_user + first)
        store(layer.units, m, of_user + second)
    for n in range(count):
        scores[n] += output(layer.weights, load(layer.units, n))


@step
def fill_ascent(layer: LayerView, candidates: Candidates, count: int, gains: Floats) -> None:
    """The criterion's gradient by each weight, given in `gains` its gradient by each candidate's score."""
    outputs = load(layer.weights, OUTPUT_ROW)
    by_output = zeros(layer.units)
    by_input = zeros(layer.units)
    for n in range(count):
        activations = larger(load(layer.units, n), np.float32(0))
        is_active = smaller(smaller(activations, np.float32(1)) * _STEEP, np.float32(1))
        by_output += gains[n] * activations
        store(layer.units, n, gains[n] * outputs * is_active)
        by_input += load(layer.units, n)
    _fill_item_rows(layer, candidates.features, 0, DETAIL_ROWS, count, by_input)
    _fill_item_rows(layer, candidates.details, DETAIL_ROWS, GATE_ROWS, count, by_input)
    for row in range(GATE_ROWS, OUTPUT_ROW):
        store(layer.ascent, row, user_value(candidates, row) * by_input)
    store(layer.ascent, OUTPUT_ROW, by_output)


@step
def layer_step(layer: LayerView, candidates: Candidates, negative: int) -> None:
    """Move the weights along `ascent`, and the centre towards that candidate."""
    layer.steps[0] += 1
    mean_rate = np.float32(max(_LEAST_MEAN_RATE, 1 / layer.steps[0]))
    rate = np.float32(max(_LEAST_RATE, _RATE / np.sqrt(1 + layer.steps[0] / _SLOWING_STEPS)))
    weights = layer.weights
    for row in range(BIAS_ROW):
        ascent = load(layer.ascent, row)
        squares = larger(load(layer.squares, row) + mean_rate * (ascent * ascent - load(layer.squares, row)), 1e-20)
        store(layer.squares, row, squares)
        moved = load(weights, row) + rate * ascent * exp(np.float32(-0.5) * ln(squares + _LEAST_SQUARE))
        store(weights, row, smaller(larger(moved, -_WEIGHT_LIMIT), _WEIGHT_LIMIT))
    bias = zeros(weights)
    for row in range(GATE_ROWS):
        layer.centre[row] += mean_rate * (item_value(candidates, negative, row) - layer.centre[row])
        bias -= layer.centre[row] * load(weights, row)
    store(weights, BIAS_ROW, bias)


@step
def _fill_item_rows(layer: LayerView, values: Vectors, start: int, stop: int, count: int, by_input: Lanes) -> None:
    """Four rows at a time, which share each load of a candidate's gradients."""
    for row in range(start, stop, 4):
        first = -layer.centre[row] * by_input
        second = -layer.centre[row + 1] * by_input
        third = -layer.centre[row + 2] * by_input
        fourth = -layer.centre[row + 3] * by_input
        for n in range(count):
            gradients = load(layer.units, n)
            first += lane(values, n, row - start) * gradients
            second += lane(values, n, row - start + 1) * gradients
            third += lane(values, n, row - start + 2) * gradients
            fourth += lane(values, n, row - start + 3) * gradients
        store(layer.ascent, row, first)
        store(layer.ascent, row + 1, second)
        store(layer.ascent, row + 2, third)
        store(layer.ascent, row + 3, fourth)
