"""Events in, messages on the topic out: the contract's plain format, keyed by user."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException, Producer

from bpr_stream.errors import ServerError, UnreachableError
from bpr_stream.ingest.cluster import Cluster, new_client
from bpr_stream.records import RawEvents
from bpr_stream.settings import Settings

TUNING = {
    "partitioner": "murmur2_random",  # Java's, so that a user's events from any producer share a partition
    "enable.idempotence": True,
    "compression.type": "lz4",
    "delivery.timeout.ms": 30_000,
    "topic.metadata.propagation.max.ms": 10_000,
}


class _Message(msgspec.Struct, omit_defaults=True):
    user: str
    item: str
    event: str | None = None
    timestamp: str | None = None


@contextmanager
def fatal_errors() -> Iterator[None]:
    """A producer raises these from any call. One that may write to no topic at all gets no further than its id."""
    try:
        yield
    except KafkaException as error:
        raise ServerError(
            f"Kafka did not take the messages: {error.args[0].str()}. Check that this user may write to the topic."
        ) from None


class EventProducer:
    def __init__(self, settings: Settings) -> None:
        if obstacle := Cluster(settings).obstacle():
            raise UnreachableError(obstacle)
        self._topic = settings.kafka.topic
        self._failure: KafkaError | None = None
        self._failed = self._sent = 0
        required = {"on_delivery": self._note, "delivery.report.only.error": True}
        self._producer = new_client(Producer, settings, TUNING, required)

    @fatal_errors()
    def send(self, events: RawEvents, with_times: bool = True) -> None:
        # ISO 8601, as the unit of a Unix time is told by its size, which misreads the early 1970s.
        moments = events.times_us.astype("datetime64[us]").astype(str).tolist()
        for user, item, name, moment in zip(events.users, events.items, events.types, moments, strict=True):
            value = msgspec.json.encode(_Message(user, item, name, f"{moment}Z" if with_times else None))
            while not self._try(value, user):
                self._producer.poll(0.01)
                self._check()
        self._producer.poll(0)
        self._check()

    @fatal_errors()
    def flush(self) -> None:
        """Return once the broker has confirmed every event."""
        while self._producer.flush(0.2):
            pass
        self._check()

    def _try(self, value: bytes, key: str) -> bool:
        try:
            self._producer.produce(self._topic, value, key)
        except BufferError:
            return False
        self._sent += 1
        return True

    def _note(self, error: KafkaError | None, message: Any) -> None:
        self._failure, self._failed = self._failure or error, self._failed + 1

    def _check(self) -> None:
        if self._failure:
            raise ServerError(
                f"Kafka did not take {self._failed:,} of the first {self._sent:,} events for the topic "
                f"{self._topic}: {self._failure.str()}. Check that the broker is up, that the topic exists, "
                "and that this user may write to it."
            )
