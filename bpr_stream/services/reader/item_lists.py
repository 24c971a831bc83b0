"""Writes each item's similar items, and what is bought with it, on a budget: missing lists first, then the busiest."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from bpr_stream.compiled.top import Top
from bpr_stream.config.rules import Rules
from bpr_stream.model.table import Table
from bpr_stream.records import NO_ROW, Flags, Longs, Rows
from bpr_stream.services.reader.agenda import Priority, Task
from bpr_stream.services.reader.budget import Budget
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.list_set import ListSet, Select

_WRITTEN_ITEMS = 32  # at a time; few, as a click that comes meanwhile has to wait for them
_CHOSEN_ITEMS = 256  # or this share of a large catalogue, as choosing looks at all of it
_CHOSEN_SHARE = 0.005
_WRITES_PER_EVENT = 5
_WRITTEN = np.dtype([("clock", np.int64), ("count", np.int64)])  # the model's and the item's, at its last list


class ItemLists(ListSet, Task):
    """One list's keys for items."""

    PRIORITY = Priority.IDLE

    def __init__(self, context: ListContext, rules: Rules, cpu_share: float) -> None:
        super().__init__(context, rules.of_target(self.KIND), context.model.item_ids)
        self._written = Table(_WRITTEN)
        self._chosen = np.empty(0, np.int32)
        self._cpu_share = cpu_share
        self._settled_clock = 0
        self._budget = Budget(_WRITES_PER_EVENT, self._model.items.size)
        self._earned_at = self._progress[0]

    @property
    @abstractmethod
    def _progress(self) -> tuple[int, Longs]:
        """How many events these lists have learned from: in all, and by item."""

    @abstractmethod
    def _is_known(self, owners: Rows) -> Flags:
        """Which of these items the model knows enough of to make their list."""

    @abstractmethod
    def _key_in(self, item_id: str, list_name: str) -> str: ...

    def key(self, owner_id: str) -> str:
        return self._key_in(owner_id, self.rules.name)

    def keys_of(self, item_id: str) -> list[str]:
        """The item's keys of this kind, under every list's name."""
        return [self._key_in(item_id, name) for name in self._context.list_names]

    @property
    def due_at(self) -> float:
        return math.inf if self.watch.problem or self._settled_clock == self._progress[0] else 0.0

    @property
    def cpu_share(self) -> float:
        return self._cpu_share

    def work(self) -> None:
        events, counts = self._progress
        self._budget.earn(events - self._earned_at, len(counts))
        self._earned_at = events
        if not len(self._chosen):
            self._chosen = self._choose()
        if not len(self._chosen):
            self._settled_clock = events
        items = self._chosen[:_WRITTEN_ITEMS]
        self.publish(items)
        self._written.data["clock"][items] = events * self._has_plain_list(items)
        self._written.data["count"][items] = counts[items]
        self._chosen = self._chosen[_WRITTEN_ITEMS:]

    def publish(self, owners: Rows, *, select: Select | None = None, session: float = 1.0) -> int:
        """An item with no events loses its list when it loses its attributes, as nothing would keep that up to date."""
        is_variant = self._model.catalogue.variants.links(owners) != NO_ROW  # its key is written with its product's
        unknown = owners[~self._has_plain_list(owners) & ~is_variant]
        if len(unknown):
            self._context.store.delete(
                [self.key(each) for each in self.ids.at(self._with_variants(unknown)[0].tolist())]
            )
        return super().publish(owners, select=select)

    def delete(self, item_ids: Sequence[str]) -> None:
        """Delete these items' lists of every name, unless they have come back."""
        context = self._context
        rows = self.ids.find(item_ids).tolist()
        gone = [item_id for item_id, row in zip(item_ids, rows, strict=True) if row == NO_ROW]
        context.store.delete([key for each in gone for key in self.keys_of(each)])

    def maintains(self, owner_ids: Sequence[str]) -> list[bool]:
        return super().maintains(list(map(self._model.product_of, owner_ids)))

    def note_new_variants(self, products: Rows) -> None:
        """These products' lists are written again, so that their new variants get keys."""
        self._written.grow(self._model.items.size)
        self._written.clear(products)

    def note_regrouped(self, items: Rows) -> None:
        if (self.rules.viewed_fields or self.watch.campaigns.viewed_fields) and len(items):
            self._written.grow(self._model.items.size)
            self._written.clear(items)
        self._settled_clock = -1  # any change to the catalogue may bring an item that has no list yet

    def forget(self, owners: Rows) -> None:
        super().forget(owners)
        self._written.grow(self._model.items.size)
        self._written.clear(owners)

    def _write(self, owners: Rows, top: Top) -> None:
        context = self._context
        expires_at = int(self._context.clock.time()) + self._context.settings.lists.ttl_seconds
        values = context.encode(top, self.KIND)
        rows, places = self._with_variants(owners)
        keys = map(self.key, self.ids.at(rows.tolist()))
        context.store.write_encoded(zip(keys, map(values.__getitem__, places.tolist()), itertools.repeat(expires_at)))

    def _with_variants(self, owners: Rows) -> tuple[Rows, Rows]:
        """Every row that has a key with one of these owners' lists, and that owner's position."""
        variants, places = self._model.catalogue.variants.of_all(owners)
        return np.concatenate([owners, variants]), np.concatenate([np.arange(len(owners), dtype=np.int32), places])

    def _has_plain_list(self, owners: Rows) -> Flags:
        is_known: Flags = self._is_known(owners) & (self._model.catalogue.variants.links(owners) == NO_ROW)
        return is_known

    def _choose(self) -> Rows:
        """The most urgent items, by (all events since the item's list) x (1 + its own among them).

        Lists that are missing or must go are owed. Others are chosen only as far as the budget goes.
        """
        clock = float(self._progress[0])
        counts = self._progress[1]
        self._written.grow(len(counts))
        written = self._written.data[: len(counts)]  # baskets have no rows until the first one
        urgency = (clock - written["clock"]) * (1 + counts - written["count"])
        is_known = self._has_plain_list(np.arange(len(counts), dtype=np.int32))
        is_owed = is_known == (written["clock"] == 0)
        urgency = np.where(is_owed, clock * (1 + clock + urgency), urgency * is_known)
        owed = int(np.count_nonzero(urgency[is_owed]))
        most = min(max(_CHOSEN_ITEMS, int(_CHOSEN_SHARE * len(counts))), int(np.count_nonzero(urgency)))
        most = min(most, owed + self._budget.writes)
        self._budget.writes = max(0, self._budget.writes - most)
        rows = np.argpartition(-urgency, most - 1)[:most]
        return rows[np.argsort(-urgency[rows])].astype(np.int32)


class SimilarLists(ItemLists):
    """Writes `bpr:similar:<id>`, or a named list's keys for similar items."""

    BATCH = 128
    KIND = "similar"

    def _key_in(self, item_id: str, list_name: str) -> str:
        return self._context.keys.similar(item_id, list_name)

    @property
    def _progress(self) -> tuple[int, Longs]:
        return self._model.clock, self._model.items.data["count"]

    def _is_known(self, owners: Rows) -> Flags:
        is_known: Flags = (self._model.items.data["count"][owners] > 0) | self._model.has_attributes(owners)
        return is_known

    def _write(self, owners: Rows, top: Top) -> None:
        super()._write(owners, top)
        self._context.metrics.similar.inc(len(owners))


class TogetherLists(ItemLists):
    """Writes `bpr:together:<id>`, or a named list's keys for what is bought with an item."""

    BATCH = 32
    KIND = "together"

    def _key_in(self, item_id: str, list_name: str) -> str:
        return self._context.keys.together(item_id, list_name)

    @property
    def _progress(self) -> tuple[int, Longs]:
        return self._model.baskets.clock, self._model.baskets.items.data["count"]

    def _is_known(self, owners: Rows) -> Flags:
        return self._model.baskets.counts(owners) > 0

    def _write(self, owners: Rows, top: Top) -> None:
        super()._write(owners, top)
        self._context.metrics.together.inc(len(owners))
