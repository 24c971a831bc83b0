"""Boards of the items with the highest trend counts.

Decay never changes the order of two counts, so only the item of the latest event can join a board. A member's
key, ln(count) + rate x clock, stays true without being touched.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.maths import exp, ln
from bpr_stream.compiled.scan import SCAN_OVERRUN, find
from bpr_stream.model.trend import RATES, T30K, T300
from bpr_stream.records import Flags, Floats, Records, Rows

# Each board's trend, and the places that it spans. The last is the head, which the factor model chooses from.
_TRENDS = np.array([T300, T30K, T30K])
BOARD_SIZES = np.array([16, 16, 1024])
_STARTS = np.cumsum([0, *BOARD_SIZES])
HEAD_START, HEAD_STOP = _STARTS[-2:].tolist()
_KEY_BASE = 1000.0  # puts every key above an empty place's 0
NO_BOOSTS = np.zeros(0, np.float32)  # in place of the logarithm of each item's boost

LEADERS = np.dtype(
    [
        ("keys", np.float64, (HEAD_STOP,)),
        ("floors", np.float64, (len(_TRENDS),)),  # no key on the board is lower
        ("members", np.int32, (HEAD_STOP + SCAN_OVERRUN,)),  # item + 1; 0 is an empty place
    ],
    align=True,
)


def fill_boards(leaders: Records, items: Records, rows: Rows, boosts: Floats = NO_BOOSTS) -> None:
    """Put the best of these items on the boards, in place of all that they held. Each must have had an event."""
    leaders[:] = 0
    keys = keys_of(items, rows)
    if len(boosts):
        keys += boosts[rows]
    for board, (start, stop) in enumerate(pairwise(_STARTS.tolist())):
        count = min(stop - start, len(rows))
        best = np.argpartition(-keys[board], count - 1)[:count]
        best = best[np.lexsort((best, -keys[board, best]))]
        leaders["members"][:, start : start + count] = rows[best] + 1
        leaders["keys"][:, start : start + count] = keys[board, best]
        leaders["floors"][:, board] = leaders["keys"][:, stop - 1]


def keys_of(items: Records, rows: Rows) -> Any:
    """By board and by place in `rows`. Each item must have had an event."""
    keys = np.empty((len(_TRENDS), len(rows)))
    _fill_keys(items, rows, keys)
    return keys


@kernel
def _fill_keys(items: Records, rows: Rows, keys: Any) -> None:
    for k, i in enumerate(rows):
        for board, trend in enumerate(_TRENDS):
            keys[board, k] = _key(items[i], trend)


@kernel
def promote_allowed(leaders: Records, items: Records, rows: Rows, allowed: Flags, boosts: Floats) -> None:
    """Update boards that hold only allowed items, after any number of events of these items."""
    for i in rows:
        if allowed[i] and items[i].count:
            promote(leaders[0], i, items[i], boosts[i] if len(boosts) else 0.0)


@step
def promote(leaders: Any, i: int, item: Any, boost: float) -> None:
    """Update the boards after an event of item i."""
    for board, trend in enumerate(_TRENDS):
        key = _key(item, trend) + boost
        if key > leaders.floors[board]:
            place = find(leaders.members, _STARTS[board], _STARTS[board + 1], i + 1, -1)
            if place < 0:
                place = _lowest(leaders.keys, _STARTS[board], _STARTS[board + 1])
                leaders.floors[board] = leaders.keys[place]
            if key > leaders.keys[place]:
                leaders.members[place] = i + 1
                leaders.keys[place] = key


@step
def sixteenth_count(leaders: Any, clock: int) -> float:
    """The lowest T30k on its board of 16, or 0 if that is not full."""
    key = leaders.keys[_lowest(leaders.keys, _STARTS[1], _STARTS[2])]
    count: float = exp(key - _KEY_BASE - RATES[T30K] * clock) if key else 0.0
    return count


@step
def _key(item: Any, trend: int) -> Any:
    return _KEY_BASE + ln(item.trends[trend]) + RATES[trend] * item.last_seen


@step
def _lowest(keys: Any, start: int, stop: int) -> int:
    lowest = start
    key = keys[start]
    for place in range(start, stop):
        if keys[place] < key:
            lowest = place
            key = keys[place]
    return lowest
