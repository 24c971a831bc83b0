"""Reads Kafka topics in time order, from the checkpoint's offsets and never from the consumer group's."""

import contextlib
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from bpr_stream.errors import ForbiddenTopicError, GapError, ServerError
from bpr_stream.events.items import uses_catalogue
from bpr_stream.kafka.client import KafkaAdmin, close_consumer, new_client
from bpr_stream.kafka.cursor import Cursor, OptionalTopic, Partition, TopicWatch
from bpr_stream.kafka.gaps import TopicState
from bpr_stream.kafka.merge import Key, Merge
from bpr_stream.kafka.stranded import StrandedWatch, has_connection
from bpr_stream.records import Record, TopicOffsets
from bpr_stream.settings import Settings

CONSUME_RECORDS = 500  # larger calls are slower, through Python's garbage collector
_POLL_RECORDS = 4000
_POLL_CONTROL = 500
_POLL_CATALOGUE = 2000
_RECORD_BYTES = 4096  # a larger record counts as several towards the limit of one fetch
_BUFFERED_RECORDS = 200_000
_BUFFERED_BYTES = 2**26  # over all partitions; one that is past its share is paused
_LAG_WAIT_SECONDS = 5.0  # how long the merge waits for a lagging partition that delivers nothing
_GROUP_SECONDS = 2.0
_NO_NOTE = (  # these would keep every trainer from leaving one
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.GROUP_ID_NOT_FOUND,
)

TUNING = {
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 10,
    "fetch.min.bytes": 65_536,  # so live traffic comes in one fetch each 10 ms, not in one for each producer's request
    "queued.max.messages.kbytes": 16_384,
    "isolation.level": "read_committed",
}
_QUIET_TUNING = {"fetch.wait.max.ms": 500, "fetch.min.bytes": 1}
_CATALOGUE_TUNING = {"fetch.wait.max.ms": 100, "fetch.min.bytes": 1}
_REQUIRED = {"enable.auto.commit": False, "auto.offset.reset": "error", "enable.partition.eof": True}


class TopicReader:
    """Reads one shard's partitions of some topics as a single stream."""

    def __init__(
        self,
        settings: Settings,
        accept_gap: bool = False,
        *,
        shard: tuple[int, int] = (0, 1),
        is_control: bool = False,
        is_catalogue: bool = False,
    ) -> None:
        """Reads one shard's partitions of the event topics; or the control topic, or the catalogue's, if they exist."""
        self.topics = tuple(dict.fromkeys(settings.kafka.topics))
        self._poll_records = _POLL_RECORDS
        tuning = TUNING
        optional = None
        if is_control:
            self.topics = (settings.kafka.control_topic,)
            self._poll_records = _POLL_CONTROL
            tuning = TUNING | _QUIET_TUNING
            optional = OptionalTopic("no control message (hide, show, erase, merge) is applied")
        elif is_catalogue:
            self.topics = settings.catalogue_topics
            self._poll_records = _POLL_CATALOGUE
            tuning = TUNING | _CATALOGUE_TUNING
            optional = OptionalTopic("the catalogue does not follow it", uses_catalogue(settings))
        self._merge = Merge()
        self._delivered_at = 0.0
        self._needs_headers = is_catalogue or bool(settings.registry.url)
        self._is_catalogue = is_catalogue
        required = _REQUIRED | {"group.id": settings.consumer_group}
        self._new_consumer = partial(new_client, Consumer, settings, tuning, required)
        self._consumer = self._new_consumer()
        self._stranded = StrandedWatch()
        self._first_partition = TopicPartition(self.topics[0], shard[0])
        admin = KafkaAdmin(settings, shard)
        self._cursors = {
            topic: Cursor(topic, TopicWatch(admin, topic, optional), self._merge, accept_gap) for topic in self.topics
        }

    @property
    def outage(self) -> str | None:
        return next((each.watch.outage for each in self._cursors.values() if each.watch.outage), None)

    @property
    def missing_topics(self) -> list[str] | None:
        """The topics that do not exist yet; None until Kafka has answered for all."""
        exists = {topic: cursor.watch.exists for topic, cursor in self._cursors.items()}
        return None if None in exists.values() else [topic for topic in exists if not exists[topic]]

    @property
    def forbidden_topics(self) -> list[str]:
        """The optional topics that this user has at some time been refused."""
        return [topic for topic, cursor in self._cursors.items() if cursor.watch.was_forbidden]

    def seek(self, positions: Mapping[str, TopicOffsets]) -> None:
        """Start again from a checkpoint's offsets. A topic that has none starts at its earliest offsets."""
        self._unassign()
        for topic, cursor in self._cursors.items():
            cursor.seek(positions.get(topic))
        self._merge.buffers.clear()

    def poll(self, wait_seconds: float) -> list[Record]:
        """The next records. At a gap that is not accepted, every call raises GapError and the offsets stay put."""
        for cursor in self._cursors.values():
            if not cursor.gap and (state := cursor.watch.poll(is_expected=bool(cursor.start.topic_id))):
                self._follow(cursor, state)
            if cursor.first_ends is None and cursor.watch.exists is False:
                cursor.first_ends = {}
            if cursor.gap:
                raise GapError(
                    f"The topic {cursor.topic} {cursor.gap}. What was learned is kept. Start with --accept-gap to go "
                    "on with the records that Kafka has, or choose another model.name to start afresh."
                )
        if self._stranded.is_stranded(self._is_cut_off):
            self._replace_consumer()
        records = self._take() if self._is_catalogue else []  # in a load, fetching ahead would only fill the buffers
        if not records:
            self._fetch(0.0)
            records = self._take()
        if not records and wait_seconds:
            self._fetch(wait_seconds)
            records = self._take()
        self._limit_buffers()
        return records

    def places(self) -> dict[str, TopicOffsets]:
        """Each topic's offsets, just after the last record that `poll` returned."""
        return {topic: cursor.position() for topic, cursor in self._cursors.items()}

    def first_ends(self) -> dict[str, dict[int, int]]:
        """Where each topic's partitions ended when this reader first saw them. A topic that it has not is absent."""
        return {topic: each.first_ends for topic, each in self._cursors.items() if each.first_ends is not None}

    def ends(self) -> dict[str, dict[int, int]] | None:
        """Where the partitions of each topic that can be read now end; None where that is not known."""
        if self.lag() is None:
            return None
        readable = [cursor for cursor in self._cursors.values() if cursor.is_fetching]
        return {each.topic: {number: p.described_end for number, p in each.partitions.items()} for each in readable}

    def whole_topics(self) -> set[str]:
        """Those that can be read, and have lost no record except to compaction."""
        return {topic for topic, cursor in self._cursors.items() if cursor.is_fetching and cursor.is_whole}

    def lag(self) -> int | None:
        """Records that wait to be polled; None where that is not known."""
        if self.outage or self.missing_topics is None:
            return None
        return sum(cursor.unread() for cursor in self._cursors.values() if cursor.is_fetching)

    def copy_to_group(self, positions: Mapping[str, TopicOffsets], note: str = "") -> None:
        """Commit the offsets to the consumer group, for lag monitors, with a note for `group_notes`. It may fail."""
        ours = [topic for topic in self.topics if topic in positions]
        offsets = [TopicPartition(topic, *pair, note) for topic in ours for pair in positions[topic].offsets.items()]
        with contextlib.suppress(KafkaException):
            if offsets and not self.outage:
                self._consumer.commit(offsets=offsets, asynchronous=True)

    def group_note(self) -> str | None:
        """The note that was last committed for this shard, or "" if there is none. None if Kafka does not answer."""
        try:
            (committed,) = self._consumer.committed([self._first_partition], timeout=_GROUP_SECONDS)
        except KafkaException as error:
            return "" if error.args[0].code() in _NO_NOTE else None
        return committed.metadata or ""

    def close(self) -> None:
        close_consumer(self._consumer)

    def _partitions(self) -> dict[Key, Partition]:
        return {(topic, number): p for topic, each in self._cursors.items() for number, p in each.partitions.items()}

    def _is_refused(self) -> bool:
        return any(cursor.refused for cursor in self._cursors.values())

    def _is_cut_off(self) -> bool:
        """Whether Kafka answers and has records for us, but the consumer has no connection."""
        waiting = [each.topic for each in self._cursors.values() if each.is_fetching and each.unread()]
        return bool(waiting) and not self.outage and not has_connection(self._consumer, waiting[0])

    def _replace_consumer(self) -> None:
        """The new one gets each partition's leader epoch, by which it notices a truncation."""
        partitions = self._partitions()
        old = self._consumer
        places = old.position([TopicPartition(*key) for key in partitions])
        for place, partition in zip(places, partitions.values(), strict=True):
            place.offset = partition.fetched
            partition.paused = False
        self._consumer = self._new_consumer()
        self._consumer.incremental_assign(places)
        close_consumer(old)

    def _unassign(self) -> None:
        self._consumer.resume([TopicPartition(*key) for key in self._partitions()])
        self._consumer.unassign()
        while self._consumer.consume(CONSUME_RECORDS, 0):  # errors outlive their assignment
            pass

    def _fetch(self, wait_seconds: float) -> None:
        if self._is_refused():  # drain the buffers first: they may hold the last copies of records
            time.sleep(wait_seconds)
            return
        # A partial batch would wait for the whole time-out, so only the first record is waited for.
        count = self._buffer(self._consumer.consume(1, wait_seconds)) if wait_seconds else 0
        while count < 2 * _POLL_RECORDS and (messages := self._consumer.consume(CONSUME_RECORDS, 0)):
            count += self._buffer(messages)

    def _buffer(self, messages: list[Message]) -> int:
        now_ms = int(time.time() * 1000)
        size_bytes = 0
        for topic, number, run in _runs(messages):
            if run[0].error() is not None:
                for message in run:
                    self._handle_error(topic, number, message)
                continue
            times = map(itemgetter(1), map(Message.timestamp, run))
            fields: Any = (times, repeat(number), map(Message.offset, run), map(Message.value, run), repeat(topic))
            headers: Any = _shared(map(Message.headers, run)) if self._needs_headers else repeat(None)
            keys: Any = [map(Message.key, run)] if self._is_catalogue else []
            records = list(map(Record, *fields, headers, *keys))
            self._cursors[topic].is_unreadable = False
            size_bytes += self._merge.buffers[topic, number].add(records, now_ms)
            partition = self._cursors[topic].partitions[number]
            partition.fetched = records[-1].offset + 1
            partition.high = self._consumer.get_watermark_offsets(TopicPartition(topic, number), cached=True)[1]
        return max(len(messages), size_bytes // _RECORD_BYTES)

    def _handle_error(self, topic: str, number: int, message: Any) -> None:
        error = message.error()
        if error.fatal():
            raise ServerError(f"Cannot go on reading from Kafka: {error.str()}")
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED and topic:
            if not self._is_catalogue:
                raise ForbiddenTopicError(topic)
            self._cursors[topic].is_unreadable = True  # the client keeps trying
            self._cursors[topic].watch.note_forbidden(self._cursors[topic].has_been_read)
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            truncated = re.search(r"truncation detected.* end offset is (\d+)", error.str())
            self._cursors[topic].refused[number] = int(truncated[1]) if truncated else None
            self._cursors[topic].watch.invalidate()
        elif error.code() == KafkaError._PARTITION_EOF:
            # The current end: past any transaction markers and aborted records, and before an open transaction.
            partition = self._cursors[topic].partitions[number]
            partition.fetched = max(partition.fetched, message.offset())
            partition.high = partition.fetched

    def _take(self) -> list[Record]:
        now = time.monotonic()
        if not all(cursor.is_settled for cursor in self._cursors.values()):
            self._delivered_at = now
            return []
        partitions = {} if self._is_refused() else self._partitions()
        lagging = [key for key, p in partitions.items() if p.fetched < p.end and self._cursors[key[0]].is_fetching]
        if all(self._merge.buffers[key] for key in lagging):
            self._delivered_at = now
        elif now - self._delivered_at > _LAG_WAIT_SECONDS:
            lagging = []
        return self._merge.take(self._poll_records, lagging)

    def _limit_buffers(self) -> None:
        partitions = self._partitions()
        for key, partition in partitions.items():
            buffer = self._merge.buffers[key]
            share = max(_BUFFERED_RECORDS // len(partitions), _POLL_RECORDS)
            fullness = max(len(buffer) / share, buffer.size_bytes * len(partitions) / _BUFFERED_BYTES)
            pause = fullness > (0.5 if partition.paused else 1)
            if pause != partition.paused:
                (self._consumer.pause if pause else self._consumer.resume)([TopicPartition(*key)])
                partition.paused = pause

    def _follow(self, cursor: Cursor, state: TopicState) -> None:
        if state.partitions - state.ranges.keys():
            if cursor.is_recreated(state):
                cursor.watch.invalidate(delay_seconds=0.2)  # its leaders are still being chosen
        else:
            is_stale = cursor.is_recreated(state) and cursor.partitions
            if is_stale or (cursor.refused and not any(self._merge.buffers.values())):
                self._restart()
            offsets = cursor.adopt(state)
            if offsets:
                self._consumer.incremental_assign([TopicPartition(cursor.topic, *pair) for pair in offsets.items()])
                self._delivered_at = time.monotonic()
        cursor.note_ends(state)

    def _restart(self) -> None:
        """Unassign every topic, since they all share the client's queue."""
        self._unassign()
        for cursor in self._cursors.values():
            cursor.restart()
        self._merge.buffers.clear()


def places_before(held: list[Record], places: dict[str, TopicOffsets]) -> dict[str, TopicOffsets]:
    """Move a reader's places back to these records, which were polled last but have not been used yet."""
    for record in reversed(held):
        places[record.topic].offsets[record.partition] = record.offset
    return places


def _shared(headers: Iterable[Any]) -> Iterator[Any]:
    """Equal headers in a row become one object, as every message of a load has the same."""
    return (first for first, equal in groupby(headers) for _ in equal)


def _runs(messages: list[Message]) -> Iterator[tuple[Any, Any, list[Message]]]:
    """Split messages into consecutive runs that share a topic and a partition, and are all records or all errors."""
    kinds = map(type, map(Message.error, messages))
    start = 0
    keys = zip(map(Message.topic, messages), map(Message.partition, messages), kinds, strict=True)
    for (topic, number, _), run in groupby(keys):
        stop = start + len(list(run))
        yield topic, number, messages[start:stop]
        start = stop
