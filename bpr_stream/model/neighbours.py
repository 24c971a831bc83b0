"""Co-visitation: for each item, a fixed number of the items that users chose near it, with weights.

A row forgets as it is added to, not as time passes, so a rare item keeps its neighbours however busy the site is.
It forgets far faster during drift, when users stop going where the rows say.
"""

from typing import Any

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import least, prefetch, read, write
from bpr_stream.compiled.maths import exp
from bpr_stream.compiled.scan import find
from bpr_stream.model.history import HistoryView, liked_item, span
from bpr_stream.model.table import CHANGED, View
from bpr_stream.records import NO_ROW

SLOTS = 64
NEIGHBOURS = np.dtype(
    [("members", np.int32, (SLOTS,)), ("weights", np.float32, (SLOTS,))],  # a member is item + 1; 0 is an empty slot
    align=True,
)

_WINDOW_ITEMS = 5
_STEP_DECAY = 0.7
_BACKWARD = 0.5
MEMORY = 1000.0  # a row's weights fall to 1 / e while this much is added to it
_RECENT_EVENTS = 1000
_USUAL_EVENTS = 100_000
_DRIFT_BELOW = 0.7


@step
def link_event(neighbours: View, history: HistoryView, totals: Any, u: int, i: int, influence: float) -> None:
    """With h_k the user's items before i:  C[h_k, i] += 0.7^k influence, and C[i, h_k] += half of that."""
    start, stop = span(history, u)
    start = max(start, stop - _WINDOW_ITEMS)
    rows = neighbours.data
    for place in range(start, stop):
        prefetch(rows, max(0, liked_item(history.entries[place])))
    increment = influence
    forgetting = 1 / MEMORY + drift(totals)
    for place in range(stop - 1, start - 1, -1):
        h = liked_item(history.entries[place])
        if h != NO_ROW and h != i:
            was_known = link(rows[h], i, increment, forgetting)
            link(rows[i], h, _BACKWARD * increment, forgetting)
            neighbours.changed[h] = CHANGED
            neighbours.changed[i] = CHANGED
            if place == stop - 1:
                totals.known_recently += influence * (was_known - totals.known_recently) / _RECENT_EVENTS
                totals.known_usually += influence * (was_known - totals.known_usually) / _USUAL_EVENTS
        increment *= _STEP_DECAY


@step
def drift(totals: Any) -> float:
    """0 in ordinary times. It rises to 1 as the share of steps that the rows foresaw falls from 70% of the usual."""
    expected: float = _DRIFT_BELOW * totals.known_usually
    return 1 - totals.known_recently / expected if totals.known_recently < expected else 0.0


@step
def link(row: Any, item: int, increment: float, forgetting: float) -> bool:
    """An absent item takes the lightest slot if that is no heavier than the increment, and else wears it down.

    Returns whether the item was there.
    """
    weights = read(row.weights) * exp(-increment * forgetting)
    write(row.weights, weights)
    slot = find(row.members, 0, SLOTS, item + 1, -1)
    if slot >= 0:
        row.weights[slot] += increment
        return True
    slot = least(weights)
    if row.weights[slot] <= increment:
        row.members[slot] = item + 1
        row.weights[slot] = increment
    else:
        row.weights[slot] -= increment
    return False
