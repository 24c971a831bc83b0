"""Boards of the items with the highest trend counts.

Decay never changes the order of two counts, so only the item of the latest event can join a board. A member's
key, ln(count) + rate x clock, stays true without being touched.
"""

from typing import Any

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.maths import ln
from bpr_stream.compiled.scan import SCAN_OVERRUN, find
from bpr_stream.records import Records
from bpr_stream.state.trend import RATES, T30K, T300

# Each board's trend, and the places that it spans. The last is the head, which the factor model chooses from.
_TRENDS = np.array([T300, T30K, T30K])
_STARTS = np.cumsum([0, 16, 16, 1024])
HEAD_START, HEAD_STOP = _STARTS[-2:].tolist()
_KEY_BASE = 1000.0  # puts every key above an empty place's 0

LEADERS = np.dtype(
    [
        ("keys", np.float64, (HEAD_STOP,)),
        ("floors", np.float64, (len(_TRENDS),)),  # no key on the board is lower
        ("members", np.int32, (HEAD_STOP + SCAN_OVERRUN,)),  # item + 1; 0 is an empty place
    ],
    align=True,
)


def fill_boards(leaders: Records, items: Records) -> None:
    """Put the best of these items, whose counts are all as of one clock, on the boards of a model that only ranks."""
    for trend, start, stop in zip(_TRENDS, _STARTS, _STARTS[1:], strict=False):
        best = np.argsort(-items["trends"][:, trend], kind="stable")[: stop - start]
        leaders["members"][:, start : start + len(best)] = best + 1


@step
def promote(leaders: Any, i: int, item: Any) -> None:
    """Update the boards after an event of item i."""
    for board, trend in enumerate(_TRENDS):
        key = _KEY_BASE + ln(item.trends[trend]) + RATES[trend] * item.last_seen
        if key > leaders.floors[board]:
            place = find(leaders.members, _STARTS[board], _STARTS[board + 1], i + 1, -1)
            if place < 0:
                place = _lowest(leaders.keys, _STARTS[board], _STARTS[board + 1])
                leaders.floors[board] = leaders.keys[place]
            if key > leaders.keys[place]:
                leaders.members[place], leaders.keys[place] = i + 1, key


@step
def _lowest(keys: Any, start: int, stop: int) -> int:
    lowest, key = start, keys[start]
    for place in range(start, stop):
        if keys[place] < key:
            lowest, key = place, keys[place]
    return lowest
