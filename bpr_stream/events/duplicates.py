"""Recognises a message that is sent again, by a digest of its user, type, id and items."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.model.table import CHANGED, Choice, Part, SmallTable, Table, View, dump_parts, restore_parts
from bpr_stream.records import Arrays, Flags, Hashes, Longs, RawEvents

WINDOW_MESSAGES = 500_000

_ODD = np.uint64(0x9E3779B97F4A7C15)
_END = "\ud800"  # it follows each text. No text holds it, as a lone surrogate is rejected.
_END_CODE = ord(_END)
_HALF = np.uint64(32)


class RecentMessages:
    """The digests of the latest messages that had an id. It holds no id, and no digest of a user alone.

    Sales and refunds have a window of their own, as an order's page may be reloaded after very many clicks.
    """

    def __init__(self, size: int = WINDOW_MESSAGES) -> None:
        self._orders = _Window(size)
        self._others = _Window(size)
        self._parts: dict[str, Part] = {"orders": self._orders, "others": self._others}

    def admit(self, raw: RawEvents, owners: Longs, is_order: Flags) -> Flags:
        """Remember these events' messages, and say which events are from one that was not in its window.

        `owners` numbers each event's message, in order. An event with no id is always new.
        """
        is_new = np.ones(len(raw), bool)
        if not any(raw.ids):
            return is_new
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        digests = _digests(raw, firsts)
        is_message_new = np.ones(len(firsts), bool)
        is_of_orders = np.logical_or.reduceat(is_order, firsts)
        for window, is_chosen in (self._orders, is_of_orders), (self._others, ~is_of_orders):
            chosen = np.flatnonzero(is_chosen & (digests != 0))
            is_message_new[chosen] = window.admit(digests[chosen])
        return is_message_new.repeat(np.diff(firsts, append=len(raw)))

    def dump(self, choice: Choice) -> Arrays:
        return dump_parts(self._parts, choice)

    def restore(self, arrays: Arrays) -> None:
        restore_parts(self._parts, arrays)


class _Window:
    """A ring of the latest distinct digests. Digest number n, counted from 1, is in row (n - 1) % size.

    The index is not stored. Each bucket has the number of its newest digest, and each row that of the one before it
    in the bucket. A search ends at a number that has left the ring, so nothing is ever deleted.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._ring = Table(np.uint64)
        self._count = SmallTable(np.int64, 1)
        self._parts: dict[str, Part] = {"ring": self._ring, "count": self._count}
        self._index: tuple[Longs, Longs] | None = None

    def admit(self, digests: Hashes) -> Flags:
        is_new = np.empty(len(digests), bool)
        if len(digests):
            count = int(self._count.data[0])
            self._ring.grow(min(self._size, count + len(digests)))
            self._index = self._index or self._new_index(count)
            count = _admit(digests, self._ring.view, count, *self._index, is_new)
            self._ring.size = min(self._size, count)  # a duplicate has taken no row
            self._count.data[0] = count
        return is_new

    def dump(self, choice: Choice) -> Arrays:
        return dump_parts(self._parts, choice)

    def restore(self, arrays: Arrays) -> None:
        restore_parts(self._parts, arrays)
        self._index = None

    def _new_index(self, count: int) -> tuple[Longs, Longs]:
        newest = np.zeros(1 << self._size.bit_length(), np.int64)
        earlier = np.zeros(self._size, np.int64)
        _fill_index(self._ring.data, count, newest, earlier)
        return newest, earlier


@cache
def compile_kernels() -> None:
    """So that the first message with an id does not wait for them."""
    raw = RawEvents(["user"], ["item"], [None], np.zeros(1, np.int64), ids=["id"])
    RecentMessages(1).admit(raw, np.zeros(1, np.int64), np.zeros(1, bool))


def _digests(raw: RawEvents, firsts: Longs) -> Hashes:
    """One for each message, whatever the order of its items. It is 0 where no event has an id."""
    of_events = np.zeros(len(raw), np.uint64)
    has_text = np.empty(len(raw), np.bool_)
    for cells in raw.users, raw.items, raw.types, raw.ids:
        _hash_texts(_characters(cells), of_events, has_text)
    digests: Hashes = np.add.reduceat(of_events, firsts) | np.uint64(1)
    digests[~np.logical_or.reduceat(has_text, firsts)] = 0
    return digests


def _characters(cells: Sequence[Any]) -> NDArray[np.uint32]:
    try:
        text = _END.join(cells)
    except TypeError:  # some are None
        text = _END.join([cell or "" for cell in cells])
    return np.array([text + _END]).view(np.uint32)


@kernel
def _hash_texts(characters: NDArray[np.uint32], hashes: Hashes, has_text: Flags) -> None:
    """Mix text k and then its length into `hashes[k]`, and set `has_text[k]`. Each text ends at an _END."""
    position = 0
    for k in range(len(hashes)):
        start = position
        value = hashes[k]
        while characters[position] != _END_CODE:
            value = _mixed(value ^ np.uint64(characters[position]))
            position += 1
        hashes[k] = _mixed(_mixed(value + np.uint64(position - start + 1)))
        has_text[k] = position > start
        position += 1


@step
def _mixed(value: np.uint64) -> np.uint64:
    value *= _ODD
    return value ^ (value >> _HALF)


@kernel
def _admit(digests: Hashes, ring: View, count: int, newest: Longs, earlier: Longs, is_new: Flags) -> int:
    """Set `is_new`, and add each new digest to the ring and its index. Returns the new count."""
    size = len(earlier)
    for k in range(len(digests)):
        oldest = max(1, count + 1 - size)
        number = newest[_bucket(digests[k], newest)]
        while number >= oldest and ring.data[(number - 1) % size] != digests[k]:
            number = earlier[(number - 1) % size]
        is_new[k] = number < oldest
        if is_new[k]:
            ring.data[count % size] = digests[k]
            ring.changed[count % size] = CHANGED
            count += 1
            _link(digests[k], count, newest, earlier)
    return count


@kernel
def _fill_index(ring: Hashes, count: int, newest: Longs, earlier: Longs) -> None:
    """Link every digest of the ring into an empty index, oldest first."""
    for number in range(max(1, count + 1 - len(earlier)), count + 1):
        _link(ring[(number - 1) % len(earlier)], number, newest, earlier)


@step
def _link(digest: np.uint64, number: int, newest: Longs, earlier: Longs) -> None:
    bucket = _bucket(digest, newest)
    earlier[(number - 1) % len(earlier)] = newest[bucket]
    newest[bucket] = number


@step
def _bucket(digest: np.uint64, newest: Longs) -> np.int64:
    return np.int64(digest >> _HALF) & (len(newest) - 1)
