"""Reads what a catalogue topic now says of each item, and sends it the items that differ."""

import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition

from bpr_stream.errors import ForbiddenTopicError, RejectedError, ServerError, UnreachableError
from bpr_stream.events.decoding import decode
from bpr_stream.events.fields import for_people
from bpr_stream.events.item_mapper import ItemMapper
from bpr_stream.events.items import OWN_ID
from bpr_stream.kafka.client import KafkaAdmin, close_consumer, new_client
from bpr_stream.kafka.producer import TUNING, explain, try_produce, wait_for_leaders
from bpr_stream.model.catalogue import Catalogue
from bpr_stream.model.ids import Ids
from bpr_stream.records import Record
from bpr_stream.settings import Settings

Message = dict[str, Any]

_SILENCE_SECONDS = 30
_DEFAULTS = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10, "isolation.level": "read_committed"}
_REQUIRED = {
    "enable.auto.commit": False,
    "allow.auto.create.topics": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
}
_canonical = msgspec.json.Encoder(order="sorted").encode


class CatalogueTopic:
    """One of the catalogue's topics, for the `catalogue` commands."""

    def __init__(self, settings: Settings, name: str) -> None:
        self.name = name
        self._settings = settings
        self._admin = KafkaAdmin(settings)
        obstacle = self._admin.obstacle()
        if obstacle:
            raise UnreachableError(obstacle)
        self._producer: Producer | None = None
        self._failure: KafkaError | None = None

    def digests(self, progress: Callable[[int], None]) -> dict[str, int]:
        """The `digest` of each item's latest message. Another producer's is first put as we would send it."""
        mapper = ItemMapper(self._settings, Catalogue(Ids()))
        digests = dict[str, int]()
        times = dict[str, int]()
        has_partitions = self._admin.partition_counts.get(self.name, 0) > 1
        for record in self.records(progress):
            item, message = _own_message(record, digests) or _other_message(record, mapper)
            if not item or record.time_ms < times.get(item, record.time_ms):
                continue
            if has_partitions:  # producers that partition differently put one id into several
                times[item] = record.time_ms
            if message is None:
                digests.pop(item, None)
            else:
                digests[item] = digest(message)
        return digests

    def send(self, messages: Iterable[tuple[str, Message | None]]) -> None:
        """Return once Kafka has them all. None is a tombstone."""
        if self._producer is None:
            self._admin.create_if_absent(self.name, 1, {"cleanup.policy": "compact"})
            required = {"on_delivery": self._on_delivery, "delivery.report.only.error": True}
            self._producer = new_client(Producer, self._settings, TUNING, required)
            wait_for_leaders(self._producer, self._admin, self.name)
        producer = self._producer
        encode = msgspec.json.encode
        try:
            for number, (item, message) in enumerate(messages):
                if not number % 1000:
                    producer.poll(0)
                while not (self._failure or try_produce(producer, self.name, item, message and encode(message))):
                    producer.poll(0.01)
                if self._failure:
                    break
            while producer.flush(0.2):
                pass
        except KafkaException as error:  # as when this user may write to no topic at all
            self._failure = self._failure or error.args[0]
        if self._failure:
            advice = "Check that the broker is up, that the topic exists and that this user may write to it."
            raise ServerError(
                f"Kafka did not take every item for the topic {self.name}: {explain(self._failure, advice)} "
                "Then load the file again, which sends what is still missing."
            )

    def records(self, progress: Callable[[int], None]) -> Iterator[Record]:
        """Every partition to its end, without joining a group. Within one, the times never fall."""
        waiting = set(range(self._admin.partition_counts.get(self.name, 0)))
        if not waiting:
            return
        required = _REQUIRED | {"group.id": self._settings.consumer_group}  # the client insists on one
        consumer = new_client(Consumer, self._settings, _DEFAULTS, required)
        times = defaultdict[int, int](int)
        count = 0
        heard_at = time.monotonic()
        problem = "the broker does not answer"
        with ExitStack() as stack:
            stack.callback(close_consumer, consumer)
            consumer.assign([TopicPartition(self.name, number, OFFSET_BEGINNING) for number in waiting])
            while waiting:
                records: list[Any] = consumer.consume(500, 0.05)
                before = count, len(waiting)
                for record in records:
                    number = record.partition()
                    error = record.error()
                    if not error:
                        count = count + 1
                        times[number] = max(times[number], record.timestamp()[1])
                        position = times[number], number, record.offset()
                        yield Record(*position, record.value(), self.name, record.headers(), record.key())
                    elif error.code() == KafkaError._PARTITION_EOF:
                        waiting.discard(number)
                    elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                        raise ForbiddenTopicError(self.name)
                    else:
                        problem = error.str()
                progress(count)
                if before != (count, len(waiting)):
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > _SILENCE_SECONDS:
                    raise ServerError(f"Cannot read the topic {self.name} to its end: {problem}. Try again.")

    def _on_delivery(self, error: KafkaError | None, message: Any) -> None:
        self._failure = self._failure or error


def digest(message: Mapping[str, Any]) -> int:
    """Equal for equal messages, however they were spelled, within this process."""
    return hash(_canonical(message))


def _own_message(record: Record, known: Container[str]) -> tuple[str, Message | None] | None:
    """A message as we send them is compared as it stands, which is much faster than checking its fields."""
    with suppress(RejectedError, UnicodeDecodeError):
        item = (record.key or b"").decode()
        message = None if record.value is None else decode(record.value)
        if item in known if message is None else message.get(OWN_ID) == item:
            return item, message
    return None


def _other_message(record: Record, mapper: ItemMapper) -> tuple[str, Message | None]:
    """The id is empty for a record that the trainer would skip."""
    mapped = mapper.map([record])
    for item, fields, _ in mapped.updates:
        return item, None if fields is None else for_people(fields, mapped.types) | {OWN_ID: item}
    return "", None
