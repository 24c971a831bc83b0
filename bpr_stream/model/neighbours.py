"""Co-visitation: for each item, a fixed number of the items that users chose near it, with weights.

A row forgets as it is added to, not as time passes, so a rare item keeps its neighbours however busy the site is.
It forgets far faster during drift, when users stop going where the rows say.

A *step* is a user's going straight from one item to the next. Each slot knows how much of its weight is from steps to
the neighbour. It keeps that as a share, which forgetting does not change.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import least, prefetch, read, write
from bpr_stream.compiled.maths import exp
from bpr_stream.compiled.scan import SCAN_OVERRUN, find, matches
from bpr_stream.model.history import HistoryView, liked_item, span
from bpr_stream.model.table import CHANGED, View
from bpr_stream.records import NO_ROW

SLOTS = 64
_SLOT_FIELDS = [("members", np.int32, (SLOTS,)), ("weights", np.float32, (SLOTS,))]  # a member is item + 1; 0 is none
LINKS = np.dtype(_SLOT_FIELDS, align=True)
NEIGHBOURS = np.dtype([*_SLOT_FIELDS, ("step_shares", np.uint16, (SLOTS,))], align=True)
_WHOLE = np.float32(2**16 - 1)  # a share of 1

WINDOW_ITEMS = 5
_INCREMENTS = 0.7 ** np.arange(WINDOW_ITEMS)
_BACKWARD = 0.5
MEMORY = 1000.0  # a row's weights fall to 1 / e while this much is added to it
_RECENT_EVENTS = 1000
_USUAL_EVENTS = 100_000
_DRIFT_BELOW = 0.7


@step
def link_event(neighbours: View, history: HistoryView, totals: Any, u: int, i: int, influence: float) -> None:
    """Link i with each of the user's last five items."""
    start, stop = span(history, u)
    start = max(start, stop - WINDOW_ITEMS)
    rows = neighbours.data
    for place in range(start, stop):
        prefetch(rows, max(0, liked_item(history.entries[place])))
    forgetting = 1 / MEMORY + drift(totals)
    for k in range(stop - start):
        h = liked_item(history.entries[stop - 1 - k])
        if h != NO_ROW and (h != i or k == 0):
            was_known = link_pair(rows[h], rows[i], h, i, k, influence, forgetting)
            neighbours.changed[h] = CHANGED
            neighbours.changed[i] = CHANGED
            if k == 0 and h != i:
                totals.known_recently += influence * (was_known - totals.known_recently) / _RECENT_EVENTS
                totals.known_usually += influence * (was_known - totals.known_usually) / _USUAL_EVENTS


@step
def link_pair(row_h: Any, row_i: Any, h: int, i: int, k: int, influence: float, forgetting: float) -> bool:
    """With k events between h and i:  C[h, i] += 0.7^k influence, and C[i, h] += half of that.

    An item that a user chose twice in a row is its own neighbour, and gains only the first.
    Returns whether i was a neighbour of h.
    """
    increment = influence * _INCREMENTS[k]
    was_known = _link_with_steps(row_h, i, increment, forgetting, k == 0)
    if h != i:
        _link_with_steps(row_i, h, _BACKWARD * increment, forgetting, False)
    return was_known


@step
def steps_in(row: Any, slot: int) -> Any:
    """The part of the slot's weight that is from steps."""
    return row.weights[slot] * np.float32(row.step_shares[slot]) * (np.float32(1) / _WHOLE)


@step
def steps_to(row: Any, item: int) -> Any:
    """It takes no branch, as nothing foretells whether a candidate is in the row."""
    bits = matches(row.members, 0, item + 1, -1) | matches(row.members, SCAN_OVERRUN, item + 1, -1) << SCAN_OVERRUN
    return steps_in(row, trailing_zeros(bits) & (SLOTS - 1)) * np.float32(bits != 0)


@step
def drift(totals: Any) -> float:
    """0 in ordinary times. It rises to 1 as the share of steps that the rows foresaw falls from 70% of the usual."""
    expected: float = _DRIFT_BELOW * totals.known_usually
    return 1 - totals.known_recently / expected if totals.known_recently < expected else 0.0


@step
def link(row: Any, item: int, increment: float, forgetting: float) -> tuple[int, bool]:
    """An absent item takes the lightest slot if that is no heavier than the increment, and else wears it down.

    Returns the item's slot or -1, and whether it was there before.
    """
    weights = read(row.weights) * exp(-increment * forgetting)
    write(row.weights, weights)
    slot = find(row.members, 0, SLOTS, item + 1, -1)
    if slot >= 0:
        row.weights[slot] += increment
        return slot, True
    slot = least(weights)
    if row.weights[slot] > increment:
        row.weights[slot] -= increment
        return -1, False
    row.members[slot] = item + 1
    row.weights[slot] = increment
    return slot, False


@step
def _link_with_steps(row: Any, item: int, increment: float, forgetting: float, is_step: bool) -> bool:
    slot, was_there = link(row, item, increment, forgetting)
    if slot >= 0:
        new = np.float32(increment) / row.weights[slot] if was_there and row.weights[slot] > 0 else np.float32(1)
        share = np.float32(row.step_shares[slot])
        row.step_shares[slot] = np.uint16(share + new * (_WHOLE * np.float32(is_step) - share) + np.float32(0.5))
    return was_there
