"""Settings in, Kafka clients out; and what the cluster says of a topic."""

import logging
import re
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from bpr_stream.errors import ServerError, SettingsError
from bpr_stream.settings import Settings

KafkaClient = TypeVar("KafkaClient")

REQUEST_SECONDS = 5
_CONNECT_SECONDS = 8

# librdkafka repeats itself during an outage. The services report one in a single line.
_client_log = logging.getLogger("bpr_stream.librdkafka")
_client_log.addHandler(logging.NullHandler())
_client_log.propagate = False


def new_client(
    kind: Callable[[dict[str, Any]], KafkaClient],
    settings: Settings,
    defaults: dict[str, Any] | None = None,
    required: dict[str, Any] | None = None,
) -> KafkaClient:
    """The user's `kafka.options` replace our defaults, but not what correctness requires."""
    options = {key: value.get_secret_value() for key, value in settings.kafka.options.items()}
    base = {
        "bootstrap.servers": ",".join(settings.kafka.brokers),
        "client.id": "bpr-stream",
        "logger": _client_log,
    }
    try:
        return kind(base | (defaults or {}) | options | (required or {}))
    except KafkaException as error:
        raise SettingsError(f"kafka.options: {_without_secrets(error.args[0].str(), options)}") from None


def _without_secrets(text: str, options: dict[str, str]) -> str:
    for key, value in options.items():
        if value and re.search("password|secret|key|jaas|config", key):
            text = text.replace(value, "***")
    return text


class Cluster:
    def __init__(self, settings: Settings) -> None:
        """Connects, or says why it cannot."""
        self.address, self._topic = ",".join(settings.kafka.brokers), settings.kafka.topic
        self._last_problem = "it does not answer"
        self._admin = new_client(AdminClient, settings, required={"error_cb": self._note})
        try:
            self._admin.list_topics(timeout=_CONNECT_SECONDS)
        except KafkaException:
            raise ServerError(
                f"Cannot reach Kafka at {self.address}: {self.problem()}. Start it, or check --kafka and kafka.options."
            ) from None

    def problem(self) -> str:
        self._admin.poll(0)
        return self._last_problem

    def describe(self) -> Future[Any]:
        self._admin.poll(0)
        topics = TopicCollection([self._topic])
        answer: Future[Any] = self._admin.describe_topics(topics, request_timeout=REQUEST_SECONDS)[self._topic]
        return answer

    def ranges(self, partitions: Collection[int]) -> dict[int, tuple[int, int]]:
        """Each partition's earliest offset, and the one after its latest."""
        low, high = (self._offsets(partitions, spec) for spec in (OffsetSpec.earliest(), OffsetSpec.latest()))
        return {partition: (low[partition], high[partition]) for partition in partitions}

    def _offsets(self, partitions: Collection[int], spec: OffsetSpec) -> dict[int, int]:
        request = {TopicPartition(self._topic, partition): spec for partition in partitions}
        answers = self._admin.list_offsets(request, request_timeout=REQUEST_SECONDS)
        return {place.partition: answer.result().offset for place, answer in answers.items()}

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_problem = re.sub(r"^\S+: | \(after .*", "", error.str())
