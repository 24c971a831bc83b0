"""LearnBPR's update for matrix factorisation, where x(u, i) = p_u . q_i. Triples in, factors updated."""

import numpy as np

from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.lanes import load, prefetch, store
from bpr_stream.compiled.maths import exp
from bpr_stream.compiled.vectors import bounded, dot
from bpr_stream.records import Records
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
        prefetch(p, ahead.u)
        prefetch(q, ahead.i)
        prefetch(q, ahead.j)

        triple = triples[t]
        u, i, j = triple.u, triple.i, triple.j
        p_u, q_i, q_j = load(p, u), load(q, i), load(q, j)
        x_uij = dot(p_u, q_i - q_j)
        gain = np.float32(rate) * triple.weight / (_ONE + exp(x_uij))
        store(p, u, bounded(keep * p_u + gain * (q_i - q_j)))
        store(q, i, bounded(keep * q_i + gain * p_u))
        store(q, j, bounded(keep * q_j - gain * p_u))
        users.changed[u] = items.changed[i] = items.changed[j] = CHANGED
        if triple.fresh:
            health[0].trials += 1
            health[0].loss += np.logaddexp(0.0, -x_uij)
            health[0].auc += x_uij > 0
    health[0].steps += len(triples)
