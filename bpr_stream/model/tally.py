"""How often each user has been shown each item since they last chose it, by one rule of fatigue.

A count stops at the rule's `after`, and its time is then the start of the rest. The first impression after the rest
starts a new count. Each user's counts lie in a block of a shared pool, whose layout never affects a result.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.scan import SCAN_OVERRUN, find
from bpr_stream.model.table import CHANGED, Choice, Since, Table, View
from bpr_stream.records import Arrays, Fatigue, Flags, Longs, Records, Rows

MOST_COUNTS = 256  # for each user
_MOST_RESTING = 192  # of a full block, so that there is always room to count other items
_COUNT_BYTES = 10

IMPRESSION = np.dtype([("user", np.int32), ("item", np.int32), ("time", np.uint32), ("position", np.int32)])
_BLOCK = np.dtype([("start", np.int64), ("length", np.int32), ("room", np.int32)])


class Counts(NamedTuple):
    """Some counts of impressions, one for each item."""

    items: Rows
    counts: NDArray[np.uint16]
    times: NDArray[np.uint32]  # of the last impression that was counted, in Unix seconds

    def at(self, places: Longs | Flags) -> "Counts":
        return Counts(self.items[places], self.counts[places], self.times[places])


def _new_pool(size: int) -> Counts:
    size += SCAN_OVERRUN
    return Counts(np.zeros(size, np.int32), np.zeros(size, np.uint16), np.zeros(size, np.uint32))


class Tally:
    """Counts each user's impressions for one rule of fatigue."""

    def __init__(self) -> None:
        self._blocks = Table(_BLOCK, derived=("start", "room"))  # by user; it reaches to the last who has had one
        self._pool = _new_pool(0)
        self._top = 0

    @property
    def users(self) -> Rows:
        """Those who have any count."""
        return np.flatnonzero(self._blocks.data["length"]).astype(np.int32)

    def add(self, rule: Fatigue, events: Records, shown: Records) -> tuple[Rows, Flags]:
        """Returns the count that each impression made, or 0 during a rest, and which events were of a shown item."""
        if len(shown):
            users, more = np.unique(shown["user"], return_counts=True)
            self._blocks.grow(int(users[-1]) + 1)
            self._reserve(users, np.minimum(self._blocks.data["length"][users] + more, MOST_COUNTS))
        counts = np.zeros(len(shown), np.int32)
        is_taken = np.zeros(len(events), np.bool_)
        _add(self._blocks.view, self._pool, rule, events, shown, counts, is_taken)
        return counts, is_taken

    def read(self, users: Rows) -> tuple[Longs, Counts]:
        """These users' counts, and for each the position of its user. NO_ROW has none."""
        inside = np.flatnonzero((users >= 0) & (users < self._blocks.size))
        return inside.repeat(self._blocks.data["length"][users[inside]]), self._pool.at(self._places(users[inside]))

    def join(self, rule: Fatigue, account: int, alias: int) -> None:
        """The alias's counts are added to the account's. Where either has had a rest, the later count holds."""
        _, both = self.read(np.array([account, alias], np.int32))
        joined: dict[int, tuple[int, int, int]] = {}
        for item, count, time in zip(
            *(each.tolist() for each in both.at(both.times.argsort(kind="stable"))), strict=True
        ):
            _, earlier, since = joined.pop(item, (item, 0, 0))
            if earlier < rule.after:
                joined[item] = item, min(earlier + count, rule.after), time
            else:
                joined[item] = (item, earlier, since) if time < since + rule.rest_seconds else (item, count, time)
        kept = [*joined.values()][-MOST_COUNTS:]
        if kept:
            self._write(np.array([account], np.int32), np.array([len(kept)]), Counts(*np.array(kept).T))

    def forget_users(self, users: Rows) -> None:
        self._blocks.clear(users[users < self._blocks.size])

    def forget_items(self, is_gone: Flags) -> None:
        users = self.users
        owners, found = self.read(users)
        is_kept = ~is_gone[found.items]
        is_changed = np.bincount(owners[~is_kept], minlength=len(users)) > 0
        lengths = np.bincount(owners[is_kept], minlength=len(users))
        self._write(users[is_changed], lengths[is_changed], found.at(is_kept & is_changed[owners]))

    def dump(self, choice: Choice) -> Arrays:
        rows = self._blocks.take(choice, lambda users: _COUNT_BYTES * self._blocks.data["length"][users])
        arrays = self._blocks.dump_rows(rows)
        return arrays | self.read(arrays["rows"])[1]._asdict()

    def restore(self, arrays: Arrays) -> None:
        self._blocks.grow(int(arrays["size"]))
        self._write(arrays["rows"], arrays["length"], Counts(*(arrays[name] for name in Counts._fields)))
        self._blocks.forget(arrays["rows"], Since.CHECKPOINT)

    def _write(self, users: Rows, lengths: Longs, counts: Counts) -> None:
        self._blocks.grow(int(users.max(initial=-1)) + 1)
        self._reserve(users, lengths)
        self._blocks.data["length"][users] = lengths
        self._blocks.view.changed[users] = CHANGED
        self._put(users, counts)

    def _put(self, users: Rows, counts: Counts) -> None:
        pool = self._pool
        places = self._places(users)
        pool.items[places], pool.counts[places], pool.times[places] = counts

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
        counts = self._pool.at(self._places(users))
        rooms = blocks["room"][users]
        if is_full:
            self._pool = _new_pool(2 * int(rooms.sum()))
            self._top = 0
        blocks["start"][users] = self._top + rooms.cumsum() - rooms
        self._top += int(rooms.sum())
        self._put(users, counts)


@kernel
def _add(
    blocks: View, pool: Counts, rule: Fatigue, events: Records, shown: Records, counts: Rows, is_taken: Flags
) -> None:
    """Take the impressions and the events in the order in which they came."""
    k = 0
    for position in range(len(events) + 1):
        while k < len(shown) and shown[k].position <= position:
            counts[k] = _count(blocks, pool, rule, shown[k].user, shown[k].item, np.int64(shown[k].time))
            k += 1
        if position < len(events) and events[position].user < len(blocks.data):
            is_taken[position] = _remove(blocks, pool, events[position].user, events[position].item)


@step
def _count(blocks: View, pool: Counts, rule: Fatigue, u: int, i: int, time: np.int64) -> int:
    block = blocks.data[u]
    count = 0
    place = find(pool.items, block.start, block.start + block.length, i, -1)
    if place >= 0:
        if _is_resting(pool, place, rule, time):
            return 0
        count = pool.counts[place] * (pool.counts[place] < rule.after)
        time = max(time, pool.times[place])
    elif block.length < MOST_COUNTS:
        place = block.start + block.length
        block.length += 1
    else:
        place = _least_needed(pool, block.start, rule, time)
    pool.items[place] = i
    pool.counts[place] = count + 1
    pool.times[place] = time
    blocks.changed[u] = CHANGED
    return count + 1


@step
def _remove(blocks: View, pool: Counts, u: int, i: int) -> bool:
    block = blocks.data[u]
    place = find(pool.items, block.start, block.start + block.length, i, -1) if block.length else -1
    if place >= 0:
        block.length -= 1
        last = block.start + block.length
        blocks.changed[u] = CHANGED
        pool.items[place] = pool.items[last]
        pool.counts[place] = pool.counts[last]
        pool.times[place] = pool.times[last]
    return place >= 0


@step
def _is_resting(pool: Counts, place: int | np.uint64, rule: Fatigue, time: np.int64) -> bool:
    return bool((pool.counts[place] >= rule.after) & (time < pool.times[place] + rule.rest_seconds))


@step
def _least_needed(pool: Counts, start: int, rule: Fatigue, time: np.int64) -> int:
    """Of a full block, the oldest count that is no rest or, if rests fill most of it, the oldest rest."""
    awake = np.int64(2**62)
    asleep = awake
    never = awake
    resting = 0
    for k in range(MOST_COUNTS):
        place = np.uint64(start + k)
        is_resting = _is_resting(pool, place, rule, time)
        key = np.int64(pool.times[place]) * MOST_COUNTS + k
        resting += is_resting
        awake = min(awake, never if is_resting else key)
        asleep = min(asleep, key if is_resting else never)
    return start + int(asleep if resting > _MOST_RESTING else awake) % MOST_COUNTS
