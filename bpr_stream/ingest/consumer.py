"""A Kafka topic in, its records out in time order. Offsets come from the checkpoint, never from the group."""

import contextlib
import logging
import re
import time
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from bpr_stream.errors import GapError, ServerError
from bpr_stream.ingest.cluster import Cluster, new_client
from bpr_stream.ingest.gaps import TopicState, resume
from bpr_stream.ingest.merge import Merge
from bpr_stream.ingest.watch import TopicWatch
from bpr_stream.records import Record, TopicPlace
from bpr_stream.settings import Settings

log = logging.getLogger(__name__)

_POLL_RECORDS = 2000
_CONSUME_RECORDS = 500  # larger calls are slower, through Python's garbage collector
_BUFFERED_RECORDS = 200_000  # over all partitions; one that is past its share is paused
_PATIENCE_SECONDS = 5.0  # how long the merge waits for a lagging partition that delivers nothing

_DEFAULTS = {
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 10,
    "queued.max.messages.kbytes": 16_384,
    "isolation.level": "read_committed",
    "reconnect.backoff.max.ms": 2000,
}
_REQUIRED = {"enable.auto.commit": False, "auto.offset.reset": "error", "enable.partition.eof": True}


@dataclass(slots=True)
class _Partition:
    fetched: int  # the offset after the last record that was buffered
    surveyed_end: int
    high: int = 0  # fresher than `surveyed_end`, but it counts the records that an open transaction holds back
    paused: bool = False

    @property
    def end(self) -> int:
        return max(self.fetched, self.surveyed_end, self.high)


class TopicReader:
    def __init__(self, settings: Settings, accept_gap: bool = False) -> None:
        """If Kafka cannot be reached, `outage` says so."""
        self.topic, self._accept_gap = settings.kafka.topic, accept_gap
        group = settings.kafka.group or f"{settings.redis.prefix}.{settings.model.name}"
        self._consumer = new_client(Consumer, settings, _DEFAULTS, _REQUIRED | {"group.id": group})
        self._watch = TopicWatch(Cluster(settings), self.topic)
        self._partitions: dict[int, _Partition] = {}
        self.seek(None)

    @property
    def outage(self) -> str | None:
        return self._watch.outage

    @property
    def topic_exists(self) -> bool | None:
        return self._watch.exists

    def seek(self, place: TopicPlace | None) -> None:
        """Start again from a checkpoint's place, or with None from the earliest offsets."""
        self._consumer.resume([TopicPartition(self.topic, number) for number in self._partitions])
        self._consumer.unassign()
        while self._consumer.consume(_CONSUME_RECORDS, 0):  # errors outlive their assignment
            pass
        self._start, self._partitions, self._merge = place or TopicPlace("", {}), {}, Merge()
        self._refused: dict[int, int | None] = {}  # partitions that refused a fetch, and where each was truncated
        self._gap, self._delivered_at = "", 0.0
        self._watch.doubt()
        self._watch.exists = None

    def poll(self, wait_seconds: float) -> list[Record]:
        """The next records. At a gap that is not accepted, every call raises GapError and `place` stays before it."""
        if not self._gap and (state := self._watch.news(is_expected=bool(self._start.topic_id))):
            self._follow(state)
        if self._gap:
            raise GapError(
                f"The topic {self.topic} {self._gap}. What was learned is kept. Start with --accept-gap to go on "
                "with the records that Kafka has, or choose another model.name to start afresh."
            )
        self._fetch(0.0)
        records = self._take()
        if not records and wait_seconds:
            self._fetch(wait_seconds)
            records = self._take()
        self._limit_buffers()
        return records

    def place(self) -> TopicPlace:
        """Just after the last record that `poll` returned."""
        offsets = {
            number: buffer[0].offset if (buffer := self._merge.buffers[number]) else partition.fetched
            for number, partition in self._partitions.items()
        }
        return TopicPlace(self._start.topic_id, self._start.offsets | offsets)

    def lag(self) -> int | None:
        """Records that wait to be polled; None where that is not known."""
        return None if self.outage or self.topic_exists is None else self._unread()

    def copy_to_group(self, place: TopicPlace) -> None:
        """For lag tools only, so a failure does not matter."""
        offsets = [TopicPartition(self.topic, number, offset) for number, offset in place.offsets.items()]
        with contextlib.suppress(KafkaException):
            if offsets and not self.outage:
                self._consumer.commit(offsets=offsets, asynchronous=True)

    def close(self) -> None:
        self._consumer.close()

    def _unread(self) -> int:
        offsets = self.place().offsets
        return sum(partition.end - offsets[number] for number, partition in self._partitions.items())

    def _fetch(self, wait_seconds: float) -> None:
        if self._refused:  # the buffers, which may hold the last copies of records, run empty first
            time.sleep(wait_seconds)
            return
        # A partial batch would wait for the whole time-out, so only the first record is waited for.
        messages = self._consumer.consume(1, wait_seconds) if wait_seconds else []
        while len(messages) < 2 * _POLL_RECORDS and (more := self._consumer.consume(_CONSUME_RECORDS, 0)):
            messages += more
        buffers, delivered = self._merge.buffers, {}
        for message in messages:
            number: Any = message.partition()
            if message.error() is None:
                fields = (message.timestamp()[1], number, message.offset(), message.value())
                buffers[number].append(tuple.__new__(Record, fields))  # skips a call in Python
                delivered[number] = message
            elif self._is_end(message):
                delivered[number] = message
        for number, last in delivered.items():
            self._advance(number, last)

    def _is_end(self, message: Any) -> bool:
        error = message.error()
        if error.fatal():
            raise ServerError(f"Cannot go on reading the topic {self.topic}: {error.str()}")
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            truncated = re.search(r"truncation detected.* end offset is (\d+)", error.str())
            self._refused[message.partition()] = int(truncated[1]) if truncated else None
            self._watch.doubt()
        return bool(error.code() == KafkaError._PARTITION_EOF)

    def _advance(self, number: int, last: Any) -> None:
        partition = self._partitions[number]
        if last.error() is None:
            partition.fetched = last.offset() + 1
            partition.high = self._consumer.get_watermark_offsets(TopicPartition(self.topic, number), cached=True)[1]
        else:  # the end for now, which lies past any markers and aborted records, and before an open transaction
            partition.fetched = partition.high = max(partition.fetched, last.offset())

    def _take(self) -> list[Record]:
        now = time.monotonic()
        if not self._watch.is_sure:  # the records may be from a re-created topic
            self._delivered_at = now
            return []
        lagging = {number for number, each in self._partitions.items() if each.fetched < each.end and not self._refused}
        if all(self._merge.buffers[number] for number in lagging):
            self._delivered_at = now
        elif now - self._delivered_at > _PATIENCE_SECONDS:
            lagging = set()
        return self._merge.take(_POLL_RECORDS, lagging, int(time.time() * 1000))

    def _limit_buffers(self) -> None:
        for number, partition in self._partitions.items():
            share = max(_BUFFERED_RECORDS // len(self._partitions), _POLL_RECORDS)
            pause = len(self._merge.buffers[number]) > (share // 2 if partition.paused else share)
            if pause != partition.paused:
                (self._consumer.pause if pause else self._consumer.resume)([TopicPartition(self.topic, number)])
                partition.paused = pause

    def _follow(self, state: TopicState) -> None:
        is_recreated = self._start.topic_id not in ("", state.topic_id)
        is_drained = self._refused and not any(self._merge.buffers.values())
        if state.partitions - state.ranges.keys():
            if is_recreated:
                self._watch.doubt(delay_seconds=0.2)  # its leaders are still being chosen
        elif is_recreated or is_drained:
            self._restart(state)
        else:
            self._assign(state, {number: state.ranges[number] for number in state.partitions - self._partitions.keys()})
        for number in self._partitions.keys() & state.ranges.keys():
            self._partitions[number].surveyed_end = state.ranges[number].stop

    def _restart(self, state: TopicState) -> None:
        ranges, unread = dict(state.ranges), self._unread()
        for number, end in self._refused.items():
            if end is not None and state.topic_id == self._start.topic_id:  # it may have grown again since
                ranges[number] = range(ranges[number].start, max(ranges[number].start, end))
        self.seek(self.place())
        self._assign(state, ranges, unread)

    def _assign(self, state: TopicState, ranges: dict[int, range], unread: int = 0) -> None:
        if not ranges:
            return
        place, gap = resume(self._start, state.topic_id, ranges, unread)
        if gap and not self._accept_gap:
            self._gap = gap
            return
        if gap:
            log.warning("The topic %s %s. The trainer accepts the gap.", self.topic, gap)
        self._start, self._delivered_at = place, time.monotonic()
        self._partitions |= {number: _Partition(place.offsets[number], held.stop) for number, held in ranges.items()}
        self._consumer.incremental_assign([TopicPartition(self.topic, each, place.offsets[each]) for each in ranges])
