"""LearnBPR's update for the kind `context`, where x(u, i) = x . v_i. It moves the items' vectors by Adagrad."""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, larger, load, smaller, store, total
from bpr_stream.compiled.maths import exp, ln
from bpr_stream.compiled.scan import SCAN_OVERRUN
from bpr_stream.compiled.vectors import bounded, dot
from bpr_stream.learn.learner import Tuning
from bpr_stream.model.table import CHANGED, View
from bpr_stream.model.user_vector import CONTEXT_ITEMS, SHARES, context_vector
from bpr_stream.records import Floats, Rows, Vectors, as_vectors, row_type

NEGATIVES = 32
assert NEGATIVES == SCAN_OVERRUN, "`drop_had` checks them all in one scan"
_ADAGRAD_FLOOR = np.float32(1)
_ADAGRAD_CEILING = np.float32(1000)  # so that an old item can still follow a change of taste
_ZERO = np.float32(0)
_ONE = np.float32(1)
_FIRST_LANES = as_vectors(np.tri(NEGATIVES + 1, NEGATIVES, -1, np.float32))  # row n has n ones


class Example(NamedTuple):
    """Scratch space for one step: the sampler fills in the first two."""

    context: Rows
    negatives: Rows
    gains: Vectors  # one row, with a lane for each negative
    keeps: Floats  # for each negative, what `_adagrad` returns
    lengths: Floats


def new_example() -> Example:
    rows = np.zeros(CONTEXT_ITEMS, np.int32), np.zeros(NEGATIVES, np.int32)
    return Example(*rows, np.zeros(1, row_type(NEGATIVES)), *np.zeros((2, NEGATIVES), np.float32))


@step
def apply_example(
    vectors: View, sums: View, example: Example, sizes: tuple[int, int], i: int, weight: float, tuning: Tuning
) -> tuple[float, float]:
    """One step down the loss -weight sum_j p_j ln sigmoid(x . v_i - x . v_j), with p = softmax(x . v_j) constant.

    `sizes` counts the context's items and the negatives. Mutates the rows of i, the negatives and the context.
    Returns, from before the step, the loss at weight 1 and the share of the negatives that ranked below i.
    """
    v = vectors.data
    gains = example.gains[0].values
    context_size, negatives = sizes
    x = context_vector(v, example.context, context_size)
    gain, loss, auc = _weigh_negatives(v, example, negatives, x, dot(x, load(v, i)), weight)
    if gain < 1e-12:
        return loss, auc

    e = gain * load(v, i)
    for n in range(negatives):
        e -= gains[n] * load(v, example.negatives[n])

    x_squared = dot(x, x)
    e_squared = dot(e, e)
    move_row(vectors, sums, i, gain, x, x_squared, _ONE, tuning)
    keeps = example.keeps
    lengths = example.lengths
    for n in range(negatives):  # `move_row` in two loops, so that no row waits for its square root
        share = gains[n] * (_ONE / gain)
        keeps[n], lengths[n] = _adagrad(sums, example.negatives[n], -gains[n], x_squared, share, tuning)
    for n in range(negatives):
        _shift(vectors, example.negatives[n], keeps[n], lengths[n], x)
    for k in range(context_size):
        a_k = SHARES[context_size, k]
        move_row(vectors, sums, example.context[k], a_k, e, e_squared, a_k, tuning)
    return loss, auc


@step
def _weigh_negatives(
    v: Vectors, example: Example, negatives: int, x: Lanes, positive: float, weight: float
) -> tuple[Any, Any, float]:
    """Set gains to g_j = weight p_j sigmoid(x . v_j - positive). Returns their sum G, the loss and the AUC."""
    scores = example.gains[0].values
    top = np.float32(-np.inf)
    below = 0
    store(example.gains, 0, 0.0)
    for n in range(negatives):
        scores[n] = dot(x, load(v, example.negatives[n]))
        top = max(top, scores[n])
        below = below + (scores[n] < positive)
    # Exponents stop at -20, where they no longer matter, as their products would be slow subnormal numbers.
    shares = load(_FIRST_LANES, negatives) * exp(larger(smaller(load(example.gains, 0) - top, 0.0), -20.0))
    shares *= _ONE / total(shares)
    odds = exp(larger(load(example.gains, 0) - positive, -20.0))
    store(example.gains, 0, weight * shares * (odds / (1.0 + odds)))
    return total(load(example.gains, 0)), total(shares * ln(1.0 + odds)), below / negatives


@step
def move_row(
    vectors: View, sums: View, row: Any, scale: float, along: Lanes, along_squared: float, share: Any, tuning: Tuning
) -> None:
    """With d = scale along:  A += |d|^2;  eta = rate / sqrt(A + 1);  v = (1 - lambda eta share) v + eta d."""
    keep, length = _adagrad(sums, row, scale, along_squared, share, tuning)
    _shift(vectors, row, keep, length, along)


@step
def _adagrad(sums: View, row: Any, scale: float, along_squared: float, share: Any, tuning: Tuning) -> tuple[Any, Any]:
    """Update A. Returns 1 - lambda eta share, and eta scale."""
    row = np.uint32(row)
    grown = sums.data[row] + scale * scale * along_squared
    sums.data[row] = min(grown, _ADAGRAD_CEILING)
    sums.changed[row] = CHANGED
    eta = np.float32(tuning.learning_rate) / np.sqrt(grown + _ADAGRAD_FLOOR)
    return max(_ZERO, _ONE - np.float32(tuning.regularization) * eta * share), eta * scale


@step
def _shift(vectors: View, row: Any, keep: Any, length: Any, along: Lanes) -> None:
    row = np.uint32(row)
    store(vectors.data, row, bounded(keep * load(vectors.data, row) + length * along))
    vectors.changed[row] = CHANGED
