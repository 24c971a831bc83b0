"""Orders in, messages on the control topic out."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from bpr_stream.errors import ServerError
from bpr_stream.ingest.cluster import Cluster, in_background, new_client
from bpr_stream.ingest.orders import as_message
from bpr_stream.ingest.producer import TUNING
from bpr_stream.records import Order
from bpr_stream.settings import Settings

_RELAY_SECONDS = 2


class OrderSender:
    def __init__(self, settings: Settings) -> None:
        self.topic, self._cluster = settings.kafka.control_topic, Cluster(settings)
        self.ends: dict[int, int] = {}  # by partition: the offset after the last order that Kafka has confirmed
        self._failure: KafkaError | None = None
        self._settings = settings
        self._producer: Producer | None = None

    def send(self, orders: Iterable[Order]) -> None:
        """Return once Kafka has them all. An order with no time is dated now."""
        if self._producer is None:
            # One partition keeps all orders in sequence, and compaction keeps them for a rebuild.
            self._cluster.create_if_absent(self.topic, 1, {"cleanup.policy": "compact"})
            self._producer = new_client(Producer, self._settings, TUNING, {"on_delivery": self._note})
        try:
            self._produce(self._producer, orders)
        except KafkaException as error:  # as when this user may write to no topic at all
            self._failure = error.args[0]
        failure, self._failure = self._failure, None
        if failure:
            self._producer = None  # it may be of no more use
            raise ServerError(
                f"Kafka did not take every order for the topic {self.topic}: {failure.str()}. Check that the topic "
                "exists and that this user may write to it. Orders are safe to repeat."
            )

    def _produce(self, producer: Producer, orders: Iterable[Order]) -> None:
        for order in orders:
            key, value = as_message(order)
            while len(producer) >= 10_000:
                producer.poll(0.01)
            if self._failure:
                break
            producer.produce(self.topic, value, key, timestamp=max(0, order.time_us // 1000))
        while producer.flush(0.2):
            pass

    def _note(self, error: KafkaError | None, message: Any) -> None:
        if error:
            self._failure = error
        else:
            self.ends[message.partition()] = message.offset() + 1


class Relay:
    """Sends orders for a trainer, which must keep up its heartbeat and so cannot wait long for Kafka."""

    def __init__(self, sender: OrderSender) -> None:
        self._sender = sender
        self._sending: tuple[Future[None], set[Order]] | None = None

    def __call__(self, orders: Sequence[Order]) -> None:
        """Raises ServerError unless Kafka soon has them all. The next call takes up the wait."""
        self._sending = self._sending or (in_background(lambda: self._sender.send(orders)), set(orders))
        sending, sent = self._sending
        if wait([sending], _RELAY_SECONDS).not_done:
            raise ServerError(f"Kafka has not yet taken the merges for the topic {self._sender.topic}.")
        self._sending = None
        sending.result()
        if others := [order for order in orders if order not in sent]:
            self(others)
