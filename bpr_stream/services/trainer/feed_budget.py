"""Chooses which changed factors go into the feed, ahead of the checkpoint that carries them all."""

import numpy as np

from bpr_stream.model.model import Model
from bpr_stream.model.table import Since
from bpr_stream.records import Arrays, Records
from bpr_stream.services.service import Clock, Timer

_BYTES_PER_SECOND = 1_000_000
_SHARED_BYTES_PER_SECOND = 40_000  # for each shared table: the network about once a second
_SEARCH_SECONDS = 0.1


class FeedBudget:
    """A batch's own users and items go first. Ten times a second, other changed rows use up what is left.

    The tables that all users share, the network and each blend's weights, go whole or not at all. Each has a budget of
    its own.
    """

    def __init__(self, model: Model, clock: Clock) -> None:
        self._model = model
        self._clock = clock
        self._bytes = float(_BYTES_PER_SECOND)
        self._filled_at = clock.monotonic()
        self._search = Timer(clock, _SEARCH_SECONDS)
        self._cursors = dict.fromkeys(model.factor_parts, 0)
        self._due_at = dict.fromkeys(model.factor_parts, self._filled_at)

    def take(self, events: Records) -> dict[str, Arrays]:
        now = self._clock.monotonic()
        self._bytes = min(self._bytes + (now - self._filled_at) * _BYTES_PER_SECOND, _BYTES_PER_SECOND)
        self._filled_at = now
        own = {"user_factors": events["user"], "item_factors": events["item"]}
        search = self._search.is_due
        tables = {}
        if search:
            self._search.restart()
        for name, table in self._model.factor_parts.items():
            if not table.size:
                continue
            if name not in own:
                if search and now >= self._due_at[name] and len(table.changed_rows(Since.FEED)):
                    self._due_at[name] = now + table.data.nbytes / _SHARED_BYTES_PER_SECOND
                    rows = np.arange(table.size)
                    table.forget(rows, Since.FEED)
                    tables[name] = table.dump_rows(rows)
                continue
            rows = np.unique(own[name])[: self._affordable(table.row_bytes)]
            self._bytes -= len(rows) * table.row_bytes
            table.forget(rows, Since.FEED)
            if search:
                # Round the table in turn, so that no row waits for ever. Half is left for the next batches.
                others = table.changed_rows(Since.FEED)
                others = np.roll(others, -np.searchsorted(others, self._cursors[name]))
                others = others[: self._affordable(table.row_bytes) // 2]
                self._bytes -= len(others) * table.row_bytes
                table.forget(others, Since.FEED)
                self._cursors[name] = int(others[-1]) + 1 if len(others) else 0
                rows = np.concatenate([rows, others])
            tables[name] = table.dump_rows(rows)
        return tables

    def _affordable(self, row_bytes: int) -> int:
        return int(self._bytes // row_bytes)
