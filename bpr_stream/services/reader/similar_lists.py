"""Writes the lists of similar items on a budget: first for items that have none, then the busiest and oldest."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from bpr_stream.compiled.top import Top
from bpr_stream.recommend.rank import Request
from bpr_stream.records import NO_ROW, Flags, Rows
from bpr_stream.rules import Rules
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.list_set import ListSet
from bpr_stream.state.table import Table

_WRITTEN_ITEMS = 32  # at a time; few, as a click that comes meanwhile has to wait for them
_CHOSEN_ITEMS = 256  # or this share of a large catalogue, as choosing looks at all of it
_CHOSEN_SHARE = 0.005
_WRITTEN = np.dtype([("clock", np.int64), ("count", np.int64)])  # the model's and the item's, at its last list


class SimilarLists(ListSet):
    BATCH = 128

    def __init__(self, context: ListContext, rules: Rules, cpu_share: float) -> None:
        super().__init__(context, rules.of_target("similar"), context.model.item_ids)
        self._written, self._chosen = Table(_WRITTEN), np.empty(0, np.int32)
        self._cpu_share, self._allowed_at, self._settled_clock = cpu_share, 0.0, 0

    def key(self, owner_id: str) -> str:
        return self._context.keys.similar(owner_id, self.rules.name)

    @property
    def due_at(self) -> float:
        return math.inf if self.watch.problem or self._settled_clock == self._model.clock else self._allowed_at

    def work(self) -> None:
        clock, start = self._context.clock, self._context.clock.monotonic()
        if start < self.due_at:
            return
        if not len(self._chosen):
            self._chosen = self._choose()
        if not len(self._chosen):
            self._settled_clock = self._model.clock
        self.publish(items := self._chosen[:_WRITTEN_ITEMS])
        self._written.data["clock"][items] = self._model.clock * self._has_plain_list(items)
        self._written.data["count"][items] = self._model.items.data["count"][items]
        self._chosen = self._chosen[_WRITTEN_ITEMS:]
        self._allowed_at = start + (clock.monotonic() - start) / self._cpu_share

    def publish(self, owners: Rows, only_improved: bool = False) -> int:
        """An item with no events loses its list when it loses its attributes, as nothing would keep that up to date."""
        if len(unknown := owners[~self._has_plain_list(owners)]):
            self._context.store.delete([self.key(each) for each in self.ids.at(unknown.tolist())])
        return super().publish(owners, only_improved)

    def delete(self, item_ids: Sequence[str]) -> None:
        """Delete these items' lists of every name, unless they have come back."""
        context, rows = self._context, self.ids.find(item_ids).tolist()
        gone = [item_id for item_id, row in zip(item_ids, rows, strict=True) if row == NO_ROW]
        context.store.delete([context.keys.similar(each, name) for each in gone for name in context.list_names])

    def note_regrouped(self, items: Sequence[int]) -> None:
        if self.rules.same and items:
            self._written.grow(self._model.items.size)
            self._written.clear(np.array(items, np.int32))
        self._settled_clock = -1  # any change to the catalogue may bring an item that has no list yet

    def forget(self, owners: Rows) -> None:
        super().forget(owners)
        self._written.grow(self._model.items.size)
        self._written.clear(owners)

    def _has_plain_list(self, owners: Rows) -> Flags:
        is_known: Flags = (self._model.items.data["count"][owners] > 0) | self._context.ranker.has_attributes(owners)
        return is_known

    def _rank(self, owners: Rows, request: Request) -> Top:
        return self._context.ranker.similar(owners, request)

    def _write(self, owners: Rows, top: Top) -> None:
        context, expires_at = self._context, int(self._context.clock.time()) + self._context.settings.lists.ttl_seconds
        keys = map(self.key, self.ids.at(owners.tolist()))
        context.store.write(zip(keys, context.values(top, "similar"), itertools.repeat(expires_at)))
        context.metrics.similar.inc(len(owners))

    def _choose(self) -> Rows:
        """The most urgent items, by (all events since the item's list) x (1 + its own among them)."""
        counts, clock = self._model.items.data["count"], float(self._model.clock)
        self._written.grow(len(counts))
        written = self._written.data
        urgency = (clock - written["clock"]) * (1 + counts - written["count"])
        is_known = self._has_plain_list(np.arange(len(counts), dtype=np.int32))
        urgency = np.where(is_known, urgency, written["clock"])  # the others' lists are to be deleted
        urgency *= np.where(written["clock"], 1, clock)
        most = min(max(_CHOSEN_ITEMS, int(_CHOSEN_SHARE * len(counts))), int(np.count_nonzero(urgency)))
        rows = np.argpartition(-urgency, most - 1)[:most]
        return rows[np.argsort(-urgency[rows])].astype(np.int32)
