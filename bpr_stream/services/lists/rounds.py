"""After a hide or a show, once round every list of a kind: idle users' lists must change too."""

import math
from collections import deque

import numpy as np

from bpr_stream.records import Rows
from bpr_stream.services.lists.writer import Lists, ListWriter


class Round:
    """Writes every list anew, as a shown item may belong in any. Nothing wrong is served meanwhile, so it rests."""

    ROWS, CPU_SHARE = 64, 0.25

    def __init__(self, writer: ListWriter, lists: Lists) -> None:
        self._writer, self._lists = writer, lists
        self._place, self._allowed_at = (0, 0), 0.0  # a place is a lap and a row
        self._requests: deque[tuple[tuple[int, int], int]] = deque()

    @property
    def due_at(self) -> float:
        return self._allowed_at if self._requests else math.inf

    @property
    def orders(self) -> int | None:
        """How many of the model's orders it has nothing more to do for; None for all."""
        return self._requests[0][1] if self._requests else None

    def request(self, orders_before: int) -> None:
        lap, row = self._place
        if not self._requests or self._requests[-1][0] != (lap + 1, row):
            self._requests.append(((lap + 1, row), orders_before))

    def work(self) -> None:
        clock, (lap, row), size = self._writer.clock, self._place, len(self._lists.ids.texts)
        if (start := clock.monotonic()) < self.due_at:
            return
        self._lists.publish(self._stale(np.arange(row, min(row + self.ROWS, size), dtype=np.int32)))
        self._place = (lap, row + self.ROWS) if row + self.ROWS < size else (lap + 1, 0)
        self._allowed_at = start + (clock.monotonic() - start) / self.CPU_SHARE
        while self._requests and self._requests[0][0] <= self._place:
            self._requests.popleft()

    def _stale(self, rows: Rows) -> Rows:
        return rows


class HidingRound(Round):
    """Reads every list, and writes anew those that hold a hidden item. It never rests."""

    ROWS, CPU_SHARE = 256, 1.0

    def _stale(self, rows: Rows) -> Rows:
        lists, hidden = self._lists, self._writer.model.hidden.ids
        values = self._writer.store.get([lists.key(lists.ids.texts[row]) for row in rows.tolist()])
        return rows.compress([bool(value and hidden.has_any(value.items)) for value in values])
