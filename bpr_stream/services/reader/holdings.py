"""Which items each published list holds, so that a sold-out or hidden item costs only the lists that have it.

A few spare items are kept beyond each list's end. They take the place of those that leave, with no new ranking.
"""

from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.top import Top, new_top
from bpr_stream.model.table import Table
from bpr_stream.records import NO_ROW, Flags, Floats, Rows

UNKNOWN = 0  # in place of the version at which a list was ranked: it was not yet read from Redis
FOUND = 1  # it was read from Redis
_COMMON_SHARE = 0.0125  # of the lists


class _View(NamedTuple):
    places: Rows  # a row for each owner, best first: item + 1 if it is in the list, minus that if not, 0 if unused
    scores: Floats
    ranked_at: Rows
    holders: Rows  # by item + 1: how many lists have it
    is_common: Flags  # by item + 1: whether many lists had it when it became ineligible
    size: int


class Holdings:
    """By the row of each list's owner. It takes eight bytes for each place and each spare place."""

    def __init__(self, size: int, spare: int) -> None:
        self._size = size
        self._width = size + spare
        self._places = Table(np.int32)
        self._scores = Table(np.float32)
        self._ranked_at = Table(np.uint32)
        self._holders = Table(np.int32)
        self._is_common = Table(np.bool_)

    def grow(self, owners: int, items: int) -> None:
        self._places.grow(owners * self._width)
        self._scores.grow(owners * self._width)
        self._ranked_at.grow(owners)
        self._holders.grow(items + 1)
        self._is_common.grow(items + 1)

    @property
    def ranked_at(self) -> Rows:
        return self._ranked_at.data

    def record(self, owners: Rows, ranked: Top, version: int) -> None:
        """These lists were written with the first of these items. Any further ones are spare."""
        _record(self._view, owners, ranked)
        self.ranked_at[owners] = version

    def note_common(self, ineligible_since: Rows) -> None:
        """Mark the ineligible items that many lists hold. One stays marked until it has left them all."""
        holders = self._holders.data[1:]
        is_common = self._is_common.data[1:]
        is_common |= holders > _COMMON_SHARE * len(self.ranked_at)
        is_common &= (holders > 0) & (ineligible_since > 0)

    def find_ineligible(
        self, ineligible_since: Rows, only_rare: bool, start: int, stop: int, limit: int
    ) -> tuple[Rows, int]:
        """Owners in this range whose list has an item that became ineligible after it was ranked, and where to go on.

        With `only_rare`, the items that `note_common` has marked do not count.
        """
        found = np.empty(limit, np.int32)
        count, stop = _find(self._view, ineligible_since, only_rare, start, stop, found)
        return found[:count], stop

    def without_ineligible(self, owners: Rows, ineligible_since: Rows) -> tuple[Top, Flags]:
        """These lists with spare items in place of the ineligible ones, and which of them are full."""
        top = new_top(len(owners), self._size)
        _take_eligible(self._view, ineligible_since, owners, top)
        return top, top.items[:, -1] != NO_ROW

    def record_eligible(self, owners: Rows, ineligible_since: Rows) -> None:
        """These lists were written as `without_ineligible` gave them."""
        _mark_eligible(self._view, ineligible_since, owners)

    @property
    def _view(self) -> _View:
        places, scores = (table.data.reshape(-1, self._width) for table in (self._places, self._scores))
        return _View(places, scores, self.ranked_at, self._holders.data, self._is_common.data, self._size)


@kernel
def _record(view: _View, owners: Rows, ranked: Top) -> None:
    for k, owner in enumerate(owners):
        for place in range(view.places.shape[1]):
            held = ranked.items[k, place] + 1 if place < ranked.items.shape[1] else 0
            _put(view, owner, place, held if place < view.size else -held)
            view.scores[owner, place] = ranked.scores[k, place] if held else 0


@kernel
def _find(view: _View, ineligible_since: Rows, only_rare: bool, start: int, stop: int, found: Rows) -> tuple[int, int]:
    count = 0
    for owner in range(start, stop):
        for held in view.places[owner]:
            if (
                held > 0
                and ineligible_since[held - 1] > view.ranked_at[owner]
                and not (only_rare and view.is_common[held])
            ):
                found[count] = owner
                count += 1
                break
        if count == len(found):
            return count, owner + 1
    return count, stop


@kernel
def _take_eligible(view: _View, ineligible_since: Rows, owners: Rows, top: Top) -> None:
    for k, owner in enumerate(owners):
        count = 0
        for place in range(view.places.shape[1]):
            if count < view.size and _is_good(view, ineligible_since, owner, place):
                top.items[k, count] = abs(view.places[owner, place]) - 1
                top.scores[k, count] = view.scores[owner, place]
                count += 1


@kernel
def _mark_eligible(view: _View, ineligible_since: Rows, owners: Rows) -> None:
    for owner in owners:
        count = 0
        for place in range(view.places.shape[1]):
            is_listed = count < view.size and _is_good(view, ineligible_since, owner, place)
            held = abs(view.places[owner, place])
            _put(view, owner, place, held if is_listed else -held)
            count += is_listed


@step
def _is_good(view: _View, ineligible_since: Rows, owner: int, place: int) -> bool:
    held = abs(view.places[owner, place])
    return bool(held and ineligible_since[held - 1] <= view.ranked_at[owner])


@step
def _put(view: _View, owner: int, place: int, held: int) -> None:
    view.holders[max(0, view.places[owner, place])] -= 1
    view.holders[max(0, held)] += 1
    view.places[owner, place] = held
