"""A Kafka topic in, its records out in time order. Offsets come from the checkpoint, never from the group."""

import contextlib
import time
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from bpr_stream.errors import ServerError
from bpr_stream.ingest.cluster import Cluster, new_client
from bpr_stream.ingest.merge import Merge
from bpr_stream.records import Record, TopicPlace
from bpr_stream.settings import Settings

_POLL_RECORDS = 2000
_CONSUME_RECORDS = 500  # larger calls are slower, through Python's garbage collector
_BUFFERED_RECORDS = 200_000  # over all partitions; one that is past its share is paused
_PATIENCE_SECONDS = 5.0  # how long the merge waits for a lagging partition that delivers nothing
_PROBE_SECONDS = 1.0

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
    high: int
    at_end: bool = False  # needed beside `high`, as markers and open transactions keep `fetched` below that
    paused: bool = False


class TopicReader:
    def __init__(self, settings: Settings) -> None:
        self.topic = settings.kafka.topic
        self._cluster = Cluster(settings)
        group = settings.kafka.group or f"{settings.redis.prefix}.{settings.model.name}"
        self._consumer = new_client(Consumer, settings, _DEFAULTS, _REQUIRED | {"group.id": group})
        self.outage: str | None = None
        self.seek(None)

    def seek(self, place: TopicPlace | None) -> None:
        """Start again from a checkpoint's place. Partitions that it does not name start at their earliest offset."""
        self._consumer.unassign()
        self._start = place or TopicPlace("", {})
        self._topic_id = self._start.topic_id
        self._partitions: dict[int, _Partition] = {}
        self._merge = Merge()
        self._probe: Future[Any] | None = None
        self._probe_at = self._delivered_at = 0.0
        self.topic_exists: bool | None = None

    def poll(self, wait_seconds: float) -> list[Record]:
        self._watch_topic()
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
        return TopicPlace(self._topic_id, self._start.offsets | offsets)

    def lag(self) -> int | None:
        """Records that wait to be polled; None where that is not known."""
        if self.outage or self.topic_exists is None:
            return None
        offsets = self.place().offsets
        return sum(max(0, partition.high - offsets[number]) for number, partition in self._partitions.items())

    def copy_to_group(self, place: TopicPlace) -> None:
        """For lag tools only, so a failure does not matter."""
        offsets = [TopicPartition(self.topic, number, offset) for number, offset in place.offsets.items()]
        with contextlib.suppress(KafkaException):
            if offsets and not self.outage:
                self._consumer.commit(offsets=offsets, asynchronous=True)

    def close(self) -> None:
        self._consumer.close()

    def _fetch(self, wait_seconds: float) -> None:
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
        if error.code() == KafkaError._AUTO_OFFSET_RESET or error.fatal():
            raise ServerError(f"Cannot go on reading the topic {self.topic}: {error.str()}")
        return bool(error.code() == KafkaError._PARTITION_EOF)

    def _advance(self, number: int, last: Any) -> None:
        partition = self._partitions[number]
        partition.at_end = last.error() is not None
        partition.fetched = max(partition.fetched, last.offset() + (not partition.at_end))
        high = self._consumer.get_watermark_offsets(TopicPartition(self.topic, number), cached=True)[1]
        partition.high = max(high, partition.fetched)

    def _take(self) -> list[Record]:
        lagging = {number for number, each in self._partitions.items() if each.fetched < each.high and not each.at_end}
        now = time.monotonic()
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

    def _watch_topic(self) -> None:
        """Ask after the topic every second: neither new partitions nor an outage show in the records."""
        if self._probe is None and time.monotonic() >= self._probe_at:
            self._probe = self._cluster.describe()
        if self._probe is None or not self._probe.done():
            return
        probe, self._probe, self._probe_at = self._probe, None, time.monotonic() + _PROBE_SECONDS
        try:
            self._assign(probe.result())
            self.outage, self.topic_exists = None, True
        except KafkaException as error:
            code = error.args[0].code()
            if code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise ServerError(f"Kafka does not let this user read the topic {self.topic}.") from None
            if code == KafkaError.UNKNOWN_TOPIC_OR_PART:
                self.outage, self.topic_exists = None, False
            else:
                self.outage = f"Kafka at {self._cluster.address} is unavailable: {error.args[0].str()}"

    def _assign(self, description: Any) -> None:
        self._topic_id = str(description.topic_id)
        new = {partition.id for partition in description.partitions} - self._partitions.keys()
        if not new:
            return
        for number, (low, high) in self._cluster.ranges(new).items():
            self._partitions[number] = _Partition(self._start.offsets.get(number, low), high)
        starts = [TopicPartition(self.topic, number, self._partitions[number].fetched) for number in new]
        self._consumer.incremental_assign(starts)
        self._delivered_at = time.monotonic()
