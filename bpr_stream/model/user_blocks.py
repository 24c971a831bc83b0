"""Keeps a few entries for each user, in a block of a shared pool. The pool's layout never affects a result."""

from typing import Any, Generic, TypeVar

import numpy as np

from bpr_stream.compiled.scan import SCAN_OVERRUN
from bpr_stream.model.table import CHANGED, Choice, Since, Table
from bpr_stream.records import Arrays, Flags, Longs, Rows

_BLOCK = np.dtype([("start", np.int64), ("length", np.int32), ("room", np.int32)])

Entries = TypeVar("Entries", bound=Any)  # a named tuple of columns, one of which is `items`


def chosen(entries: Entries, places: Longs | Flags) -> Entries:
    found: Entries = entries._make(column[places] for column in entries)
    return found


class UserBlocks(Generic[Entries]):
    """Reads, writes and stores users' entries. A subclass has the kernel that adds to them."""

    def __init__(self, no_entries: Entries) -> None:
        """`no_entries` gives the columns' names and types."""
        self._blocks = Table(_BLOCK, derived=("start", "room"))  # by user; it reaches to the last who has had one
        self._pool = _new_pool(no_entries, 0)
        self._top = 0

    @property
    def users(self) -> Rows:
        """Those who have any entry."""
        return np.flatnonzero(self._blocks.data["length"]).astype(np.int32)

    def has_entries(self, users: Rows) -> Flags:
        found = (users >= 0) & (users < self._blocks.size)
        found[found] = self._blocks.data["length"][users[found]] > 0
        return found

    def read(self, users: Rows) -> tuple[Longs, Entries]:
        """These users' entries, and for each the position of its user. NO_ROW has none."""
        inside = np.flatnonzero((users >= 0) & (users < self._blocks.size))
        owners = inside.repeat(self._blocks.data["length"][users[inside]])
        return owners, chosen(self._pool, self._places(users[inside]))

    def forget_users(self, users: Rows) -> None:
        self._blocks.clear(users[users < self._blocks.size])

    def forget_items(self, is_gone: Flags) -> None:
        users = self.users
        owners, found = self.read(users)
        is_kept = ~is_gone[found.items]
        is_changed = np.bincount(owners[~is_kept], minlength=len(users)) > 0
        lengths = np.bincount(owners[is_kept], minlength=len(users))
        self._write(users[is_changed], lengths[is_changed], chosen(found, is_kept & is_changed[owners]))

    def dump(self, choice: Choice) -> Arrays:
        entry_bytes = sum(column.itemsize for column in self._pool)
        rows = self._blocks.take(choice, lambda users: entry_bytes * self._blocks.data["length"][users])
        arrays = self._blocks.dump_rows(rows)
        return {**arrays, **self.read(arrays["rows"])[1]._asdict()}

    def restore(self, arrays: Arrays) -> None:
        self._blocks.grow(int(arrays["size"]))
        self._write(arrays["rows"], arrays["length"], self._pool._make(arrays[name] for name in self._pool._fields))
        self._blocks.forget(arrays["rows"], Since.CHECKPOINT)

    def _make_room(self, users: Rows, most: int) -> None:
        """Give each user room for one more entry each time that they are named, up to `most`."""
        if len(users):
            users, more = np.unique(users, return_counts=True)
            self._blocks.grow(int(users[-1]) + 1)
            self._reserve(users, np.minimum(self._blocks.data["length"][users] + more, most))

    def _write(self, users: Rows, lengths: Longs, entries: Entries) -> None:
        self._blocks.grow(int(users.max(initial=-1)) + 1)
        self._reserve(users, lengths)
        self._blocks.data["length"][users] = lengths
        self._blocks.view.changed[users] = CHANGED
        self._put(users, entries)

    def _put(self, users: Rows, entries: Entries) -> None:
        places = self._places(users)
        for column, values in zip(self._pool, entries, strict=True):
            column[places] = values

    def _places(self, users: Rows) -> Longs:
        blocks = self._blocks.data[users]
        lengths = blocks["length"]
        places: Longs = (blocks["start"] + lengths - lengths.cumsum()).repeat(lengths) + np.arange(lengths.sum())
        return places

    def _reserve(self, users: Rows, lengths: Longs) -> None:
        """Move those who need more room to the pool's end. When it is full, everyone moves to a new one."""
        blocks = self._blocks.data
        is_short = lengths > blocks["room"][users]
        users = users[is_short]
        if not len(users):
            return
        blocks["room"][users] = 2 ** np.ceil(np.log2(lengths[is_short]))
        is_full = self._top + blocks["room"][users].sum() + SCAN_OVERRUN > len(self._pool.items)
        users = np.flatnonzero(blocks["room"]).astype(np.int32) if is_full else users
        entries = chosen(self._pool, self._places(users))
        rooms = blocks["room"][users]
        if is_full:
            self._pool = _new_pool(self._pool, 2 * int(rooms.sum()))
            self._top = 0
        blocks["start"][users] = self._top + rooms.cumsum() - rooms
        self._top += int(rooms.sum())
        self._put(users, entries)


def _new_pool(like: Entries, size: int) -> Entries:
    pool: Entries = like._make(np.zeros(size + SCAN_OVERRUN, column.dtype) for column in like)
    return pool
