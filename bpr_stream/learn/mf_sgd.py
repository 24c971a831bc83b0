"""LearnBPR's update for matrix factorisation, where x(u, i) = p_u . q_i."""

from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.lanes import as_lines, load, prefetch, store
from bpr_stream.compiled.maths import exp
from bpr_stream.compiled.vectors import bounded, dot
from bpr_stream.model.table import CHANGED, View
from bpr_stream.records import Records, Vectors, row_type

# Unsigned, which spares numba its test for an index that counts from the end.
TRIPLE = np.dtype(
    [("u", np.uint32), ("i", np.uint32), ("j", np.uint32), ("weight", np.float32), ("fresh", np.bool_)],
    align=True,
)

_GROUP_TRIPLES = 16
_BUCKET = 4095
_MARGINS = 0
_SIGMOIDS = 1


class Group(NamedTuple):
    """Scratch space for consecutive triples that share no row."""

    lanes: Vectors
    stamps: Records  # by hashed row, the last group that used it


def new_group() -> Group:
    return Group(np.zeros(2, row_type(_GROUP_TRIPLES)), np.zeros(2 * (_BUCKET + 1), np.uint8))


@kernel
def apply_triples(
    users: View, items: View, triples: Records, rate: float, regularization: float, health: Records, group: Group
) -> None:
    """For each triple in turn: theta += rate (weight sigmoid(-x_uij) d x_uij / d theta - regularization theta).

    Mutates the rows u of `users` and i, j of `items`, and adds to `health`. One triple alone would leave the CPU
    waiting for its sigmoid. Triples that share no row cannot affect each other, so taking them in groups changes
    no result.
    """
    p = users.data
    q = items.data
    keep = np.float32(max(0.0, 1.0 - rate * regularization))
    first = 0
    stamp = 0
    while first < len(triples):
        stamp = stamp % 255 + 1
        size = _measure_group(p, q, triples[first:], stamp, group)
        store(group.lanes, _SIGMOIDS, rate / (1.0 + exp(load(group.lanes, _MARGINS))))
        for t in range(size):
            triple = triples[np.uint64(first + t)]
            ahead = triples[np.uint64(min(first + t + size, len(triples) - 1))]
            _climb(p, q, triple.u, triple.i, triple.j, keep, triple.weight * group.lanes[_SIGMOIDS].values[t])
            prefetch(p, ahead.u)
            prefetch(q, ahead.i)
            prefetch(q, ahead.j)
            users.changed[triple.u] = CHANGED
            items.changed[triple.i] = CHANGED
            items.changed[triple.j] = CHANGED
            if triple.fresh:
                x_uij = group.lanes[_MARGINS].values[t]
                health[0].trials += 1
                health[0].loss += np.logaddexp(0.0, -x_uij)
                health[0].auc += x_uij > 0
        first += size
    health[0].steps += len(triples)


@step
def _measure_group(p: Vectors, q: Vectors, triples: Records, stamp: int, group: Group) -> int:
    """Set the margins x_uij = p_u . (q_i - q_j) of the first triples that share no row, and return how many."""
    stamps = group.stamps
    for t in range(min(_GROUP_TRIPLES, len(triples))):
        triple = triples[t]
        u = (triple.u & _BUCKET) + _BUCKET + 1
        i = triple.i & _BUCKET
        j = triple.j & _BUCKET
        if ((stamps[u] == stamp) | (stamps[i] == stamp) | (stamps[j] == stamp)) and t:
            return t
        stamps[u] = stamp
        stamps[i] = stamp
        stamps[j] = stamp
        group.lanes[_MARGINS].values[t] = dot(load(p, triple.u), load(q, triple.i) - load(q, triple.j))
    return min(_GROUP_TRIPLES, len(triples))


@step
def _climb(p: Vectors, q: Vectors, u: int, i: int, j: int, keep: np.float32, gain: float) -> None:
    """Bounding p is enough: q then moves by bounded amounts, which float32 absorbs long before it overflows."""
    p_lines, count = as_lines(p)
    q_lines, _ = as_lines(q)
    for k in range(count):
        p_u = load(p_lines, u * count + k)
        q_i = load(q_lines, i * count + k)
        q_j = load(q_lines, j * count + k)
        store(p_lines, u * count + k, bounded(keep * p_u + gain * (q_i - q_j)))
        store(q_lines, i * count + k, keep * q_i + gain * p_u)
        store(q_lines, j * count + k, keep * q_j - gain * p_u)
