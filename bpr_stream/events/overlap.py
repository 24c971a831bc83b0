"""Filters out the topic's events that a backfill already had."""

import hashlib

import numpy as np

from bpr_stream.model.table import Choice
from bpr_stream.records import Arrays, Flags, Longs, RawEvents, Record

_UNKNOWN = 2**63 - 1


class Overlap:
    """Where a backfill ended, so that the topic's copies of its events are not learned a second time.

    It keeps the files' newest time and hashes of the (user, item) pairs at that time, since the topic may have other
    events at the same time. A record that reached Kafka after the backfill ran cannot be in its files, whatever its
    event's time. A record's own time shows that, unless its producer's clock is slow. Its offset shows it too, once a
    trainer has seen where the topic ended.
    """

    def __init__(self) -> None:
        self.newest_us: int | None = None
        self.ends: dict[str, dict[int, int]] = {}  # by topic and partition, at some time after the backfill
        self._ran_at_us = _UNKNOWN
        self._pairs: set[int] = set()
        self._mark = np.zeros(1, np.uint8)  # it is saved as one row, which never changes after the first snapshot

    def note_ran_by(self, seconds: float) -> None:
        """The backfill began no later than this Unix time. Before format 6 it did not store when."""
        if self._ran_at_us == _UNKNOWN:
            self._ran_at_us = int(seconds * 10**6)

    def extend(self, raw: RawEvents) -> None:
        """Note a backfill's next events, which are in time order. Those dated after it ran do not move its end."""
        raw = raw[: int(raw.times_us.searchsorted(self._ran_at_us, "right"))]
        if not len(raw):
            return
        if self.newest_us != raw.times_us[-1]:
            self.newest_us = int(raw.times_us[-1])
            self._pairs = set()
        self._pairs.update(_pair(raw, index) for index in np.flatnonzero(raw.times_us == self.newest_us).tolist())

    def is_new(self, raw: RawEvents, arrived_us: Longs | int = 0) -> Flags:
        """Which events the backfill did not have. `arrived_us` are the times of their records."""
        if self.newest_us is None:
            return np.ones(len(raw), bool)
        is_new: Flags = raw.times_us > self.newest_us
        for index in np.flatnonzero(raw.times_us == self.newest_us).tolist():
            is_new[index] = _pair(raw, index) not in self._pairs
        return is_new | (arrived_us > self._ran_at_us)

    def is_past_the_end(self, record: Record) -> bool:
        ends = self.ends.get(record.topic)
        return ends is not None and record.offset >= ends.get(record.partition, 0)

    def dump(self, choice: Choice) -> Arrays:
        if not len(choice.take(self._mark, 8 + 8 * len(self._pairs))) or self.newest_us is None:
            return {}
        return {
            "newest_us": np.array(self.newest_us),
            "ran_at_us": np.array(self._ran_at_us),
            "pairs": np.array(sorted(self._pairs), np.uint64),
        }

    def restore(self, arrays: Arrays) -> None:
        if arrays:  # only a snapshot of a backfilled model has any
            self.newest_us = int(arrays["newest_us"])
            self._pairs = set(arrays["pairs"].tolist())
            self._ran_at_us = int(arrays.get("ran_at_us", _UNKNOWN))


def _pair(raw: RawEvents, index: int) -> int:
    text = raw.users[index].encode() + b"\xff" + raw.items[index].encode()  # no UTF-8 text has that byte
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
