"""Knows which records had reached Kafka before an erasure, although their producers dated them later."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from bpr_stream.model.ids import Ids
from bpr_stream.model.table import Choice
from bpr_stream.records import Arrays, Longs, PartitionEnd, Record, TopicOffsets

_Partition = tuple[str, str, int]  # a topic, its id, and a partition's number


class Bound(NamedTuple):
    """The records before `end` count as having come by `time_us`, if they are dated after `seen_us`.

    `seen_us` is when the partition was seen to end there. If that was after the erasure, a record that is dated
    between the two may well be dated rightly, and be the person's return.
    """

    end: PartitionEnd
    time_us: int
    seen_us: int

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    @staticmethod
    def parse(text: str | bytes) -> "Bound":
        return msgspec.json.decode(text, type=Bound)


class Arrivals:
    """The bounds that a model knows."""

    def __init__(self) -> None:
        self._stored = Ids()  # the text of each
        self._by_partition: dict[_Partition, Longs] | None = None  # rows of an offset and the two times

    @property
    def bounds(self) -> list[Bound]:
        return [Bound.parse(text) for text in self._stored.texts if text]

    def add(self, bounds: Iterable[Bound]) -> None:
        texts = [bound.text for bound in bounds]
        if self._stored.admit(texts, self._stored.find(texts)):
            self._by_partition = None

    def drop_expired(self, starts: Iterable[PartitionEnd]) -> list[Bound]:
        """Drop and return the bounds of records that Kafka no longer has, given where its partitions now start."""
        offsets = {start[:3]: start.offset for start in starts}
        expired = [bound for bound in self.bounds if bound.end.offset <= offsets.get(bound.end[:3], 0)]
        self._stored.release(self._stored.find([bound.text for bound in expired]))
        self._by_partition = None
        return expired

    def latest_us(self, records: Sequence[Record], times_us: Longs, places: Mapping[str, TopicOffsets]) -> Longs:
        """The records' times, each moved back to the first erasure that it came before. `places` has topic ids."""
        if not len(self._stored):
            return times_us
        latest_us = times_us.copy()
        firsts = {(record.topic, record.partition): record.offset for record in reversed(records)}
        for (topic, partition), first in firsts.items():
            bounds = self._index().get((topic, places[topic].topic_id, partition)) if topic in places else None
            if bounds is None:
                continue
            bounds = bounds[(bounds[:, 0] > first) & (bounds[:, 2] < times_us.max())]
            if not len(bounds):
                continue
            is_here = np.array([record.partition == partition and record.topic == topic for record in records])
            offsets = np.array([record.offset for record in records])
            for end, time_us, seen_us in bounds.tolist():
                is_misdated = is_here & (offsets < end) & (times_us > seen_us)
                latest_us[is_misdated] = np.minimum(latest_us[is_misdated], time_us)
        return latest_us

    def dump(self, choice: Choice) -> Arrays:
        return self._stored.dump(choice)

    def restore(self, arrays: Arrays) -> None:
        if arrays:  # formats before 6 have none
            self._stored.restore(arrays)
            self._by_partition = None

    def _index(self) -> dict[_Partition, Longs]:
        if self._by_partition is None:
            rows = defaultdict(list)
            for end, time_us, seen_us in self.bounds:
                rows[end[:3]].append((end.offset, time_us, seen_us))
            self._by_partition = {partition: np.array(some, np.int64) for partition, some in rows.items()}
        return self._by_partition
