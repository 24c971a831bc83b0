"""A set of lists that share their rules: one for each user, for each item, or for each slice of the catalogue."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from bpr_stream.compiled.top import Top, new_top
from bpr_stream.config.rules import Rules
from bpr_stream.lists.query import Kind, Query
from bpr_stream.model.ids import Ids
from bpr_stream.records import NO_ROW, Flags, Rows
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.holdings import FOUND, UNKNOWN, Holdings
from bpr_stream.services.reader.rule_watch import RuleWatch

_READ_LISTS = 512
_SEARCHED_PLACES = 2**20
_MOST_SPARE = 20
_MENDED_BATCHES = 4  # a list that spare items can mend costs a fraction of one that is ranked

Select = Callable[[Rows, Rows], Flags]  # takes some owners and their fresh lists


class ListSet(ABC):
    """Each list belongs to an owner, which has a row in `ids`."""

    BATCH: ClassVar[int]  # how many lists can be made in a few milliseconds
    KIND: ClassVar[Kind]

    def __init__(self, context: ListContext, rules: Rules, ids: Ids) -> None:
        self._context = context
        self._model = context.model
        self.rules = rules
        self.name = rules.name  # of the list whose keys it writes
        self.ids = ids
        self.watch = RuleWatch(context, rules, self.KIND)
        self._holdings: Holdings | None = None  # not kept until something first needs it
        # Moving items up would move reserved, pinned and explored ones.
        has_pins = any(each.action == "pin" for each in self.watch.campaigns.unfinished)
        self._spare = 0 if rules.reserve or rules.explore or has_pins else min(rules.size, _MOST_SPARE)

    @abstractmethod
    def key(self, owner_id: str) -> str: ...

    @abstractmethod
    def _has_plain_list(self, owners: Rows) -> Flags:
        """Which of these owners get a list that `_rank` makes and `_write` writes."""

    @abstractmethod
    def _write(self, owners: Rows, top: Top) -> None: ...

    def publish(self, owners: Rows, *, select: Select | None = None, session: float = 1.0) -> int:
        """Rank these lists, and write them all or those that `select` marks. Returns how many were written."""
        if self.watch.problem or not len(owners):
            return 0
        is_plain = self._has_plain_list(owners)
        self.forget(owners[~is_plain])
        owners = owners[is_plain]
        if not len(owners):
            return 0
        ranked = self._rank(self._query(owners, session)._replace(spare=self._spare if self._holdings else 0))
        if select:
            is_due = select(owners, ranked.items[:, : self.rules.size])
            owners = owners[is_due]
            ranked = Top(ranked.items[is_due], ranked.scores[is_due])
        self._write(owners, Top(ranked.items[:, : self.rules.size], ranked.scores[:, : self.rules.size]))
        self._record(owners, ranked)
        return len(owners)

    def repair(self, start: int, only_rare: bool) -> int:
        """Write the next few lists from this row on that hold an ineligible item. Returns the row to go on from.

        With `only_rare`, only items that few lists hold count, and lists that are not yet known are passed.
        """
        holdings = self.holdings
        stop = min(len(self.ids.texts), start + 1 + _SEARCHED_PLACES // self.rules.size)
        if not only_rare and len(unknown := start + np.flatnonzero(holdings.ranked_at[start:stop] == UNKNOWN)):
            self._read(unknown[:_READ_LISTS].astype(np.int32))
            stop = int(unknown[:_READ_LISTS][-1]) + 1
        ineligible_since = self.watch.ineligible_since
        most = self.BATCH if only_rare else _MENDED_BATCHES * self.BATCH
        owners, stop = holdings.find_ineligible(ineligible_since, only_rare, start, stop, most)
        if len(owners):
            top, is_mended = holdings.without_ineligible(owners, ineligible_since)
            is_mended &= self._has_plain_list(owners)
            if self.rules.had_types:  # it may hold an item that no scope has, as none of its events is learned
                is_mended[:] = False
            self._write(owners[is_mended], Top(top.items[is_mended], top.scores[is_mended]))
            holdings.record_eligible(owners[is_mended], ineligible_since)
            others = owners[~is_mended]
            self._context.metrics.repaired.inc(int(is_mended.sum()) + self.publish(others[: self.BATCH]))
            if len(others) > self.BATCH:
                return int(others[self.BATCH])
        return stop

    def maintains(self, owner_ids: Sequence[str]) -> list[bool]:
        """Which of these owners have a list that this model keeps up to date."""
        rows = self.ids.find(owner_ids)
        is_kept = rows != NO_ROW
        is_kept[is_kept] = self._has_plain_list(rows[is_kept])
        return list(is_kept.tolist())

    def forget(self, owners: Rows) -> None:
        """These owners have left, or get no list from this reader."""
        if len(owners):
            self._record(owners, new_top(len(owners), 0))

    def note_regrouped(self, items: Rows) -> None:  # noqa: B027
        """These items have new values in a field that the rules compare."""

    @property
    def holdings(self) -> Holdings:
        self._holdings = self._holdings or Holdings(self.rules.size, self._spare)
        self._holdings.grow(len(self.ids.texts), self._model.items.size)
        return self._holdings

    def _query(self, owners: Rows, session: float) -> Query:
        return Query(owners, self.KIND, self.name, now=self._context.clock.time(), session=session)

    def _rank(self, query: Query) -> Top:
        return self._context.lists.make(query).top

    def _record(self, owners: Rows, ranked: Top) -> None:
        if self._holdings:
            self.holdings.record(owners, ranked, self.watch.version)

    def _read(self, owners: Rows) -> None:
        """Learn what Redis holds. A list that has an item which this model lacks, or too many, is replaced."""
        found = new_top(len(owners), self.rules.size)
        foreign = []
        for k, value in enumerate(self._context.store.get([self.key(each) for each in self.ids.at(owners.tolist())])):
            rows = self._model.item_ids.find(value.items if value else ())
            if len(rows) > self.rules.size or NO_ROW in rows:
                foreign.append(k)
            else:
                found.items[k, : len(rows)] = rows
        self.publish(owners[foreign])
        is_unknown = self.holdings.ranked_at[owners] == UNKNOWN
        self.holdings.record(owners[is_unknown], Top(found.items[is_unknown], found.scores[is_unknown]), FOUND)

    def is_improved(self, owners: Rows, items: Rows) -> Flags:
        """Which of these fresh lists gain an item that has returned since they were last ranked."""
        returned_at = np.where(items == NO_ROW, 0, self.watch.returned_at[items]).max(axis=1, initial=0)
        ranked_at = self.holdings.ranked_at[owners]
        is_improved: Flags = (returned_at > ranked_at) | (ranked_at < self.watch.outdated_before)
        return is_improved
