"""When each user last had each item by each event type, for the types that some list's `had` names.

A user's entries lie in the order of their events' times, so an event that arrives late takes its true place. Events of
one second keep the order in which they came. While no list names a type, nothing is kept or stored.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.model.table import CHANGED, Choice, View, packed, unpacked
from bpr_stream.model.user_blocks import UserBlocks
from bpr_stream.model.variants import Variants
from bpr_stream.records import Arrays, Records, Rows

MOST_ITEMS = 500  # for each user and type: the latest

# `time` is in Unix seconds, or 0 if the event has none. `position` counts the batch's learned events up to this one.
TYPED_EVENT = np.dtype(
    [("user", np.int32), ("item", np.int32), ("type", np.uint16), ("time", np.uint32), ("position", np.int32)]
)


Entry = tuple[int, str, int]  # an item, a type and a time


class Typed(NamedTuple):
    """A batch's events of the recorded types, learned or not."""

    names: tuple[str, ...]  # an event's `type` is a position among these
    events: Records


class TypedEntries(NamedTuple):
    """The latest event of each type and item."""

    items: Rows
    types: NDArray[np.uint16]
    times: NDArray[np.uint32]


class TypedHistory(UserBlocks[TypedEntries]):
    """A type keeps its number for good, so no change of the settings gives its entries another meaning."""

    def __init__(self, variants: Variants) -> None:
        super().__init__(TypedEntries(np.zeros(0, np.int32), np.zeros(0, np.uint16), np.zeros(0, np.uint32)))
        self._variants = variants
        self.names: list[str] = []  # of the types that have ever occurred, by number

    def add(self, typed: Typed, clock: int) -> None:
        """`clock` is the model's before the batch."""
        events = typed.events.copy()
        occurring, firsts = np.unique(events["type"], return_index=True)
        numbers = np.zeros(len(typed.names), np.uint16)
        for position in occurring[np.argsort(firsts)].tolist():
            if typed.names[position] not in self.names:
                self.names.append(typed.names[position])
            numbers[position] = self.names.index(typed.names[position])
        events["type"] = numbers[events["type"]]
        self._add(events, clock)

    def of(self, user: int) -> list[Entry]:
        """The user's entries, oldest first. NO_ROW has none."""
        if not 0 <= user < self._blocks.size:
            return []
        start, length, _ = self._blocks.data[user].item()
        block = slice(start, start + length)
        items = self._variants.products(self._pool.items[block])  # the catalogue may name a product after the event
        names = [self.names[number] for number in self._pool.types[block].tolist()]
        return list(zip(items.tolist(), names, self._pool.times[block].tolist(), strict=True))

    def join(self, account: int, alias: int) -> None:
        _, found = self.read(np.array([alias], np.int32))
        events = np.zeros(len(found.items), TYPED_EVENT)
        events["user"] = account
        events["item"] = found.items
        events["type"] = found.types
        events["time"] = found.times
        self._add(events, 0)

    def dump(self, choice: Choice) -> Arrays:
        return super().dump(choice) | {"names": packed(self.names)} if self.names else {}

    def restore(self, arrays: Arrays) -> None:
        if arrays:
            self.names = unpacked(arrays["names"], list[str])
            super().restore(arrays)

    def _add(self, events: Records, clock: int) -> None:
        if len(events):
            self._make_room(events["user"], MOST_ITEMS * len(self.names))
            _add_events(self._blocks.view, self._pool, events, clock)


@kernel
def _add_events(blocks: View, pool: TypedEntries, events: Records, clock: int) -> None:
    """An event with no time comes after the user's others. The clock stands in, so that merged users' interleave."""
    for event in events:
        block = blocks.data[event.user]
        time: Any = np.int64(event.time)
        if time == 0:
            latest: Any = np.int64(pool.times[block.start + block.length - 1]) if block.length else 0
            time = min(max(latest, clock + event.position, 1), 2**32 - 1)
        _add_entry(blocks, pool, event.user, event.item, event.type, time)


@step
def _add_entry(blocks: View, pool: TypedEntries, u: int, i: int, number: int, time: np.int64) -> None:
    """It takes the place of the item's earlier entry of that type or, at the limit, of the type's oldest."""
    block = blocks.data[u]
    stop = block.start + block.length
    count = 0
    oldest = -1
    replaced = -1
    for place in range(stop - 1, block.start - 1, -1):
        if pool.types[place] == number:
            count += 1
            oldest = place
            if pool.items[place] == i:
                replaced = place
                break
    if replaced < 0 and count >= MOST_ITEMS:
        replaced = oldest
    if replaced < 0:
        block.length += 1
    elif pool.times[replaced] > time:
        return
    else:
        for place in range(replaced + 1, stop):
            _move(pool, place, place - 1)
    place = block.start + block.length - 1
    while place > block.start and pool.times[place - 1] > time:
        _move(pool, place - 1, place)
        place -= 1
    pool.items[place] = i
    pool.types[place] = number
    pool.times[place] = time
    blocks.changed[u] = CHANGED


@step
def _move(pool: TypedEntries, source: int, target: int) -> None:
    pool.items[target] = pool.items[source]
    pool.types[target] = pool.types[source]
    pool.times[target] = pool.times[source]
