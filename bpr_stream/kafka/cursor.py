"""Tracks how far one topic has been fetched, and where to continue when the topic changes."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException

from bpr_stream.errors import ForbiddenTopicError
from bpr_stream.kafka.client import KafkaAdmin
from bpr_stream.kafka.gaps import NO_TOPIC_ID, TopicState, is_recreated, resume
from bpr_stream.kafka.merge import Merge
from bpr_stream.records import TopicOffsets

log = logging.getLogger(__name__)

_PROBE_SECONDS = 1.0
_UNUSED_PROBE_SECONDS = 3.0  # for an absent topic that nothing counts on
_STALL_SECONDS = 2.0  # after this long without a call, the topic may have been re-created, or be far ahead


class OptionalTopic(NamedTuple):
    """Describes a topic that need not exist. One that this user may not see counts as absent."""

    loss: str  # what is not done while it is forbidden
    is_in_use: bool = True  # if not, and it has never been read, that is not warned of


@dataclass(slots=True)
class Partition:
    """How far one partition has been fetched, and where it ends."""

    fetched: int  # the offset after the last record that was buffered
    described_end: int
    high: int = 0  # fresher than `described_end`, but it counts the records that an open transaction holds back
    paused: bool = False

    @property
    def end(self) -> int:
        return max(self.fetched, self.described_end, self.high)


class Cursor:
    """The place of a `TopicReader` in one topic."""

    def __init__(self, topic: str, watch: "TopicWatch", merge: Merge, accept_gap: bool) -> None:
        self.topic = topic
        self.watch = watch
        self._merge = merge
        self._accept_gap = accept_gap
        self.first_ends: dict[int, int] | None = None  # where the partitions ended when Kafka first answered
        self.is_whole = False  # whether every partition still starts at offset 0, which compaction does not change
        self.seek(None)

    def seek(self, start: TopicOffsets | None) -> None:
        self.start = start or TopicOffsets("", {})
        self.partitions: dict[int, Partition] = {}
        self.refused: dict[int, int | None] = {}  # partitions that refused a fetch, and where each was truncated
        self.gap = ""
        self._truncated = dict[int, int]()
        self._unread = 0
        self.is_unreadable = False  # this user may describe the topic, but was refused its records
        self.watch.invalidate()
        self.watch.exists = None

    def restart(self) -> None:
        """Go back to the first buffered record. Keep the truncations and the unread count, which Kafka won't repeat."""
        truncated = self._truncated | {number: end for number, end in self.refused.items() if end is not None}
        unread = self.unread() or self._unread
        self.seek(self.position())
        self._truncated = truncated
        self._unread = unread

    @property
    def is_settled(self) -> bool:
        """Whether its buffered records are surely this topic's, or the topic is known not to exist yet."""
        return self.watch.is_current or self.watch.exists is False

    @property
    def is_fetching(self) -> bool:
        """Whether more records can come: not from an optional topic that is forbidden, or has been deleted."""
        return not self.is_unreadable and self.watch.exists is not False

    @property
    def has_been_read(self) -> bool:
        return any(self.start.offsets.values())

    def position(self) -> TopicOffsets:
        offsets = {
            number: records[0].offset if (records := self._merge.buffers[self.topic, number].records) else each.fetched
            for number, each in self.partitions.items()
        }
        return TopicOffsets(self.start.topic_id, self.start.offsets | offsets)

    def unread(self) -> int:
        offsets = self.position().offsets
        return sum(partition.end - offsets[number] for number, partition in self.partitions.items())

    def is_recreated(self, state: TopicState) -> bool:
        return is_recreated(self.start, state.topic_id)

    def adopt(self, state: TopicState) -> dict[int, int]:
        """Take on the partitions not yet assigned, and return their start offsets: none at a gap that is refused."""
        ranges = {number: state.ranges[number] for number in state.partitions - self.partitions.keys()}
        for number in () if self.is_recreated(state) else ranges.keys() & self._truncated.keys():
            start = ranges[number].start  # it may have grown again since it was truncated
            ranges[number] = range(start, max(start, self._truncated[number]))
        if not ranges and self.start.topic_id != NO_TOPIC_ID:  # else take the id that an upgraded broker may give
            return {}
        start_at, gap = resume(self.start, state.topic_id, ranges, self._unread)
        if gap and not self._accept_gap:
            self.gap = gap
            return {}
        if gap:
            log.warning("The topic %s %s. The trainer accepts the gap.", self.topic, gap)
        self.start = start_at
        self._truncated = {}
        self._unread = 0
        self.partitions |= {number: Partition(start_at.offsets[number], held.stop) for number, held in ranges.items()}
        return {number: start_at.offsets[number] for number in ranges}

    def note_ends(self, state: TopicState) -> None:
        self.is_whole = all(number in state.ranges and not state.ranges[number].start for number in state.partitions)
        if self.first_ends is None and state.partitions == state.ranges.keys():
            self.first_ends = {number: held.stop for number, held in state.ranges.items()}
        for number in self.partitions.keys() & state.ranges.keys():
            self.partitions[number].described_end = state.ranges[number].stop


class TopicWatch:
    """Describes a topic every second, since records do not show outages, new partitions or a re-created topic."""

    def __init__(self, admin: KafkaAdmin, topic: str, optional: OptionalTopic | None) -> None:
        self._admin = admin
        self._topic = topic
        self._optional = optional
        self.was_forbidden = False
        self.outage: str | None = None
        self.exists: bool | None = None
        self._called_at = time.monotonic()
        self.invalidate()

    @property
    def is_current(self) -> bool:
        """Whether Kafka's last answer is recent enough to hold for records that arrive now."""
        return self._is_answered and time.monotonic() - self._called_at <= _STALL_SECONDS

    def invalidate(self, delay_seconds: float = 0.0) -> None:
        """Discard the last answer, and ask again after this delay."""
        self._is_answered = False
        self._probe: Iterator[TopicState | None] | None = None
        self._probe_at = time.monotonic() + delay_seconds

    def poll(self, is_expected: bool) -> TopicState | None:
        """The topic's state if a new answer has come. Never blocks. `is_expected` says that the topic has existed."""
        if time.monotonic() - self._called_at > _STALL_SECONDS:
            self.invalidate()
        now = time.monotonic()
        self._called_at = now
        if now < self._probe_at:
            return None
        self._probe = self._probe or self._admin.describe_topic(self._topic)
        try:
            state = next(self._probe)
            if state is None:
                return None
            self._note_answer(state)
        except KafkaException as error:
            state = None
            self._note_failure(error.args[0], is_expected)
        is_unused = self.exists is False and self._optional and not self._optional.is_in_use
        self._probe_at = now + (_UNUSED_PROBE_SECONDS if is_unused else _PROBE_SECONDS)
        self._probe = None
        self._is_answered = state is not None
        return state

    def note_forbidden(self, is_expected: bool) -> None:
        """Warn once, or raise ForbiddenTopicError if the topic is not optional."""
        refusal = ForbiddenTopicError(self._topic)
        if not self._optional:
            raise refusal from None
        if not self.was_forbidden and (is_expected or self._optional.is_in_use):
            log.warning("%s Until then, %s.", refusal, self._optional.loss)
        self.was_forbidden = True

    def _note_answer(self, state: TopicState) -> None:
        self.outage = None
        self.exists = True
        silent = sorted(state.partitions - state.ranges.keys())
        if silent:
            self.outage = self._unavailable(f"no leader answers for the partitions {silent} of {self._topic}")

    def _note_failure(self, error: KafkaError, is_expected: bool) -> None:
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            self.note_forbidden(is_expected)
            self.outage = None
            self.exists = False
        elif error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            self.outage = self._unavailable(self._admin.problem() or error.str())
        elif is_expected and not self._optional:  # no reason to stop: a broker that is starting may say so too
            self.outage = f"Kafka at {self._admin.address} no longer has the topic {self._topic}"
        else:
            self.outage = None
            self.exists = False

    def _unavailable(self, cause: str) -> str:
        return f"Kafka at {self._admin.address} is unavailable: {cause}"
