"""LearnBPR's update for `context`, where x(u, i) = x . v_i. One example in, item vectors updated by Adagrad."""

import math
from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import load
from bpr_stream.compiled.vectors import add_scaled, clear, dot, store_bounded
from bpr_stream.learn.learner import Tuning
from bpr_stream.records import LANES, Floats, Rows
from bpr_stream.state.context import CONTEXT_ITEMS, SHARES, context_vector
from bpr_stream.state.table import CHANGED, View

NEGATIVES = 8
_ADAGRAD_FLOOR = 0.1
_X, _E = 0, 1  # the rows of `Example.directions`


class Example(NamedTuple):
    """Scratch space for one step: the sampler fills in the first two."""

    context: Rows
    negatives: Rows
    gains: Floats
    directions: Floats


def new_example(width: int) -> Example:
    return Example(
        np.zeros(CONTEXT_ITEMS, np.int32),
        np.zeros(NEGATIVES, np.int32),
        np.zeros(NEGATIVES, np.float32),
        np.zeros((2, width), np.float32),
    )


@step
def apply_example(
    vectors: View, sums: View, example: Example, sizes: tuple[int, int], i: int, weight: float, tuning: Tuning
) -> None:
    """One step down the loss -weight sum_j p_j ln sigmoid(x . v_i - x . v_j), with p = softmax(x . v_j) constant.

    `sizes` counts the context's items and the negatives. Mutates the rows of i, the negatives and the context.
    """
    v, directions, gains = vectors.data, example.directions, example.gains
    context_size, negatives = sizes
    context_vector(v, example.context, context_size, directions, _X)
    gain = _weigh_negatives(v, example, negatives, i, weight)
    if gain < 1e-12:
        return

    clear(directions, _E)  # e = G v_i - sum_j g_j v_j
    add_scaled(directions, _E, gain, v, i)
    for n in range(negatives):
        add_scaled(directions, _E, -gains[n], v, example.negatives[n])

    x = (directions, _X, dot(directions, _X, directions, _X))
    e = (directions, _E, dot(directions, _E, directions, _E))
    _move(vectors, sums, i, gain, x, 1.0, tuning)
    for n in range(negatives):
        _move(vectors, sums, example.negatives[n], -gains[n], x, gains[n] / gain, tuning)
    for k in range(context_size):
        _move(vectors, sums, example.context[k], SHARES[context_size, k], e, SHARES[context_size, k], tuning)


@step
def judge_example(v: Floats, example: Example, sizes: tuple[int, int], i: int) -> tuple[float, float]:
    """The mean BPR loss over the negatives, and the share of them that rank below i. Changes no factor."""
    context_vector(v, example.context, sizes[0], example.directions, _X)
    positive = dot(example.directions, _X, v, i)
    loss, below = 0.0, 0
    for n in range(sizes[1]):
        margin = positive - dot(example.directions, _X, v, example.negatives[n])
        loss += np.logaddexp(0.0, -margin)
        below += margin > 0
    return loss / sizes[1], below / sizes[1]


@step
def _weigh_negatives(v: Floats, example: Example, negatives: int, i: int, weight: float) -> float:
    """Set gains to g_j = weight p_j sigmoid(x . v_j - x . v_i), and return their sum G."""
    gains, top = example.gains, -math.inf
    for n in range(negatives):
        gains[n] = dot(example.directions, _X, v, example.negatives[n])
        top = max(top, gains[n])
    positive = math.exp(min(dot(example.directions, _X, v, i) - top, 80.0))
    partition = gain = 0.0
    for n in range(negatives):
        share = math.exp(gains[n] - top)
        partition += share
        gains[n] = share * share / (share + positive + 1e-30)
    for n in range(negatives):
        gains[n] *= weight / partition
        gain += gains[n]
    return gain


@step
def _move(
    vectors: View,
    sums: View,
    row: int,
    scale: float,
    along: tuple[Floats, int, float],
    share: float,
    tuning: Tuning,
) -> None:
    """With d = scale along:  A += |d|^2;  eta = rate / sqrt(A + 0.1);  v = (1 - lambda eta share) v + eta d."""
    directions, direction, squared_length = along
    sums.data[row] += scale * scale * squared_length
    eta = np.float32(tuning.learning_rate) / np.sqrt(sums.data[row] + np.float32(_ADAGRAD_FLOOR))
    keep = max(0.0, 1.0 - tuning.regularization * eta * share)
    v = vectors.data
    for k in range(0, v.shape[1], LANES):
        store_bounded(v, row, k, keep * load(v, (row, k)) + eta * scale * load(directions, (direction, k)))
    vectors.changed[row] = sums.changed[row] = CHANGED
