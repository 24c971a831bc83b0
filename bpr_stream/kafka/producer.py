"""Sends events to the event topic, in the default JSON format and keyed by user, and messages to the control topic."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from itertools import repeat
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException, Producer

from bpr_stream.background import in_background
from bpr_stream.errors import ServerError, SettingsError, UnreachableError
from bpr_stream.events.control import as_message
from bpr_stream.events.paths import parse
from bpr_stream.kafka.client import KafkaAdmin, new_client
from bpr_stream.records import ControlOp, RawEvents
from bpr_stream.settings import Settings

TUNING = {
    "partitioner": "murmur2_random",  # Java's, so that a user's events from any producer share a partition
    "enable.idempotence": True,
    # If a partition refuses a producer's first batch, as while its leader changes, and takes the second, librdkafka
    # concludes that both were stored. The first is then lost with no error.
    "max.in.flight": 1,
    "compression.type": "lz4",
    "delivery.timeout.ms": 30_000,
    "topic.metadata.propagation.max.ms": 5000,
}
_LEADERS_SECONDS = 5
_RELAY_SECONDS = 2
_REFUSED_COMPRESSION = (KafkaError.UNSUPPORTED_COMPRESSION_TYPE, KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT)


class _Message(msgspec.Struct, omit_defaults=True):
    user: str
    item: str
    event: str | None = None
    timestamp: str | None = None


def _at_path(text: str, value: Any) -> Any:
    """The least object in which this path leads to the value."""
    scope, last = parse(text, "lists.match")
    steps = [step for part in scope for step in (*part, 0)] + list(last)
    if steps[0] in _Message.__struct_fields__:
        raise SettingsError(
            f"`match` names the path {text!r}, but the messages that are sent use {steps[0]!r} themselves. "
            "Give the file's column and the path another name."
        )
    for step in reversed(steps):
        value = [None] * step + [value] if isinstance(step, int) else {step: value}
    return value


def explain(failure: KafkaError, usual_advice: str) -> str:
    """A failed delivery's cause, and the way out."""
    if failure.code() in _REFUSED_COMPRESSION:
        return f"{failure.str()}. Set kafka.options.compression.type=none: some brokers, like Event Hubs, refuse lz4."
    return f"{failure.str()}. {usual_advice}"


def wait_for_leaders(producer: Producer, admin: KafkaAdmin, topic: str) -> None:
    """Call this before the first message. It gives up after some seconds, and sending then reports the cause.

    A new topic is announced before its partitions are ready, and those refuse what is sent meanwhile.
    """
    deadline = time.monotonic() + _LEADERS_SECONDS
    while time.monotonic() < deadline:
        try:
            producer.list_topics(topic, timeout=_LEADERS_SECONDS)  # this creates it, where the broker allows that
            for state in admin.describe_topic(topic):
                if time.monotonic() > deadline or (state and state.partitions == state.ranges.keys()):
                    return
                time.sleep(0.005)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                return
        time.sleep(0.05)


def try_produce(producer: Producer, topic: str, key: Any, value: Any, time_ms: int = 0, headers: Any = None) -> bool:
    """False while the producer's queue is full. A message with no time is dated now."""
    try:
        producer.produce(topic, value, key, timestamp=time_ms, headers=headers)
    except BufferError:
        return False
    except KafkaException:
        producer.poll(0.2)  # `produce` says only that an error was fatal, and this raises the error itself
        raise
    return True


@contextmanager
def fatal_errors() -> Iterator[None]:
    """Report a producer's fatal errors, which any call may raise: as when it may write to no topic and gets no id."""
    try:
        yield
    except KafkaException as error:
        raise ServerError(
            f"Kafka did not take the messages: {error.args[0].str()}. Check that this user may write to the topic."
        ) from None


class EventProducer:
    """Sends the events of `send` and of the demo."""

    def __init__(self, settings: Settings) -> None:
        self._admin = KafkaAdmin(settings)
        obstacle = self._admin.obstacle()
        if obstacle:
            raise UnreachableError(obstacle)
        self._topic = settings.kafka.topic
        self._market_path = settings.lists.market_path
        self._failure: KafkaError | None = None
        self._failed = 0
        self._sent = 0
        required = {"on_delivery": self._on_delivery, "delivery.report.only.error": True}
        self._producer = new_client(Producer, settings, TUNING, required)

    @fatal_errors()
    def send(self, events: RawEvents, with_times: bool = True) -> None:
        # ISO 8601, as the unit of a Unix time is told by its size, which misreads the early 1970s.
        moments = events.times_us.astype("datetime64[us]").astype(str).tolist()
        markets = {
            market: _at_path(self._market_path, market)
            for market in set(events.markets)
            if market and self._market_path
        }
        rows = zip(events.users, events.items, events.types, moments, events.markets or repeat(None), strict=False)
        for user, item, name, moment, market in rows:
            message = _Message(user, item, name, f"{moment}Z" if with_times else None)
            self._produce(user, msgspec.to_builtins(message) | markets[market] if market in markets else message)
        self._producer.poll(0)
        self._check()

    @fatal_errors()
    def send_messages(self, messages: Iterable[Mapping[str, Any]]) -> None:
        """Each goes as it is, keyed by its `user`."""
        for message in messages:
            self._produce(message["user"], message)

    def _produce(self, user: str, message: object) -> None:
        if not self._sent:
            wait_for_leaders(self._producer, self._admin, self._topic)
        value = msgspec.json.encode(message)
        while not try_produce(self._producer, self._topic, user, value):
            self._producer.poll(0.01)
            self._check()
        self._sent += 1

    @fatal_errors()
    def flush(self) -> None:
        """Return once the broker has confirmed every event."""
        while self._producer.flush(0.2):
            pass
        self._check()

    def _on_delivery(self, error: KafkaError | None, message: Any) -> None:
        self._failure = self._failure or error
        self._failed = self._failed + 1

    def _check(self) -> None:
        if self._failure:
            advice = "Check that the broker is up, that the topic exists, and that this user may write to it."
            raise ServerError(
                f"Kafka did not take {self._failed:,} of the first {self._sent:,} events for the topic "
                f"{self._topic}: {explain(self._failure, advice)}"
            )


class ControlSender:
    """Sends control messages, and notes the offsets that they reach."""

    def __init__(self, settings: Settings) -> None:
        self.topic = settings.kafka.control_topic
        self._admin = KafkaAdmin(settings)
        self.ends: dict[int, int] = {}  # by partition: the offset after the last message that Kafka has confirmed
        self._failure: KafkaError | None = None
        self._settings = settings
        self._producer: Producer | None = None

    def send(self, ops: Iterable[ControlOp]) -> None:
        """Return once Kafka has them all. A message with no time is dated now."""
        if self._producer is None:
            # One partition keeps all control messages in sequence, and compaction keeps them for a rebuild.
            self._admin.create_if_absent(self.topic, 1, {"cleanup.policy": "compact"})
            self._producer = new_client(Producer, self._settings, TUNING, {"on_delivery": self._on_delivery})
            wait_for_leaders(self._producer, self._admin, self.topic)
        try:
            self._produce(self._producer, ops)
        except KafkaException as error:  # as when this user may write to no topic at all
            self._failure = error.args[0]
        failure = self._failure
        self._failure = None
        if failure:
            self._producer = None  # it may be unusable now
            advice = "Check that the topic exists and that this user may write to it."
            raise ServerError(
                f"Kafka did not take every control message for the topic {self.topic}: {explain(failure, advice)} "
                "Control messages are safe to repeat."
            )

    def _produce(self, producer: Producer, ops: Iterable[ControlOp]) -> None:
        for op in ops:
            key, value = as_message(op)
            while not (self._failure or try_produce(producer, self.topic, key, value, max(0, op.time_us // 1000))):
                producer.poll(0.01)
            if self._failure:
                break
        while producer.flush(0.2):
            pass

    def _on_delivery(self, error: KafkaError | None, message: Any) -> None:
        if error:
            self._failure = error
        else:
            self.ends[message.partition()] = message.offset() + 1


class Relay:
    """Sends control messages for a trainer, which must keep up its heartbeat and so cannot wait long for Kafka."""

    def __init__(self, sender: ControlSender) -> None:
        self._sender = sender
        self._sending: tuple[Future[None], set[ControlOp]] | None = None

    def __call__(self, ops: Sequence[ControlOp]) -> None:
        """Raises ServerError unless Kafka confirms them all soon. The next call goes on waiting for the same send."""
        self._sending = self._sending or (in_background(lambda: self._sender.send(ops)), set(ops))
        sending, sent = self._sending
        if wait([sending], _RELAY_SECONDS).not_done:
            raise ServerError(f"Kafka has not yet taken the merges for the topic {self._sender.topic}.")
        self._sending = None
        sending.result()
        others = [op for op in ops if op not in sent]
        if others:
            self(others)
