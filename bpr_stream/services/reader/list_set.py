"""A set of lists that share their rules: one for each user, for each item, or for each slice of the catalogue."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np

from bpr_stream.compiled.top import Top
from bpr_stream.persist.lists import PublishedList
from bpr_stream.records import NO_ROW, Rows
from bpr_stream.rules import Rules
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.holdings import FOUND, UNKNOWN, Holdings
from bpr_stream.services.reader.rule_watch import RuleWatch
from bpr_stream.state.ids import Ids

_READ_LISTS = 512
_SEARCHED_PLACES = 2**20


class ListSet(ABC):
    """Each list belongs to an owner, which has a row in `ids`."""

    BATCH: ClassVar[int]  # how many lists can be made in a few milliseconds

    def __init__(self, context: ListContext, rules: Rules, ids: Ids) -> None:
        self._context, self._model, self.rules, self.ids = context, context.model, rules, ids
        self.watch = RuleWatch(context, rules)
        self._holdings: Holdings | None = None  # not kept until something first needs it

    @abstractmethod
    def key(self, owner_id: str) -> str: ...

    @abstractmethod
    def _publish(self, owners: Rows, only_improved: bool) -> int: ...

    def publish(self, owners: Rows, only_improved: bool = False) -> int:
        """Rank these lists and write them. Returns how many were written.

        With `only_improved`, a list is written only if it gains an item that has returned since it was last written.
        """
        return 0 if self.watch.problem or not len(owners) else self._publish(owners, only_improved)

    def note_regrouped(self, items: Sequence[int]) -> None:  # noqa: B027
        """These items have new values in a field that the rules compare."""

    @property
    def holdings(self) -> Holdings:
        self._holdings = self._holdings or Holdings(self.rules.size)
        self._holdings.grow(len(self.ids.texts), self._model.items.size)
        return self._holdings

    def repair(self, start: int, most_holders: int | None) -> int:
        """Write the next few lists from this row on that hold a spoiled item. Returns the row to go on from.

        With `most_holders`, only items that are in that few lists count, and lists that are not yet known are passed.
        """
        holdings, stop = self.holdings, min(len(self.ids.texts), start + 1 + _SEARCHED_PLACES // self.rules.size)
        if most_holders is None and len(unknown := start + np.flatnonzero(holdings.written_at[start:stop] == UNKNOWN)):
            self._read(unknown[:_READ_LISTS].astype(np.int32))
            stop = int(unknown[:_READ_LISTS][-1]) + 1
        most = len(self.ids.texts) if most_holders is None else most_holders
        owners, stop = holdings.find_spoiled(self.watch.spoiled_at, most, start, stop, self.BATCH)
        self._context.metrics.repaired.inc(self.publish(owners))
        return stop

    def _read(self, owners: Rows) -> None:
        """Learn what Redis holds. A list that has an item which this model lacks, or too many, is replaced."""
        items, foreign = np.full((len(owners), self.rules.size), NO_ROW, np.int32), []
        for k, value in enumerate(self._context.store.get([self.key(each) for each in self.ids.at(owners.tolist())])):
            rows = self._model.item_ids.find(value.items if value else ())
            if len(rows) > self.rules.size or NO_ROW in rows:
                foreign.append(k)
            else:
                items[k, : len(rows)] = rows
        self.publish(owners[foreign])
        is_unknown = self.holdings.written_at[owners] == UNKNOWN
        self.holdings.record(owners[is_unknown], items[is_unknown], FOUND)

    def _improved(self, owners: Rows, top: Top) -> tuple[Rows, Top]:
        returned_at = np.where(top.items == NO_ROW, 0, self.watch.returned_at[top.items]).max(axis=1, initial=0)
        written_at = self.holdings.written_at[owners]
        is_improved = (returned_at > written_at) | (written_at < self.watch.outdated_before)
        return owners[is_improved], Top(top.items[is_improved], top.scores[is_improved])

    def _write(self, owners: Rows, top: Top, lists: Iterable[tuple[str, PublishedList, int | None]]) -> None:
        self._context.store.write(lists)
        if self._holdings:
            self.holdings.record(owners, top.items, self.watch.version)

    def _forget(self, owners: Rows) -> None:
        """These owners get no list from this reader."""
        if self._holdings and len(owners):
            self.holdings.record(owners, np.empty((len(owners), 0), np.int32), self.watch.version)
