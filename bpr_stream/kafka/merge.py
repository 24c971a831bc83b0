"""Merges the partitions' records into one stream, ordered by (record time, topic, partition, offset).

A backlog arrives in long runs from one partition. Learned in that order, it would distort the trend and the
negatives.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from bpr_stream.records import Record

Key = tuple[str, int]  # a topic and one of its partitions


class Buffer:
    """A partition's waiting records. Each is due at its time, but not before the one ahead of it."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.dues: list[int] = []
        self.size_bytes = 0  # an estimate: records leave at their mean size

    def __len__(self) -> int:
        return len(self.records)

    def add(self, records: list[Record], now_ms: int) -> int:
        """Append records, and return their size in bytes.

        A record dated after `now_ms` is due at once: waiting for its turn would hold up its whole partition.
        """
        due = self.dues[-1] if self.dues else 0
        self.dues += [(due := each.time_ms) if due < each.time_ms <= now_ms else due for each in records]
        self.records += records
        size_bytes = sum([len(each.value) for each in records if each.value])
        self.size_bytes += size_bytes
        return size_bytes

    def drop(self, count: int) -> None:
        self.size_bytes -= self.size_bytes * count // len(self.records)
        del self.records[:count], self.dues[:count]


class Merge:
    """Buffers each partition's records, and gives them out in time order."""

    def __init__(self) -> None:
        self.buffers: defaultdict[Key, Buffer] = defaultdict(Buffer)

    def take(self, limit: int, lagging: Collection[Key]) -> list[Record]:
        """Up to `limit` records. It stops where a lagging partition, with nothing buffered, may hold earlier ones."""
        filled = {key: buffer for key, buffer in sorted(self.buffers.items()) if buffer.records}
        if not filled or not all(key in filled for key in lagging):
            return []
        horizon, last_key = min(
            ((filled[key].dues[-1], key) for key in lagging),
            default=max((buffer.dues[-1], key) for key, buffer in filled.items()),
        )
        earliest = min(buffer.dues[0] for buffer in filled.values())
        enough = earliest + bisect_left(
            range(earliest, horizon), limit, key=lambda due: sum(bisect_right(b.dues, due) for b in filled.values())
        )
        records = list[Record]()
        dues = list[int]()
        counts = []
        for key, buffer in filled.items():
            count = min(bisect_right(buffer.dues, min(enough, horizon - (key > last_key))), limit)
            records += buffer.records[:count]
            dues += buffer.dues[:count]
            counts.append(count)
        order = np.array(dues, np.int64).argsort(kind="stable")[:limit]
        taken = np.bincount(np.arange(len(counts)).repeat(counts)[order])
        for buffer, count in zip(filled.values(), taken.tolist(), strict=False):
            buffer.drop(count)
        return [records[index] for index in order.tolist()]
