"""LearnBPR's update for `context`, where x(u, i) = x . v_i. One example in, item vectors updated by Adagrad."""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, load, store
from bpr_stream.compiled.maths import exp, ln
from bpr_stream.compiled.vectors import bounded, dot
from bpr_stream.learn.learner import Tuning
from bpr_stream.records import Floats, Rows, Vectors
from bpr_stream.state.context import CONTEXT_ITEMS, SHARES, context_vector
from bpr_stream.state.table import CHANGED, View

NEGATIVES = 8
_ADAGRAD_FLOOR = np.float32(0.1)
_ZERO, _ONE = np.float32(0), np.float32(1)


class Example(NamedTuple):
    """Scratch space for one step: the sampler fills in the first two."""

    context: Rows
    negatives: Rows
    gains: Floats


def new_example() -> Example:
    return Example(np.zeros(CONTEXT_ITEMS, np.int32), np.zeros(NEGATIVES, np.int32), np.zeros(NEGATIVES, np.float32))


@step
def apply_example(
    vectors: View, sums: View, example: Example, sizes: tuple[int, int], i: int, weight: float, tuning: Tuning
) -> tuple[float, float]:
    """One step down the loss -weight sum_j p_j ln sigmoid(x . v_i - x . v_j), with p = softmax(x . v_j) constant.

    `sizes` counts the context's items and the negatives. Mutates the rows of i, the negatives and the context.
    Returns, from before the step, the loss at weight 1 and the share of the negatives that ranked below i.
    """
    v, gains = vectors.data, example.gains
    context_size, negatives = sizes
    x = context_vector(v, example.context, context_size)
    gain, loss, auc = _weigh_negatives(v, example, negatives, x, dot(x, load(v, i)), weight)
    if gain < 1e-12:
        return loss, auc

    e = gain * load(v, i)
    for n in range(negatives):
        e -= gains[n] * load(v, example.negatives[n])

    x_squared, e_squared = dot(x, x), dot(e, e)
    _move(vectors, sums, i, gain, x, x_squared, _ONE, tuning)
    for n in range(negatives):
        _move(vectors, sums, example.negatives[n], -gains[n], x, x_squared, gains[n] / gain, tuning)
    for k in range(context_size):
        a_k = SHARES[context_size, k]
        _move(vectors, sums, example.context[k], a_k, e, e_squared, a_k, tuning)
    return loss, auc


@step
def _weigh_negatives(
    v: Vectors, example: Example, negatives: int, x: Lanes, positive: float, weight: float
) -> tuple[Any, Any, float]:
    """Set gains to g_j = weight p_j sigmoid(x . v_j - positive). Returns their sum G, the loss and the AUC."""
    gains, top = example.gains, np.float32(-np.inf)
    for n in range(negatives):
        gains[n] = dot(x, load(v, example.negatives[n]))
        top = max(top, gains[n])
    partition, gain, loss, below = _ZERO, _ZERO, _ZERO, 0
    for n in range(negatives):
        share, odds = exp(gains[n] - top), exp(gains[n] - positive)
        below += gains[n] < positive
        partition += share
        loss += share * ln(_ONE + odds)
        gains[n] = share * (odds / (_ONE + odds))
    for n in range(negatives):
        gains[n] *= weight / partition
        gain += gains[n]
    return gain, loss / partition, below / negatives


@step
def _move(
    vectors: View, sums: View, row: int, scale: float, along: Lanes, along_squared: float, share: Any, tuning: Tuning
) -> None:
    """With d = scale along:  A += |d|^2;  eta = rate / sqrt(A + 0.1);  v = (1 - lambda eta share) v + eta d."""
    sums.data[row] += scale * scale * along_squared
    eta = np.float32(tuning.learning_rate) / np.sqrt(sums.data[row] + _ADAGRAD_FLOOR)
    keep = max(_ZERO, _ONE - np.float32(tuning.regularization) * eta * share)
    store(vectors.data, row, bounded(keep * load(vectors.data, row) + eta * scale * along))
    vectors.changed[row] = sums.changed[row] = CHANGED
