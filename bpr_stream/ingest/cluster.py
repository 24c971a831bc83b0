"""Settings in, Kafka clients out; and what the cluster says of a topic."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from bpr_stream.errors import ServerError, SettingsError, UnreachableError
from bpr_stream.ingest.gaps import TopicState
from bpr_stream.ingest.redaction import without_secrets
from bpr_stream.settings import Settings

KafkaClient = TypeVar("KafkaClient")

REQUEST_SECONDS = 5
_CONNECT_SECONDS = (2, 6)  # a refused login shows after the first try
_ADMIN_DEFAULTS = {"reconnect.backoff.max.ms": 2000}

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
        raise SettingsError(f"kafka.options: {without_secrets(error.args[0].str(), options)}") from None


class Cluster:
    def __init__(self, settings: Settings, shard: tuple[int, int] = (0, 1)) -> None:
        """Surveys cover the partitions p with p % S == s, of the shard (s, S)."""
        self.address, self._shard = ",".join(settings.kafka.brokers), shard
        self._last_problem: str | None = None
        self._is_login_refused = False
        self.partition_counts: dict[str, int] = {}  # by topic, as of the last `obstacle`
        self._admin = new_client(AdminClient, settings, _ADMIN_DEFAULTS, {"error_cb": self._note})
        level = settings.kafka.options.get("isolation.level")
        self._isolation = IsolationLevel[level.get_secret_value().upper() if level else "READ_COMMITTED"]

    def obstacle(self) -> str | None:
        """Connect, or say after some seconds why that fails. Raises ServerError if the login is refused."""
        for seconds in _CONNECT_SECONDS:
            try:
                topics = self._admin.list_topics(timeout=seconds).topics
                self.partition_counts = {name: len(topic.partitions) for name, topic in topics.items()}
                return None
            except KafkaException:
                problem = self.problem() or "it does not answer, or expects another security.protocol"
            if self._is_login_refused:
                raise ServerError(f"Kafka at {self.address} refused the login: {problem}. Check kafka.options.sasl.")
        return f"Cannot reach Kafka at {self.address}: {problem}"

    def create_if_absent(self, name: str, partitions: int, config: dict[str, str]) -> None:
        """Where that is not allowed, the broker may still create the topic at its first message."""
        if obstacle := self.obstacle():
            raise UnreachableError(obstacle)
        if name not in self.partition_counts:
            with suppress(KafkaException):
                topic = NewTopic(name, partitions, config=config)
                self._admin.create_topics([topic], request_timeout=REQUEST_SECONDS)[name].result()

    def problem(self) -> str | None:
        """The client's latest complaint, if it has made one since the last answer."""
        self._admin.poll(0)
        return self._last_problem

    def survey(self, name: str) -> Iterator[TopicState | None]:
        """None for as long as answers are awaited, then the topic's state. Raises KafkaException."""
        self._admin.poll(0)
        topics = TopicCollection([name])
        described = self._admin.describe_topics(topics, request_timeout=REQUEST_SECONDS)[name]
        while not described.done():
            yield None
        topic, self._last_problem = described.result(), None
        ours = [partition for partition in topic.partitions if partition.id % self._shard[1] == self._shard[0]]
        led = [TopicPartition(name, partition.id) for partition in ours if partition.leader]
        lows, highs = (self._offsets(led, spec) if led else {} for spec in (OffsetSpec.earliest(), OffsetSpec.latest()))
        while not all(answer.done() for answer in (*lows.values(), *highs.values())):
            yield None
        ranges = {}
        for number in lows:
            if not (lows[number].exception() or highs[number].exception()):
                low, high = lows[number].result().offset, highs[number].result().offset
                ranges[number] = range(low, max(low, high))
        yield TopicState(str(topic.topic_id), frozenset(partition.id for partition in ours), ranges)

    def _offsets(self, partitions: Iterable[TopicPartition], spec: OffsetSpec) -> dict[int, Future[Any]]:
        request = dict.fromkeys(partitions, spec)
        answers = self._admin.list_offsets(request, isolation_level=self._isolation, request_timeout=REQUEST_SECONDS)
        return {place.partition: answer for place, answer in answers.items()}

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_problem = re.sub(r"^\S+: | \(after .*", "", error.str())
            self._is_login_refused = error.code() == KafkaError._AUTHENTICATION and "Disconnected" not in error.str()
