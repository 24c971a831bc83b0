"""A scope is the items that a list may hold: those that can be listed at all, are not hidden, and pass its conditions.

Each scope has leader boards of its own, so candidates come from inside it however small it is. Scopes follow the
model's change logs when they are used, and nothing of them is stored.
"""

import itertools
import math
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bpr_stream.lists.columns import Columns, TagColumn
from bpr_stream.lists.conditions import DAY_SECONDS, Filter
from bpr_stream.lists.eligibility import Eligibility
from bpr_stream.lists.front_runners import FrontRunners
from bpr_stream.model.leaders import LEADERS, NO_BOOSTS, fill_boards, promote_allowed
from bpr_stream.model.model import Model
from bpr_stream.model.table import Table
from bpr_stream.records import Flags, Floats, Records, Rows

if TYPE_CHECKING:
    from bpr_stream.lists.boosts import Boosts

_KEPT_BYTES = 2**27  # of scopes; those that were used longest ago are made again when they are next needed
_ALWAYS_KEPT = 8  # scopes, however large they are
_versions = itertools.count(1)

_Key = tuple[bytes, "Boosts | None"]


class Groups(NamedTuple):
    """Items in runs that share a capped value, so that a list which has enough of that value skips the whole run."""

    items: Rows
    starts: Rows  # of each run, and then the end
    values: Rows  # each run's value number, or -1


def ungrouped(items: Rows) -> Groups:
    return Groups(items, np.array([0, len(items)], np.int32), np.array([-1], np.int32))


class Scope:
    """The items that pass some filters. Those may hold thousands of values, so each `refresh` is given them anew."""

    _rows: Rows | None
    _groups: tuple[object, Groups] | None

    def __init__(
        self, model: Model, eligibility: Eligibility, front_runners: FrontRunners, boosts: "Boosts | None"
    ) -> None:
        """With `boosts`, an item's counts are multiplied by its boost before it is given a place on the boards."""
        self._model = model
        self._front_runners = front_runners
        self._boosts = boosts
        self._boosts_seen = boosts.changes.position if boosts else 0
        self._eligibility = eligibility
        self._columns = eligibility.columns
        self._allowed = Table(np.bool_)
        self._boards = np.zeros(1, LEADERS)
        self._changes_seen: int | None = None
        self._events_seen: int | None = None  # by the boards; None if they must be filled anew
        self.times = (-math.inf, math.inf)  # between these, no item enters or leaves by `within_days`
        self._note_change()
        self._rows = np.zeros(0, np.int32)

    @property
    def size_bytes(self) -> int:
        rows_bytes = 0 if self._rows is None else self._rows.nbytes
        groups_bytes = sum(array.nbytes for array in self._groups[1]) if self._groups else 0
        return 2 * self._allowed.size + self._boards.nbytes + rows_bytes + groups_bytes  # a table has room to double

    @property
    def allowed(self) -> Flags:
        """By item row."""
        return self._allowed.data

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            self._rows = np.flatnonzero(self.allowed).astype(np.int32)
        return self._rows

    def refresh(self, filters: Sequence[Filter], now: float) -> None:
        model = self._model
        self._allowed.grow(model.items.size)
        rows = model.item_changes.since(self._changes_seen) if self.times[0] < now < self.times[1] else None
        if rows is None:
            rows = self._rows_to_test(filters)
            self.times = (-math.inf, math.inf)
            self._events_seen = None
        self._changes_seen = model.item_changes.position
        if not len(rows):
            return
        if model.catalogue.variants.is_used:  # a variant decides for its product, and may have been an item before
            rows = np.union1d(rows, model.catalogue.variants.products(rows))
        passes = self._passes(rows, filters, now)
        is_changed = passes != self.allowed[rows]
        if is_changed.any():
            self.allowed[rows] = passes
            self._note_change()
            self._mend_boards(rows[is_changed])

    def _rows_to_test(self, filters: Sequence[Filter]) -> Rows:
        """Only an item that has one of the values of each `any` can enter, and only a member can leave."""
        size = self._model.items.size
        holders = (self._eligibility.holders(each) for each in filters if each.operator == "any")
        fewest = min(holders, key=len, default=None)
        if fewest is None or len(fewest) > size // 2:
            return np.arange(size, dtype=np.int32)
        return np.concatenate([self.rows, fewest])

    def _passes(self, rows: Rows, filters: Sequence[Filter], now: float) -> Flags:
        model = self._model
        passes = self._eligibility.passes(rows, filters, now)
        passes &= model.catalogue.flags[rows] | (model.items.data["count"][rows] > 0)  # or nothing can score it
        has_variants = model.catalogue.variants.is_used
        for each in (part for whole in filters for part in whole.parts or [whole]):
            if each.operator == "within_days":
                dated = np.concatenate([rows, model.catalogue.variants.of_all(rows)[0]]) if has_variants else rows
                self._narrow_times(self._columns.numbers(each.field)[dated], each.number * DAY_SECONDS, now)
        return passes

    def boards(self) -> Records:
        """Exactly the best of the scope's items that have had an event."""
        model = self._model
        items = self._model.items.data
        self._follow_boosts()
        clicked = model.item_events.since(self._events_seen)
        if clicked is None:
            if not self._front_runners.fill(self._boards, self.allowed, self._logs):
                fill_boards(self._boards, items, self.rows[items["count"][self.rows] > 0], self._logs)
        elif len(clicked):
            promote_allowed(self._boards, items, clicked, self.allowed, self._logs)
        self._events_seen = model.item_events.position
        return self._boards

    def groups(self, column: TagColumn) -> Groups:
        state = column, self._model.catalogue.changes.position
        if not self._groups or self._groups[0] != state:
            values = column.commonest(self.rows)
            order = np.argsort(values, kind="stable")
            distinct, starts = np.unique(values[order], return_index=True)
            self._groups = state, Groups(self.rows[order], np.append(starts, len(order)).astype(np.int32), distinct)
        return self._groups[1]

    @property
    def _logs(self) -> Floats:
        return self._boosts.logs if self._boosts else NO_BOOSTS

    def _follow_boosts(self) -> None:
        """A member whose boost has changed may have to give its place to any other item."""
        if not self._boosts or self._boosts.changes.position == self._boosts_seen:
            return
        rows = self._boosts.changes.since(self._boosts_seen)
        self._boosts_seen = self._boosts.changes.position
        if rows is None or np.isin(self._boards["members"][0] - 1, rows).any():
            self._events_seen = None
        else:
            self._mend_boards(rows)

    def _note_change(self) -> None:
        self.version = next(_versions)  # no two states of any scopes share one
        self._rows = None
        self._groups = None

    def _mend_boards(self, rows: Rows) -> None:
        """An item that enters may take a place. One that leaves its place may be followed by any other."""
        if self._events_seen is None:
            return
        members = self._boards["members"][0]
        if self.allowed[members[members > 0] - 1].all():
            promote_allowed(self._boards, self._model.items.data, rows, self.allowed, self._logs)
        else:
            self._events_seen = None

    def _narrow_times(self, times: Records, seconds: float, now: float) -> None:
        edges = np.concatenate([times, times + seconds])
        before = edges[edges <= now].max(initial=self.times[0])
        after = edges[edges >= now].min(initial=self.times[1])
        self.times = float(before), float(after)


class Scopes:
    """Keeps the scopes of one model that were used last."""

    def __init__(self, model: Model, columns: Columns | None = None) -> None:
        self.model = model
        self.eligibility = Eligibility(model, columns)
        self.columns = self.eligibility.columns
        self._front_runners = FrontRunners(model)
        self._kept = OrderedDict[_Key, Scope]()
        self._counted_bytes: dict[_Key, int] = {}
        self._total_bytes = 0

    def get(self, filters: Sequence[Filter], now: float, boosts: "Boosts | None" = None) -> Scope:
        """Up to date, until the model next changes. The boosts must be up to date."""
        if self._kept:
            self._count(next(reversed(self._kept)))  # its user may have asked it for its rows or groups
        key = digest_of(filters), boosts
        if key not in self._kept:
            self._kept[key] = Scope(self.model, self.eligibility, self._front_runners, boosts)
        self._kept.move_to_end(key)
        scope = self._kept[key]
        scope.refresh(filters, now)
        return scope

    def _count(self, key: _Key) -> None:
        """Bring one scope's size up to date, and drop the least recently used ones that no longer fit."""
        size_bytes = self._kept[key].size_bytes
        self._total_bytes += size_bytes - self._counted_bytes.get(key, 0)
        self._counted_bytes[key] = size_bytes
        while self._total_bytes > _KEPT_BYTES and len(self._kept) > _ALWAYS_KEPT:
            oldest, _ = self._kept.popitem(last=False)
            self._total_bytes -= self._counted_bytes.pop(oldest)


def digest_of(filters: Iterable[Filter]) -> bytes:
    """The same for the same conditions in any order."""
    texts = {repr((each.field, each.operator, sorted(each.texts), each.number, each.share)) for each in filters}
    return blake2b("".join(sorted(texts)).encode(), digest_size=16).digest()
