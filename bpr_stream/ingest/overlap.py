"""Where a backfill ended, so that the topic's copies of its events are not learned a second time."""

import hashlib

import numpy as np

from bpr_stream.records import Arrays, Flags, RawEvents
from bpr_stream.state.table import Since


class Overlap:
    """The newest time in the files, and hashes of the pairs at that time: the topic may have more at it."""

    def __init__(self) -> None:
        self.newest_us: int | None = None
        self._pairs: set[int] = set()

    def extend(self, raw: RawEvents) -> None:
        """Note a backfill's next events, which are in time order."""
        if self.newest_us != raw.times_us[-1]:
            self.newest_us, self._pairs = int(raw.times_us[-1]), set()
        self._pairs.update(_pair(raw, place) for place in np.flatnonzero(raw.times_us == self.newest_us).tolist())

    def is_new(self, raw: RawEvents) -> Flags:
        """Which events the backfill did not have."""
        if self.newest_us is None:
            return np.ones(len(raw), bool)
        is_new: Flags = raw.times_us > self.newest_us
        for place in np.flatnonzero(raw.times_us == self.newest_us).tolist():
            is_new[place] = _pair(raw, place) not in self._pairs
        return is_new

    def dump(self, since: Since) -> Arrays:
        if since is not Since.START or self.newest_us is None:
            return {}
        return {"newest_us": np.array(self.newest_us), "pairs": np.array(sorted(self._pairs), np.uint64)}

    def restore(self, arrays: Arrays) -> None:
        self.newest_us, self._pairs = int(arrays["newest_us"]), set(arrays["pairs"].tolist())


def _pair(raw: RawEvents, place: int) -> int:
    text = raw.users[place].encode() + b"\xff" + raw.items[place].encode()  # no UTF-8 text has that byte
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
