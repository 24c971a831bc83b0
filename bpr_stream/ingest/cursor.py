"""How far one topic has been fetched, and where to go on when Kafka says that it has changed."""

import logging
from dataclasses import dataclass

from bpr_stream.ingest.gaps import NO_TOPIC_ID, TopicState, is_recreated, resume
from bpr_stream.ingest.merge import Merge
from bpr_stream.ingest.watch import TopicWatch
from bpr_stream.records import TopicPlace

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Partition:
    fetched: int  # the offset after the last record that was buffered
    surveyed_end: int
    high: int = 0  # fresher than `surveyed_end`, but it counts the records that an open transaction holds back
    paused: bool = False

    @property
    def end(self) -> int:
        return max(self.fetched, self.surveyed_end, self.high)


class Cursor:
    def __init__(self, topic: str, watch: TopicWatch, merge: Merge, accept_gap: bool) -> None:
        self.topic, self.watch, self._merge, self._accept_gap = topic, watch, merge, accept_gap
        self.seek(None)

    def seek(self, place: TopicPlace | None) -> None:
        self.start = place or TopicPlace("", {})
        self.partitions: dict[int, Partition] = {}
        self.refused: dict[int, int | None] = {}  # partitions that refused a fetch, and where each was truncated
        self.gap, self._truncated, self._unread = "", dict[int, int](), 0
        self.watch.doubt()
        self.watch.exists = None

    def restart(self) -> None:
        """Go back to the first buffered record, and remember what a new assignment could not find out again."""
        truncated = self._truncated | {number: end for number, end in self.refused.items() if end is not None}
        unread = self.unread() or self._unread
        self.seek(self.place())
        self._truncated, self._unread = truncated, unread

    @property
    def is_settled(self) -> bool:
        """Whether its buffered records are surely this topic's, or the topic is known not to exist yet."""
        return self.watch.is_sure or self.watch.exists is False

    def place(self) -> TopicPlace:
        offsets = {
            number: records[0].offset if (records := self._merge.buffers[self.topic, number].records) else each.fetched
            for number, each in self.partitions.items()
        }
        return TopicPlace(self.start.topic_id, self.start.offsets | offsets)

    def unread(self) -> int:
        offsets = self.place().offsets
        return sum(partition.end - offsets[number] for number, partition in self.partitions.items())

    def is_recreated(self, state: TopicState) -> bool:
        return is_recreated(self.start, state.topic_id)

    def adopt(self, state: TopicState) -> dict[int, int]:
        """The offsets to read the partitions from that are not read yet. At a gap, none, unless gaps are accepted."""
        ranges = {number: state.ranges[number] for number in state.partitions - self.partitions.keys()}
        for number in () if self.is_recreated(state) else ranges.keys() & self._truncated.keys():
            start = ranges[number].start  # it may have grown again since it was truncated
            ranges[number] = range(start, max(start, self._truncated[number]))
        if not ranges and self.start.topic_id != NO_TOPIC_ID:  # else take the id that an upgraded broker may give
            return {}
        place, gap = resume(self.start, state.topic_id, ranges, self._unread)
        if gap and not self._accept_gap:
            self.gap = gap
            return {}
        if gap:
            log.warning("The topic %s %s. The trainer accepts the gap.", self.topic, gap)
        self.start, self._truncated, self._unread = place, {}, 0
        self.partitions |= {number: Partition(place.offsets[number], held.stop) for number, held in ranges.items()}
        return {number: place.offsets[number] for number in ranges}

    def note_ends(self, state: TopicState) -> None:
        for number in self.partitions.keys() & state.ranges.keys():
            self.partitions[number].surveyed_end = state.ranges[number].stop
