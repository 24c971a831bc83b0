"""Events in, messages on the topic out: the contract's plain format, keyed by user.

Orders in, messages on the control topic out.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException, Producer

from bpr_stream.errors import ServerError, UnreachableError
from bpr_stream.events.control import as_message
from bpr_stream.kafka.client import KafkaAdmin, in_background, new_client
from bpr_stream.records import ControlOp, RawEvents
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
        if obstacle := KafkaAdmin(settings).obstacle():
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


_RELAY_SECONDS = 2


class ControlSender:
    def __init__(self, settings: Settings) -> None:
        self.topic, self._admin = settings.kafka.control_topic, KafkaAdmin(settings)
        self.ends: dict[int, int] = {}  # by partition: the offset after the last order that Kafka has confirmed
        self._failure: KafkaError | None = None
        self._settings = settings
        self._producer: Producer | None = None

    def send(self, ops: Iterable[ControlOp]) -> None:
        """Return once Kafka has them all. An order with no time is dated now."""
        if self._producer is None:
            # One partition keeps all orders in sequence, and compaction keeps them for a rebuild.
            self._admin.create_if_absent(self.topic, 1, {"cleanup.policy": "compact"})
            self._producer = new_client(Producer, self._settings, TUNING, {"on_delivery": self._note})
        try:
            self._produce(self._producer, ops)
        except KafkaException as error:  # as when this user may write to no topic at all
            self._failure = error.args[0]
        failure, self._failure = self._failure, None
        if failure:
            self._producer = None  # it may be of no more use
            raise ServerError(
                f"Kafka did not take every order for the topic {self.topic}: {failure.str()}. Check that the topic "
                "exists and that this user may write to it. Orders are safe to repeat."
            )

    def _produce(self, producer: Producer, ops: Iterable[ControlOp]) -> None:
        for op in ops:
            key, value = as_message(op)
            while len(producer) >= 10_000:
                producer.poll(0.01)
            if self._failure:
                break
            producer.produce(self.topic, value, key, timestamp=max(0, op.time_us // 1000))
        while producer.flush(0.2):
            pass

    def _note(self, error: KafkaError | None, message: Any) -> None:
        if error:
            self._failure = error
        else:
            self.ends[message.partition()] = message.offset() + 1


class Relay:
    """Sends orders for a trainer, which must keep up its heartbeat and so cannot wait long for Kafka."""

    def __init__(self, sender: ControlSender) -> None:
        self._sender = sender
        self._sending: tuple[Future[None], set[ControlOp]] | None = None

    def __call__(self, ops: Sequence[ControlOp]) -> None:
        """Raises ServerError unless Kafka soon has them all. The next call takes up the wait."""
        self._sending = self._sending or (in_background(lambda: self._sender.send(ops)), set(ops))
        sending, sent = self._sending
        if wait([sending], _RELAY_SECONDS).not_done:
            raise ServerError(f"Kafka has not yet taken the merges for the topic {self._sender.topic}.")
        self._sending = None
        sending.result()
        if others := [op for op in ops if op not in sent]:
            self(others)
