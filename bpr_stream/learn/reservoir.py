"""The events that are kept for replay: a uniform sample of all of them, or a ring of the latest."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.rng import Generator, below
from bpr_stream.model.table import CHANGED, Choice, Table
from bpr_stream.records import Arrays, Flags, Records, Rows

ENTRY = np.dtype(
    [
        ("user", np.int32),
        ("item", np.int32),
        ("weight", np.float32),
        # The event's position in its user's history, modulo 2^32. That names its context in four bytes.
        ("position", np.uint32),
    ],
    align=True,
)
_COUNTS = np.dtype([("offered", np.int64), ("filled", np.int64), ("next", np.int64)], align=True)


class ReservoirView(NamedTuple):
    """The reservoir, as kernels see it."""

    entries: Records
    changed: NDArray[np.uint8]
    counts: Records
    capacity: int


class Reservoir:
    """Holds a bounded number of past events for replay."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity  # a change takes effect at the next `view` or `drop`
        self._layout = capacity  # `_layout` is the capacity that the entries were laid out for
        self.entries = Table(ENTRY)
        self._counts = np.zeros(1, _COUNTS)
        self.version = 0  # rises whenever entries move to other slots

    def __len__(self) -> int:
        return int(self._counts["filled"][0])

    def view(self, arrivals: int = 0) -> ReservoirView:
        """The kernels' view, with room for that many more events."""
        if self._layout != self.capacity:
            self._lay_out(np.ones(len(self), bool))
        self.entries.grow(min(len(self) + arrivals, self.capacity))
        return ReservoirView(*self.entries.view, self._counts, self.capacity)

    def latest(self, count: int) -> Records:
        """A copy of a ring's latest entries, oldest first."""
        stop = int(self._counts["next"][0])
        return self.entries.data[: len(self)].take(np.arange(stop - min(count, len(self)), stop), mode="wrap")

    def dump(self, choice: Choice) -> Arrays:
        counts = np.array([*self._counts[0].item(), self._layout])
        self.entries.size = len(self)  # without the room for arrivals, which depends on the batches
        return self.entries.dump(choice) | {"counts": counts}

    def restore(self, arrays: Arrays) -> None:
        self.entries.restore(arrays)
        *counts, self._layout = arrays["counts"].tolist()
        self._counts[0] = tuple(counts)
        self.version += 1

    def drop(self, users: Flags, items: Flags) -> None:
        """Remove the entries of the flagged users and items."""
        entries = self.entries.data[: len(self)]
        is_gone = users[entries["user"]] | items[entries["item"]]
        if is_gone.any():
            self._lay_out(~is_gone)

    def hand_over(self, owners: Rows) -> None:
        """Give each user's entries to `owners[user]`."""
        users = self.entries.data["user"][: len(self)]
        slots = np.flatnonzero(owners[users] != users)
        users[slots] = owners[users[slots]]
        self.entries.put(slots, self.entries.data[slots])

    def _lay_out(self, is_kept: Flags) -> None:
        """Put these entries at the start, oldest first. Of more than the capacity, a ring keeps the latest."""
        slots = np.flatnonzero(is_kept)
        oldest = self._counts["next"][0]
        kept = self.entries.data.take(np.roll(slots, -np.searchsorted(slots, oldest))[-self.capacity :])
        self.entries.put(slice(len(kept)), kept)
        self._counts["filled"] = len(kept)
        self._counts["next"] = len(kept) % self.capacity
        self._layout = self.capacity
        self.version += 1


@step
def offer_uniform(reservoir: ReservoirView, generator: Generator, event: Any) -> None:
    """Vitter's algorithm R: each event so far is in the reservoir with the same chance."""
    counts = reservoir.counts[0]
    counts.offered += 1
    slot = counts.filled if counts.filled < reservoir.capacity else below(generator, counts.offered)
    if slot < reservoir.capacity:
        _write(reservoir, slot, event, 0)


@step
def push_latest(reservoir: ReservoirView, event: Any, position: int) -> None:
    counts = reservoir.counts[0]
    counts.offered += 1
    _write(reservoir, counts.next, event, position)
    counts.next = counts.next + 1 if counts.next + 1 < reservoir.capacity else 0


@step
def slot_of_age(reservoir: ReservoirView, age: int) -> int:
    """Where a ring holds the event that came `age` events before its latest."""
    slot: int = reservoir.counts[0].next - 1 - age
    return slot + reservoir.capacity if slot < 0 else slot


@step
def age_of_slot(reservoir: ReservoirView, slot: int) -> int:
    return slot_of_age(reservoir, slot)  # the mapping is its own inverse


@step
def _write(reservoir: ReservoirView, slot: int, event: Any, position: int) -> None:
    entry = reservoir.entries[slot]
    entry.user = event.user
    entry.item = event.item
    entry.weight = event.weight
    entry.position = position
    reservoir.changed[slot] = CHANGED
    reservoir.counts[0].filled = max(reservoir.counts[0].filled, slot + 1)
