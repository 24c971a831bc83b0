"""Orders in, messages on the control topic out."""

from collections.abc import Iterable
from typing import Any

from confluent_kafka import KafkaError, Producer

from bpr_stream.errors import ServerError
from bpr_stream.ingest.cluster import Cluster, new_client
from bpr_stream.ingest.orders import as_message
from bpr_stream.ingest.producer import TUNING
from bpr_stream.records import Order
from bpr_stream.settings import Settings


class OrderSender:
    def __init__(self, settings: Settings) -> None:
        self.topic, self._cluster = settings.kafka.control_topic, Cluster(settings)
        self.ends: dict[int, int] = {}  # by partition: the offset after the last order that Kafka has confirmed
        self._failure: KafkaError | None = None
        self._producer = new_client(Producer, settings, TUNING, {"on_delivery": self._note})
        self._has_topic = False

    def send(self, orders: Iterable[Order]) -> None:
        """Return once Kafka has them all. An order with no time is dated now."""
        if not self._has_topic:
            # One partition keeps all orders in sequence, and compaction keeps them for a rebuild.
            self._cluster.create_if_absent(self.topic, 1, {"cleanup.policy": "compact"})
        for order in orders:
            key, value = as_message(order)
            while len(self._producer) >= 10_000:
                self._producer.poll(0.01)
            if self._failure:
                break
            self._producer.produce(self.topic, value, key, timestamp=max(0, order.time_us // 1000))
        while self._producer.flush(0.2):
            pass
        failure, self._failure = self._failure, None
        self._has_topic = not failure
        if failure:
            raise ServerError(
                f"Kafka did not take every order for the topic {self.topic}: {failure.str()}. Check that the topic "
                "exists and that this user may write to it. Orders are safe to repeat."
            )

    def _note(self, error: KafkaError | None, message: Any) -> None:
        if error:
            self._failure = error
        else:
            self.ends[message.partition()] = message.offset() + 1
