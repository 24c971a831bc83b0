"""Each user's latest items, oldest first, in blocks of one shared pool.

A block doubles when it fills, so memory follows use. Beside each block lies a Bloom filter, which only spares
`has_had` its scan: neither it nor the layout of the pool ever affects a result.

A dislike outlasts the `capacity` latest entries. When it leaves them, it moves to the front of the user's block, which
holds up to MAX_OLD_DISLIKES different items. These *old dislikes* keep their items out of lists, and do nothing else.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpr_stream.compiled.jit import kernel, large_step, step
from bpr_stream.compiled.lanes import prefetch
from bpr_stream.compiled.scan import SCAN_OVERRUN, find, matches, tally
from bpr_stream.model.table import CHANGED, Choice, Table, room_for
from bpr_stream.records import NO_ROW, REPEAT_BY_TYPE, REPEAT_NONE, Arrays, Longs, Records, Rows

# An entry is (item << FLAG_BITS) | flags.
FLAG_BITS = 2
DISLIKED = 1
REPEATABLE = 2
FORGOTTEN = -1  # in place of an entry whose item was evicted: a dislike of no item

MAX_OLD_DISLIKES = 1000

USER = np.dtype(
    [
        ("total", np.int64),  # entries ever added; an entry's position is the total before it
        ("last_seen", np.int64),  # the clock after the user's latest event
        ("start", np.int64),
        ("load", np.float32),  # see `influence`
        ("length", np.int32),
        ("room", np.int32),
        ("old_dislikes", np.int32),  # how many entries at the block's start; they count towards `length`
    ],
    align=True,
)

_SMALLEST_ROOM = 2
_SHORT_ENTRIES = 64
_TOP = 0  # free[_TOP] is the pool's unused end; free[k] heads the chain of free blocks of 2^k entries
_FEW_USERS = 16
_NO_BLOCK = -1


class HistoryView(NamedTuple):
    """The histories, as kernels see them."""

    users: Records
    changed: NDArray[np.uint8]
    entries: Rows
    bloom: NDArray[np.uint16]
    free: Longs
    capacity: int


class History:
    """Holds each user's latest events, and their older dislikes, in one pool."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.users = Table(USER, derived=("start", "length", "room", "old_dislikes"))
        self._entries = np.zeros(1024, np.int32)
        self._bloom = np.zeros(1024, np.uint16)
        self._free = np.full(32, _NO_BLOCK, np.int64)
        self._free[_TOP] = 0

    @property
    def view(self) -> HistoryView:
        return HistoryView(*self.users.view, self._entries, self._bloom, self._free, self.capacity)

    def reserve(self, users: Rows) -> None:
        """Make sure that one entry can be added for each of `users`: kernels cannot allocate."""
        distinct = users if len(users) <= _FEW_USERS else np.unique(users)  # a few repeats waste less than sorting
        self._reserve(4 * (int(self.users.data["length"][distinct].sum()) + len(users)))

    def read(self, users: Rows) -> tuple[Rows, Rows]:
        """How many entries each user has, and all those entries in one array. A user's old dislikes come first."""
        records = self.users.data
        lengths = np.minimum(records["length"][users], self.capacity) + records["old_dislikes"][users]
        entries = np.empty(lengths.sum(), np.int32)
        _copy_out(self.view, users, entries)
        return lengths, entries

    def write(self, users: Rows, lengths: Rows, entries: Rows) -> None:
        """The inverse of `read`. Of more entries than the capacity, a user keeps the latest, and old dislikes."""
        self._reserve(2 * (len(entries) + len(users)))
        _copy_in(self.view, *(array.astype(np.int32) for array in (users, lengths, entries)))

    def join(self, user: int, pair: Rows) -> tuple[int, int]:
        """Give the user both histories, one after the other. Returns how far the positions of each have moved."""
        lengths, entries = self.read(pair)
        totals = self.users.data["total"][pair]
        for name in "total", "load":
            self.users.data[name][user] = self.users.data[name][pair].sum()
        self.write(np.array([user]), lengths.sum(keepdims=True), entries)
        # Positions count back from the total, so the first history moves up by what the second had dropped.
        return int(totals[1] - min(lengths[1], self.capacity)), int(totals[0])

    def dump(self, choice: Choice) -> Arrays:
        arrays = self.users.dump_rows(self.users.take(choice, lambda users: 4 + 4 * self.users.data["length"][users]))
        lengths, entries = self.read(arrays["rows"])
        return arrays | {"lengths": lengths, "entries": entries}

    def restore(self, arrays: Arrays) -> None:
        self.users.restore(arrays)
        self.write(arrays["rows"], arrays["lengths"], arrays["entries"])

    def _reserve(self, count: int) -> None:
        top = self._free[_TOP]
        count = count + SCAN_OVERRUN
        if top + count > len(self._entries):
            room = room_for(top + count, self._entries.itemsize)
            entries = np.zeros(room, np.int32)
            bloom = np.zeros(room, np.uint16)
            entries[:top] = self._entries[:top]
            bloom[:top] = self._bloom[:top]
            self._entries = entries
            self._bloom = bloom


@step
def span(history: HistoryView, u: int) -> tuple[int, int]:
    """Where the user's latest entries start and stop in the pool."""
    user = history.users[u]
    stop = user.start + user.length
    return stop - min(user.length, history.capacity), stop


@step
def old_dislikes_span(history: HistoryView, u: int) -> tuple[int, int]:
    """Where the user's old dislikes start and stop in the pool, oldest first."""
    user = history.users[u]
    return user.start, user.start + user.old_dislikes


@step
def has_old_dislike(history: HistoryView, u: int, item: int) -> bool:
    start, stop = old_dislikes_span(history, u)
    return find(history.entries, start, stop, item << FLAG_BITS, -1 << FLAG_BITS) >= 0


@step
def drop_old_dislike(history: HistoryView, u: int, place: int) -> None:
    """Remove the old dislike at that place in the pool. The later ones move up."""
    _, stop = old_dislikes_span(history, u)
    for later in range(place + 1, stop):
        history.entries[later - 1] = history.entries[later]
    history.users[u].old_dislikes -= 1


@step
def liked_item(entry: int) -> int:
    return NO_ROW if entry & DISLIKED else entry >> FLAG_BITS


@step
def excludes(entry: int, repeats: int) -> bool:
    """Whether this entry of a user's history keeps its item out of their list."""
    if repeats == REPEAT_BY_TYPE:
        return not entry & REPEATABLE
    return repeats == REPEAT_NONE or entry & DISLIKED != 0


@step
def recent_items(history: HistoryView, u: int, position: int, out: Rows) -> int:
    """Fill `out` with the user's items from before `position`, newest first, and return how many there are."""
    start, stop = span(history, u)
    stop -= history.users[u].total - position
    count = 0
    for place in range(stop - 1, max(start, stop - len(out)) - 1, -1):
        out[count] = liked_item(history.entries[place])
        count += out[count] != NO_ROW
    return count


@step
def may_have_had(history: HistoryView, u: int, item: int) -> bool:
    """By the Bloom filter alone."""
    user = history.users[u]
    word, bits = _bloom_bits(item, user.room)
    return bool(user.room and history.bloom[np.uint64(user.start + word)] & bits == bits)


@step
def has_had(history: HistoryView, u: int, item: int) -> bool:
    if not may_have_had(history, u, item):
        return False
    start, stop = span(history, u)
    return find(history.entries, start, stop, item << FLAG_BITS, -1 << FLAG_BITS) >= 0


@step
def drop_had(history: HistoryView, u: int, other: int, items: Rows) -> int:
    """Move to the front the items that the user has not had and that are not `other`, and return how many they are.

    There must be SCAN_OVERRUN items. A short history is compared with them all at once, with no branch to guess.
    """
    start, stop = span(history, u)
    dropped = matches(items, 0, other, -1)
    count = 0
    if stop - start <= _SHORT_ENTRIES:
        for entry in history.entries[start:stop]:
            dropped |= matches(items, 0, entry >> FLAG_BITS, -1)
    else:
        for n in range(len(items)):
            dropped |= has_had(history, u, items[n]) << n
    for n in range(len(items)):
        items[np.uint32(count)] = items[n]
        count += ~dropped >> n & 1
    return count


@step
def times_had(history: HistoryView, u: int, item: int) -> int:
    start, stop = span(history, u)
    return tally(history.entries, start, stop, item << FLAG_BITS, -1 << FLAG_BITS) if has_had(history, u, item) else 0


@step
def prefetch_latest(history: HistoryView, u: int) -> None:
    user = history.users[u]
    prefetch(history.entries, user.start + user.length - 1)
    prefetch(history.bloom, user.start)


@step
def append(history: HistoryView, u: int, entry: int) -> None:
    user = history.users[u]
    if user.length == user.room:
        _make_room(history, u)
    if user.length >= history.capacity:
        leaving = history.entries[user.start + user.length - history.capacity]
        if _is_dislike(leaving):
            _add_old_dislike(history, u, leaving)
    history.entries[user.start + user.length] = entry
    _add_to_bloom(history, u, entry)
    user.length += 1
    user.total += 1
    history.changed[u] = CHANGED


@step
def clear(history: HistoryView, u: int) -> None:
    user = history.users[u]
    _give_back(history, user.start, user.room)
    user.total = 0
    user.last_seen = 0
    user.start = 0
    user.load = 0
    user.length = 0
    user.room = 0
    user.old_dislikes = 0
    history.changed[u] = CHANGED


@step
def _is_dislike(entry: int) -> bool:
    return entry & DISLIKED != 0 and entry != FORGOTTEN


@large_step
def _add_old_dislike(history: HistoryView, u: int, entry: int) -> None:
    """It replaces an earlier one of its item or, at the limit, the oldest. The place after the last must be free."""
    user = history.users[u]
    start, stop = old_dislikes_span(history, u)
    earlier = find(history.entries, start, stop, entry, -1)
    if earlier >= 0 or user.old_dislikes == MAX_OLD_DISLIKES:
        drop_old_dislike(history, u, max(earlier, start))
    history.entries[start + user.old_dislikes] = entry
    user.old_dislikes += 1


@step
def _bloom_bits(item: int, room: int) -> tuple[int, int]:
    mixed = item * 0x9E3779B1
    return (mixed >> 11) & (room - 1), (1 << ((mixed >> 28) & 15)) | (1 << ((mixed >> 32) & 15))


@step
def _add_to_bloom(history: HistoryView, u: int, entry: int) -> None:
    word, bits = _bloom_bits(entry >> FLAG_BITS, history.users[u].room)
    history.bloom[history.users[u].start + word] |= bits


@step
def _make_room(history: HistoryView, u: int) -> None:
    """Move a full block to one twice its size or, past the capacity, drop its oldest entries."""
    user = history.users[u]
    start, stop = span(history, u)
    old_start = user.start
    old_room = user.room
    if old_room < user.old_dislikes + history.capacity + 1 + history.capacity // 64:  # the slack makes dropping rare
        _take_block(history, u, old_room + 1)
        for k in range(user.old_dislikes):
            history.entries[user.start + k] = history.entries[old_start + k]
    _fill(history, u, history.entries, start, stop)
    if user.room != old_room:
        _give_back(history, old_start, old_room)


@step
def _fill(history: HistoryView, u: int, source: Rows, start: int, stop: int) -> None:
    """Put source[start:stop] after the user's old dislikes, and make the Bloom filter anew."""
    user = history.users[u]
    for word in range(user.room):
        history.bloom[user.start + word] = 0
    for k in range(stop - start):
        history.entries[user.start + user.old_dislikes + k] = source[start + k]
    user.length = user.old_dislikes + stop - start
    for k in range(user.length):
        _add_to_bloom(history, u, history.entries[user.start + k])


@step
def _size_class(count: int) -> int:
    size_class = 1
    while 1 << size_class < count:
        size_class += 1
    return size_class


@step
def _take_block(history: HistoryView, u: int, count: int) -> None:
    user = history.users[u]
    size_class = _size_class(count)
    user.room = 1 << size_class
    user.start = history.free[size_class]
    if user.start == _NO_BLOCK:
        user.start = history.free[_TOP]
        history.free[_TOP] += user.room
    else:
        history.free[size_class] = history.entries[user.start] * _SMALLEST_ROOM + history.entries[user.start + 1]


@step
def _give_back(history: HistoryView, start: int, room: int) -> None:
    """A free block's first two entries hold the start of the next free one."""
    if room:
        size_class = _size_class(room)
        history.entries[start], history.entries[start + 1] = divmod(history.free[size_class], _SMALLEST_ROOM)
        history.free[size_class] = start


@kernel
def _copy_out(history: HistoryView, users: Rows, out: Rows) -> None:
    count = 0
    for u in users:
        for start, stop in (old_dislikes_span(history, u), span(history, u)):
            for place in range(start, stop):
                out[count] = history.entries[place]
                count += 1


@kernel
def _copy_in(history: HistoryView, users: Rows, lengths: Rows, entries: Rows) -> None:
    stop = 0
    for k, u in enumerate(users):
        stop += lengths[k]
        kept = min(lengths[k], history.capacity)
        older = entries[stop - lengths[k] : stop - kept]
        dislikes = 0
        for entry in older:
            dislikes += _is_dislike(entry)
        _give_back(history, history.users[u].start, history.users[u].room)
        _take_block(history, u, kept + min(dislikes, MAX_OLD_DISLIKES))
        history.users[u].old_dislikes = 0
        for entry in older:
            if _is_dislike(entry):
                _add_old_dislike(history, u, entry)
        _fill(history, u, entries, stop - kept, stop)
