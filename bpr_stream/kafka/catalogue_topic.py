"""Reads a catalogue topic to its end, and sends it items."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from operator import attrgetter
from typing import Any

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition

from bpr_stream.errors import ForbiddenTopicError, ServerError, UnreachableError
from bpr_stream.events.item_mapper import TYPES_HEADER
from bpr_stream.kafka.client import KafkaAdmin, close_consumer, new_client
from bpr_stream.kafka.producer import TUNING, explain, try_produce, wait_for_leaders
from bpr_stream.records import FieldType, Record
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
_POLL_MESSAGES = 1000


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

    def send(
        self,
        messages: Iterable[tuple[str, Message | bytes | None]],
        types: Mapping[str, FieldType] | None = None,
        progress: Callable[[int], None] = lambda _: None,
    ) -> None:
        """Return once Kafka has them all. None is a tombstone. Each of the others tells the trainer these types."""
        if self._producer is None:
            self._admin.create_if_absent(self.name, 1, {"cleanup.policy": "compact"})
            required = {"on_delivery": self._on_delivery, "delivery.report.only.error": True}
            self._producer = new_client(Producer, self._settings, TUNING, required)
            wait_for_leaders(self._producer, self._admin, self.name)
        producer = self._producer
        encode = msgspec.json.encode
        headers = [(TYPES_HEADER, encode(types))] if types else None
        count = 0
        try:
            for count, (item, message) in enumerate(messages, 1):
                if not count % _POLL_MESSAGES:
                    producer.poll(0)
                    progress(count)
                value = encode(message) if type(message) is dict else message
                while not (self._failure or try_produce(producer, self.name, item, value, headers=value and headers)):
                    producer.poll(0.01)
                if self._failure:
                    break
            while producer.flush(0.2):
                pass
            progress(count)
        except KafkaException as error:  # as when this user may write to no topic at all
            self._failure = self._failure or error.args[0]
        if self._failure:
            advice = "Check that the broker is up, that the topic exists and that this user may write to it."
            raise ServerError(
                f"Kafka did not take every item for the topic {self.name}: {explain(self._failure, advice)} "
                "Then load the file again, which sends what is still missing."
            )

    def records(self, progress: Callable[[int], None]) -> Iterable[Record]:
        """All of them, oldest first. Producers that partition differently put one id into several partitions."""
        records = self._by_partition(progress)
        return (
            sorted(records, key=attrgetter("time_ms"))
            if self._admin.partition_counts.get(self.name, 0) > 1
            else records
        )

    def _by_partition(self, progress: Callable[[int], None]) -> Iterator[Record]:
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
