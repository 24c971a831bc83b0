"""Marks the items that the neighbours lead to from a user's latest items, in one hop or two.

    near(j), far(j) = sum over k of share_k C[h_k, j] / sqrt(3 + S(h_k))       S(h) is the sum of the row C[h]
    hop(j)          = sum over m of p_m C[m, j] / (3 + S(m))

The shares fall by 0.7 or by 0.97 with each k. The m are the 12 highest by near + far, and p are their shares of that.
"""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import prefetch, read, total
from bpr_stream.compiled.select_best import Pool, keep_best
from bpr_stream.learn.blend.visit import Visit, neighbours_of
from bpr_stream.model.facts import Facts
from bpr_stream.model.neighbours import SLOTS, steps_in
from bpr_stream.records import Floats, Records, Rows

NEIGHBOURED_ITEMS = 20
_BRIDGES = 12
MOST_REACHED = (NEIGHBOURED_ITEMS + _BRIDGES) * SLOTS
ROW_PRIOR = np.float32(3)  # added to a row's sum, so that a row of few events says little
_ZERO = np.float32(0)


def _shares(decay: float) -> Floats:
    """[n, k] is the share of the k-th latest of n items."""
    weights = decay ** np.arange(NEIGHBOURED_ITEMS)
    shares: Floats = (weights / np.append(1.0, weights.cumsum())[:, None]).astype(np.float32)
    return shares


_NEAR_SHARES = _shares(0.7)
FAR_SHARES = _shares(0.97)


class Reach(NamedTuple):
    """What marking has found."""

    neighbours: int  # how many items have a `near`. They come first among the reached.
    reached: int  # how many have that or a `hop`
    last_links: Any  # S(h_0)
    last_steps: Any  # the weight of all steps from h_0
    earlier_steps: Any  # and from h_1
    best_near: Any  # of the items that the user has not had
    best_next: Any  # the heaviest step from h_0 to one of those


@step
def no_reach() -> Reach:
    return Reach(0, 0, _ZERO, _ZERO, _ZERO, _ZERO, _ZERO)


@step
def mark_reach(facts: Facts, visit: Visit, context: Rows, scratch: Records, reached: Rows, pool: Pool) -> Reach:
    """`context` has 1 to NEIGHBOURED_ITEMS items, newest first. The user's history must be marked in `scratch`."""
    neighbours = _mark_neighbours(facts, visit, context, scratch, reached)
    best_near = _ZERO
    for place in range(neighbours):
        marks = scratch[np.uint32(reached[place])]
        pool.items[place] = reached[place]
        pool.scores[place] = marks.near + marks.far
        best_near = max(best_near, _ZERO if marks.own_events else marks.near)
    bridges = pool.items[: keep_best(pool, neighbours, _BRIDGES)]
    for item in bridges:
        prefetch(facts.neighbours.data, item)
    last = neighbours_of(facts, visit, context[0])
    earlier = neighbours_of(facts, visit, context[min(1, len(context) - 1)])
    last_steps = _ZERO
    earlier_steps = _ZERO
    best_next = _ZERO
    for slot in range(SLOTS):
        weight = steps_in(last, slot)
        last_steps += weight
        earlier_steps += steps_in(earlier, slot)
        if weight > best_next and not scratch[last.members[slot] - 1].own_events:
            best_next = weight
    count = _mark_hops(facts, visit, bridges, scratch, reached, neighbours)
    return Reach(neighbours, count, total(read(last.weights)), last_steps, earlier_steps, best_near, best_next)


@step
def unmark_reach(scratch: Records, reached: Rows) -> None:
    for item in reached:
        marks = scratch[np.uint32(item)]
        marks.near = 0.0
        marks.far = 0.0
        marks.hop = 0.0


@step
def _mark_neighbours(facts: Facts, visit: Visit, context: Rows, scratch: Records, reached: Rows) -> int:
    count = 0
    for item in context:
        prefetch(facts.neighbours.data, item)
    for k in range(len(context)):
        row = neighbours_of(facts, visit, context[k])
        scale = np.float32(1) / np.sqrt(ROW_PRIOR + total(read(row.weights)))
        near = scale * _NEAR_SHARES[len(context), k]
        far = scale * FAR_SHARES[len(context), k]
        for slot in range(SLOTS):
            if far * row.weights[slot] > 0:
                item = np.uint32(row.members[slot] - 1)
                marks = scratch[item]
                reached[np.uint32(count)] = item
                count += marks.far == 0
                marks.near += near * row.weights[slot]
                marks.far += far * row.weights[slot]
    return count


@step
def _mark_hops(facts: Facts, visit: Visit, bridges: Rows, scratch: Records, reached: Rows, count: int) -> int:
    whole = _ZERO
    for bridge in bridges:
        whole += scratch[bridge].near + scratch[bridge].far
    for bridge in bridges:
        row = neighbours_of(facts, visit, bridge)
        scale = (scratch[bridge].near + scratch[bridge].far) / whole / (ROW_PRIOR + total(read(row.weights)))
        for slot in range(SLOTS):
            if scale * row.weights[slot] > 0:
                item = np.uint32(row.members[slot] - 1)
                marks = scratch[item]
                reached[np.uint32(count)] = item
                count += marks.far + marks.hop == 0
                marks.hop += scale * row.weights[slot]
    return count
