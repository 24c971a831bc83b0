"""LearnBPR's update for matrix factorisation, where x(u, i) = p_u . q_i. Triples in, factors updated."""

import math

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.lanes import load, spread, total
from bpr_stream.compiled.vectors import prefetch_row, store_bounded
from bpr_stream.records import LANES, Floats, Records
from bpr_stream.state.table import CHANGED, View

TRIPLE = np.dtype(
    [("u", np.int32), ("i", np.int32), ("j", np.int32), ("weight", np.float32), ("fresh", np.bool_)],
    align=True,
)

_PREFETCH_TRIPLES = 8
_ONE = np.float32(1)


@kernel
def apply_triples(
    users: View, items: View, triples: Records, rate: float, regularization: float, health: Records
) -> None:
    """For each triple in turn: theta += rate (weight sigmoid(-x_uij) d x_uij / d theta - regularization theta).

    Mutates the rows u of `users` and i, j of `items`, and adds to `health`.
    """
    p, q = users.data, items.data
    keep = np.float32(max(0.0, 1.0 - rate * regularization))
    for t in range(len(triples)):
        ahead = triples[min(t + _PREFETCH_TRIPLES, len(triples) - 1)]
        prefetch_row(p, ahead.u)
        prefetch_row(q, ahead.i)
        prefetch_row(q, ahead.j)

        triple = triples[t]
        u, i, j = triple.u, triple.i, triple.j
        x_uij = _margin(p, q, u, i, j)
        gain = np.float32(rate) * triple.weight / (_ONE + math.exp(x_uij))
        for k in range(0, p.shape[1], LANES):
            p_u, q_i, q_j = load(p, (u, k)), load(q, (i, k)), load(q, (j, k))
            store_bounded(p, u, k, keep * p_u + gain * (q_i - q_j))
            store_bounded(q, i, k, keep * q_i + gain * p_u)
            store_bounded(q, j, k, keep * q_j - gain * p_u)
        users.changed[u] = items.changed[i] = items.changed[j] = CHANGED
        if triple.fresh:
            health[0].trials += 1
            health[0].loss += np.logaddexp(0.0, -x_uij)
            health[0].auc += x_uij > 0
    health[0].steps += len(triples)


@step
def _margin(p: Floats, q: Floats, u: int, i: int, j: int) -> float:
    """x_uij = p_u . (q_i - q_j)"""
    sums = spread(0.0)
    for k in range(0, p.shape[1], LANES):
        sums += load(p, (u, k)) * (load(q, (i, k)) - load(q, (j, k)))
    x_uij: float = total(sums)
    return x_uij
