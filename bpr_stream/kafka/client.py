"""Creates Kafka clients from the settings, and asks the cluster about its topics."""

import logging
import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec, ResourceType

from bpr_stream.background import in_background
from bpr_stream.errors import ServerError, SettingsError, UnreachableError
from bpr_stream.kafka.gaps import TopicState
from bpr_stream.kafka.msk import iam_options
from bpr_stream.kafka.stranded import StrandedWatch, has_connection
from bpr_stream.settings import Settings
from bpr_stream.text.safe import without_secrets

KafkaClient = TypeVar("KafkaClient")
Answers = dict[Any, Future[Any]]

REQUEST_SECONDS = 5
_CONNECT_SECONDS = (2, 6)  # a refused login shows after the first try
_ASK_AGAIN_SECONDS = 1.0
_CLOSE_SECONDS = 1.5

# A broker that has gone silent closes no connection. Only fresh metadata tells a client who leads in its place.
_DEFAULTS = {"client.id": "bpr-stream", "reconnect.backoff.max.ms": 2000, "topic.metadata.refresh.interval.ms": 3000}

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
    base = _DEFAULTS | {"bootstrap.servers": ",".join(settings.kafka.brokers), "logger": _client_log}
    if settings.kafka.aws_region:
        base |= iam_options(settings.kafka.aws_region, options)
    try:
        return kind(base | (defaults or {}) | options | (required or {}))
    except KafkaException as error:
        raise SettingsError(f"kafka.options: {without_secrets(error.args[0].str(), options)}") from None


def close_consumer(consumer: Consumer) -> None:
    """Close with a time limit: librdkafka waits for the group's coordinator, for ever if that broker is gone."""
    wait([in_background(consumer.close)], _CLOSE_SECONDS)


class KafkaAdmin:
    """Asks the cluster about its topics, and creates them."""

    def __init__(self, settings: Settings, shard: tuple[int, int] = (0, 1)) -> None:
        """For the shard (s, S), `describe_topic` covers the partitions p with p % S == s."""
        self.address = ",".join(settings.kafka.brokers)
        self._shard = shard
        self._last_problem: str | None = None
        self._is_login_refused = False
        self._was_unreachable = False
        self._login = "kafka.aws_region and the IAM policy" if settings.kafka.aws_region else "kafka.options.sasl"
        self.partition_counts: dict[str, int] = {}  # by topic, as of the last `obstacle`
        required = {"error_cb": self._on_error, "allow.auto.create.topics": False}
        self._new_admin = partial(new_client, AdminClient, settings, required=required)
        self._admin = self._new_admin()
        self._stranded = StrandedWatch()
        level = settings.kafka.options.get("isolation.level")
        self._isolation = IsolationLevel[level.get_secret_value().upper() if level else "READ_COMMITTED"]

    def obstacle(self) -> str | None:
        """Connect and return None, or after some seconds the reason for failing. A refused login raises ServerError."""
        if self._was_unreachable:  # it may be stranded
            self._replace_client()
        for seconds in _CONNECT_SECONDS:
            try:
                topics = self._admin.list_topics(timeout=seconds).topics
                self.partition_counts = {name: len(topic.partitions) for name, topic in topics.items()}
                return None
            except KafkaException:
                problem = self.problem() or "it does not answer, or expects another security.protocol"
            if self._is_login_refused:
                raise ServerError(f"Kafka at {self.address} refused the login: {problem}. Check {self._login}.")
        self._was_unreachable = True
        return f"Cannot reach Kafka at {self.address}: {problem}"

    def renew_metadata(self, topic: str) -> bool:
        """Returns whether any broker could be asked. An answer that comes too late for this call still counts."""
        is_connected = has_connection(self._admin, topic, wait_seconds=0.02)
        if self._stranded.is_stranded(lambda: not is_connected):
            self._replace_client()
        return is_connected

    def create_if_absent(self, name: str, partitions: int, config: dict[str, str]) -> None:
        """Create the topic. If this user may not, the broker may still create it at its first message."""
        obstacle = self.obstacle()
        if obstacle:
            raise UnreachableError(obstacle)
        if name not in self.partition_counts:
            topics = [NewTopic(name, partitions, config=config)]
            for _ in self._ask(name, lambda: self._admin.create_topics(topics, request_timeout=REQUEST_SECONDS)):
                time.sleep(0.01)

    def topic_config(self, topic: str, name: str) -> str | None:
        """None if Kafka does not tell, as to a user who lacks the right DescribeConfigs."""
        resource = ConfigResource(ResourceType.TOPIC, topic)
        with suppress(KafkaException, KeyError):
            answers = self._admin.describe_configs([resource], request_timeout=REQUEST_SECONDS)
            return str(answers[resource].result()[name].value)
        return None

    def problem(self) -> str | None:
        """The client's latest error, if there has been one since Kafka last answered."""
        self._admin.poll(0)
        return self._last_problem

    def describe_topic(self, name: str) -> Iterator[TopicState | None]:
        """Yield None while waiting for Kafka, then the topic's state. Raises KafkaException."""
        self._admin.poll(0)
        topics = TopicCollection([name])
        answer = yield from self._ask(
            name, lambda: self._admin.describe_topics(topics, request_timeout=REQUEST_SECONDS)
        )
        topic = answer[name].result()
        self._last_problem = None
        ours = [partition for partition in topic.partitions if partition.id % self._shard[1] == self._shard[0]]
        led = [TopicPartition(name, partition.id) for partition in ours if partition.leader]
        ends = yield from self._ask(name, lambda: self._ends(led))
        ranges = {}
        for number in (each.partition for each in led):
            low = ends[number, "low"]
            high = ends[number, "high"]
            if not (low.exception() or high.exception()):
                ranges[number] = range(low.result().offset, max(low.result().offset, high.result().offset))
        yield TopicState(str(topic.topic_id), frozenset(partition.id for partition in ours), ranges)

    def _ask(self, topic: str, request: Callable[[], Answers]) -> Generator[None, None, Answers]:
        """Yield None until the request has its answers, which may be errors, and then return them.

        An admin request goes to the one broker that the cached metadata names, even if that broker is dead. So while
        no answer comes, renew the metadata and ask again. The first request to end counts.
        """
        asked = [request()]
        asked_at = time.monotonic()
        while not (ended := [each for each in asked if all(answer.done() for answer in each.values())]):
            yield None
            if time.monotonic() - asked_at > _ASK_AGAIN_SECONDS:
                self.renew_metadata(topic)
                asked = [*asked, request()]
                asked_at = time.monotonic()
        if any(answer.exception() for answer in ended[-1].values()):
            self.renew_metadata(topic)
        return ended[-1]

    def _replace_client(self) -> None:
        with suppress(SettingsError):  # a token for the login may be out of reach too
            old = [self._admin]
            self._admin = self._new_admin()
            self._was_unreachable = False
            in_background(old.clear)  # a client's end waits for its lookups of names

    def _ends(self, partitions: Sequence[TopicPartition]) -> Answers:
        """The offsets at both ends of each partition, by its number and `low` or `high`."""
        ask = partial(self._admin.list_offsets, isolation_level=self._isolation, request_timeout=REQUEST_SECONDS)
        specs = {"low": OffsetSpec.earliest(), "high": OffsetSpec.latest()} if partitions else {}
        return {
            (each.partition, end): answer
            for end, spec in specs.items()
            for each, answer in ask(dict.fromkeys(partitions, spec)).items()
        }

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_problem = re.sub(r"^\S+: | \(after .*", "", error.str())
            self._is_login_refused = error.code() == KafkaError._AUTHENTICATION and "Disconnected" not in error.str()
