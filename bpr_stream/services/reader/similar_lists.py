"""Writes `bpr:similar:<id>` on a budget: first the items that have no list, then the busiest and longest waiting."""

import math
from collections.abc import Sequence

import numpy as np

from bpr_stream.records import NO_ROW, Rows
from bpr_stream.services.reader.context import ListContext
from bpr_stream.state.table import Table

_BATCH_ITEMS = 32
_CHOSEN_ITEMS = 256  # or this share of a large catalogue, as choosing looks at all of it
_CHOSEN_SHARE = 0.005
_WRITTEN = np.dtype([("clock", np.int64), ("count", np.int64)])  # the model's and the item's, at its last list


class SimilarLists:
    def __init__(self, context: ListContext) -> None:
        self._context, self._model, self._settings = context, context.model, context.settings.lists
        self.ids, self.key = context.model.item_ids, context.keys.similar
        self._written, self._chosen = Table(_WRITTEN), np.empty(0, np.int32)
        self._allowed_at, self._settled_clock = 0.0, 0

    @property
    def due_at(self) -> float:
        return math.inf if self._settled_clock == self._model.clock else self._allowed_at

    def work(self) -> None:
        clock, start = self._context.clock, self._context.clock.monotonic()
        if start < self.due_at:
            return
        if not len(self._chosen):
            self._chosen = self._choose()
        if not len(self._chosen):
            self._settled_clock = self._model.clock
        self.publish(self._chosen[:_BATCH_ITEMS])
        self._chosen = self._chosen[_BATCH_ITEMS:]
        self._allowed_at = start + (clock.monotonic() - start) / self._settings.similar_cpu_share

    def publish(self, items: Rows) -> int:
        context, model = self._context, self._model
        items = items[model.items.data["count"][items] > 0]
        if len(items):
            values = context.values(context.ranker.similar(items, self._settings.size), "similar")
            keys = [self.key(self.ids.texts[item]) for item in items.tolist()]
            expiries = [int(context.clock.time()) + self._settings.ttl_seconds] * len(keys)
            context.store.write(zip(keys, values, expiries, strict=True))
            context.metrics.similar.inc(len(keys))
            self._written.grow(model.items.size)
            self._written.data["clock"][items] = model.clock
            self._written.data["count"][items] = model.items.data["count"][items]
        return len(items)

    def delete(self, item_ids: Sequence[str]) -> None:
        rows = self.ids.find(item_ids).tolist()  # some may have come back
        self._context.store.delete([self.key(each) for each, row in zip(item_ids, rows, strict=True) if row == NO_ROW])

    def forget(self, items: Rows) -> None:
        """These rows pass to new items."""
        self._written.grow(self._model.items.size)
        self._written.clear(items)

    def _choose(self) -> Rows:
        """By (events since its list, everyone's) x (1 + those of its own)."""
        counts, clock = self._model.items.data["count"], float(self._model.clock)
        self._written.grow(len(counts))
        written = self._written.data
        urgency = (clock - written["clock"]) * (1 + counts - written["count"]) * (counts > 0)
        urgency *= np.where(written["clock"], 1, clock)
        most = min(max(_CHOSEN_ITEMS, int(_CHOSEN_SHARE * len(counts))), int(np.count_nonzero(urgency)))
        rows = np.argpartition(-urgency, most - 1)[:most]
        return rows[np.argsort(-urgency[rows])].astype(np.int32)
