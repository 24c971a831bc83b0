"""How often each user has been shown each item since they last chose it, by one rule of fatigue.

A count stops at the rule's `after`, and its time is then the start of the rest. The first impression after the rest
starts a new count.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.scan import find
from bpr_stream.model.table import CHANGED, View
from bpr_stream.model.user_blocks import UserBlocks, chosen
from bpr_stream.records import Fatigue, Flags, Records, Rows

MOST_COUNTS = 256  # for each user
_MOST_RESTING = 192  # of a full block, so that there is always room to count other items

IMPRESSION = np.dtype([("user", np.int32), ("item", np.int32), ("time", np.uint32), ("position", np.int32)])


class Counts(NamedTuple):
    """Some counts of impressions, one for each item."""

    items: Rows
    counts: NDArray[np.uint16]
    times: NDArray[np.uint32]  # of the last impression that was counted, in Unix seconds


class Tally(UserBlocks[Counts]):
    """Counts each user's impressions for one rule of fatigue."""

    def __init__(self) -> None:
        super().__init__(Counts(np.zeros(0, np.int32), np.zeros(0, np.uint16), np.zeros(0, np.uint32)))

    def add(self, rule: Fatigue, events: Records, shown: Records) -> tuple[Rows, Flags]:
        """Returns the count that each impression made, or 0 during a rest, and which events were of a shown item."""
        self._make_room(shown["user"], MOST_COUNTS)
        counts = np.zeros(len(shown), np.int32)
        is_taken = np.zeros(len(events), np.bool_)
        _add(self._blocks.view, self._pool, rule, events, shown, counts, is_taken)
        return counts, is_taken

    def join(self, rule: Fatigue, account: int, alias: int) -> None:
        """The alias's counts are added to the account's. Where either has had a rest, the later count holds."""
        _, both = self.read(np.array([account, alias], np.int32))
        joined: dict[int, tuple[int, int, int]] = {}
        for item, count, time in zip(
            *(each.tolist() for each in chosen(both, both.times.argsort(kind="stable"))), strict=True
        ):
            _, earlier, since = joined.pop(item, (item, 0, 0))
            if earlier < rule.after:
                joined[item] = item, min(earlier + count, rule.after), time
            else:
                joined[item] = (item, earlier, since) if time < since + rule.rest_seconds else (item, count, time)
        kept = [*joined.values()][-MOST_COUNTS:]
        if kept:
            self._write(np.array([account], np.int32), np.array([len(kept)]), Counts(*np.array(kept).T))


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
