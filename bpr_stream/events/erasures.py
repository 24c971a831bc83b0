"""Filters out the events of erased users."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from bpr_stream.events.arrivals import Arrivals
from bpr_stream.model.table import Choice, Since, Table, named, within
from bpr_stream.records import Arrays, Flags, Longs

NEVER = -(2**63)
_ERASURE = np.dtype([("hash", np.uint64), ("time_us", np.int64)])


class Erasures:
    """All that is kept of erased users: a hash of each id, and the time up to which its events are ignored."""

    def __init__(self, times_us: Mapping[int, int] | None = None) -> None:
        self.times_us: dict[int, int] = {}  # by hash
        self._log = Table(_ERASURE)  # what is stored; of two rows with one hash, the later counts
        self.newest_us = NEVER
        self.digest = 0  # two copies that hold the same erasures have the same
        self.arrivals = Arrivals()
        if times_us:
            self.update(times_us)

    def time_us(self, user_id: str) -> int:
        return self.times_us.get(hash_of(user_id), NEVER) if self.times_us else NEVER

    def add(self, user_ids: Sequence[str], time_us: int) -> dict[int, int]:
        """Record these users as erased, and return their hashes with their times."""
        added = {hash_of(user_id): max(time_us, self.time_us(user_id)) for user_id in user_ids}
        self.update(added)
        return added

    def update(self, times_us: Mapping[int, int]) -> None:
        for value, time_us in times_us.items():
            if value in self.times_us:
                self.digest ^= _mixed(value, self.times_us[value])
            self.digest ^= _mixed(value, time_us)
        self.times_us |= times_us
        start = self._log.size
        self._log.grow(start + len(times_us))
        self._log.put(slice(start, self._log.size), np.array([*times_us.items()], _ERASURE))
        self.newest_us = max([self.newest_us, *times_us.values()])

    def missed(self, times_us: Mapping[int, int]) -> "Erasures":
        """Those of these erasures, by hash, that are later than any that is known here."""
        return Erasures({value: at for value, at in times_us.items() if is_later(at, self.times_us.get(value, NEVER))})

    def among(self, user_ids: Iterable[str | None]) -> list[str]:
        """Those that were erased."""
        return [each for each in user_ids if each and hash_of(each) in self.times_us] if self.times_us else []

    def is_kept(self, users: Sequence[str], times_us: Longs) -> Flags:
        """Which of these events came after their user's erasure, if there was one."""
        is_kept: Flags = times_us > self.newest_us
        indices = np.flatnonzero(~is_kept)
        if len(indices):
            is_kept[indices] = times_us[indices] > [self.time_us(users[index]) for index in indices.tolist()]
        return is_kept

    def dump(self, choice: Choice) -> Arrays:
        rows = self._log.data[self._log.take(choice)]
        return {"hashes": rows["hash"], "times_us": rows["time_us"]} | named("arrivals", self.arrivals.dump(choice))

    def restore(self, arrays: Arrays) -> None:
        self.update(dict(zip(arrays["hashes"].tolist(), arrays["times_us"].tolist(), strict=True)))
        self._log.forget(np.arange(self._log.size), Since.CHECKPOINT)
        self.arrivals.restore(within("arrivals", arrays))


def hash_of(user_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(user_id.encode(), digest_size=8).digest())


def as_inherited(time_us: int) -> int:
    """The time for an id that is erased only because it was merged with the one that an erasure named.

    Such an erasure never passes from an alias to an account, which may be someone else's on a shared device. Kafka's
    times are whole milliseconds, so the last bit is free to tell the two kinds apart.
    """
    return time_us | 1


def is_inherited(time_us: int) -> bool:
    return bool(time_us & 1)


def is_later(time_us: int, other_us: int) -> bool:
    """One erasure may reach an id both by name and by inheritance. It must not be applied twice."""
    return time_us > as_inherited(other_us)


def _mixed(value: int, time_us: int) -> int:
    return (value | 1) * (2 * time_us + 1) % 2**64
