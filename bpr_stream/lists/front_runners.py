"""Fills the boards of a broad scope without a pass over all its items."""

import numpy as np

from bpr_stream.model.leaders import BOARD_SIZES, fill_boards, keys_of
from bpr_stream.model.model import Model
from bpr_stream.records import Flags, Floats, Records, Rows, distinct_rows

_DEPTHS = np.maximum(4 * BOARD_SIZES, 512)
_LEAST_SHARE = 1 / 3  # of all items; a narrower scope would seldom find enough of its own among the front runners
_MOST_ROWS = 4 * int(_DEPTHS.sum())


class FrontRunners:
    """The items that are highest by each board's trend, hidden or not, and those that have had an event since.

    Only an event raises an item's key. So no other item has a key above the one at which the choice was cut off.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._rows: Rows = np.zeros(0, np.int32)
        self._cut_offs = np.zeros(len(_DEPTHS))
        self._events_seen: int | None = None

    def fill(self, boards: Records, allowed: Flags, boosts: Floats) -> bool:
        """Returns whether the boards now hold exactly the best of the allowed items."""
        if np.count_nonzero(allowed) < max(_MOST_ROWS, _LEAST_SHARE * len(allowed)):
            return False
        self._catch_up()
        items = self._model.items.data
        rows = self._rows
        fill_boards(boards, items, rows[allowed[rows] & (items["count"][rows] > 0)], boosts)
        return bool((boards["floors"][0] >= self._cut_offs + boosts.max(initial=0)).all())

    def _catch_up(self) -> None:
        clicked = self._model.item_events.since(self._events_seen)
        self._events_seen = self._model.item_events.position
        if clicked is None or len(self._rows) > _MOST_ROWS:
            self._choose()
        elif len(clicked):
            self._rows = distinct_rows(np.concatenate([self._rows, clicked]))

    def _choose(self) -> None:
        items = self._model.items.data
        rows = np.flatnonzero(items["count"]).astype(np.int32)
        self._rows = rows
        self._cut_offs[:] = -np.inf
        if len(rows) > _DEPTHS.max():
            keys = keys_of(items, rows)
            best = [np.argpartition(-keys[board], depth)[: depth + 1] for board, depth in enumerate(_DEPTHS)]
            self._rows = distinct_rows(rows[np.concatenate(best)])
            self._cut_offs[:] = [keys[board, places[-1]] for board, places in enumerate(best)]
