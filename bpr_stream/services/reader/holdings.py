"""Which items each published list holds, so that a sold-out or hidden item costs only the lists that have it."""

import numpy as np

from bpr_stream.compiled.jit import kernel
from bpr_stream.records import Rows
from bpr_stream.state.table import Table

UNKNOWN, FOUND = 0, 1  # in place of the version at which a list was written: not yet read from Redis, and read from it


class Holdings:
    """By the row of each list's owner. It takes four bytes for each place of each list."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._places = Table(np.int32)  # item + 1, or 0
        self._written_at, self._holders = Table(np.uint32), Table(np.int32)

    def grow(self, owners: int, items: int) -> None:
        self._places.grow(owners * self._size)
        self._written_at.grow(owners)
        self._holders.grow(items + 1)

    @property
    def written_at(self) -> Rows:
        return self._written_at.data

    def record(self, owners: Rows, items: Rows, version: int) -> None:
        """`items` has a row for each owner, filled up with NO_ROW, which may be shorter than the lists' size."""
        _record(self._places.data.reshape(-1, self._size), self._holders.data, owners, items)
        self.written_at[owners] = version

    def find_spoiled(self, spoiled_at: Rows, most_holders: int, start: int, stop: int, limit: int) -> tuple[Rows, int]:
        """Owners in this range whose list has an item that was spoiled after it was written, and where to go on.

        Only items that are in at most `most_holders` lists count.
        """
        found, places = np.empty(limit, np.int32), self._places.data.reshape(-1, self._size)
        count, stop = _find(places, self.written_at, self._holders.data, spoiled_at, most_holders, start, stop, found)
        return found[:count], stop


@kernel
def _record(places: Rows, holders: Rows, owners: Rows, items: Rows) -> None:
    for k, owner in enumerate(owners):
        for place in range(places.shape[1]):
            holders[places[owner, place]] -= 1
            places[owner, place] = items[k, place] + 1 if place < items.shape[1] else 0
            holders[places[owner, place]] += 1


@kernel
def _find(
    places: Rows,
    written_at: Rows,
    holders: Rows,
    spoiled_at: Rows,
    most_holders: int,
    start: int,
    stop: int,
    found: Rows,
) -> tuple[int, int]:
    count = 0
    for owner in range(start, stop):
        for held in places[owner]:
            if held and spoiled_at[np.uint32(held - 1)] > written_at[owner] and holders[held] <= most_holders:
                found[count] = owner
                count += 1
                break
        if count == len(found):
            return count, owner + 1
    return count, stop
