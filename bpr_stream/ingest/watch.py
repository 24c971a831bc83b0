"""Asks after the topic every second, since outages, new partitions and a re-created topic do not show in records."""

import logging
import time
from collections.abc import Iterator

from confluent_kafka import KafkaError, KafkaException

from bpr_stream.errors import ForbiddenTopicError
from bpr_stream.ingest.cluster import Cluster
from bpr_stream.ingest.gaps import TopicState

log = logging.getLogger(__name__)

_PROBE_SECONDS = 1.0
_STALL_SECONDS = 2.0  # after this long without a call, the topic may be another one, or far ahead


class TopicWatch:
    def __init__(self, cluster: Cluster, topic: str, is_optional: bool) -> None:
        self._cluster, self._topic, self._is_optional = cluster, topic, is_optional
        self._is_forbidden = False
        self.outage: str | None = None
        self.exists: bool | None = None
        self._called_at = time.monotonic()
        self.doubt()

    @property
    def is_sure(self) -> bool:
        """Whether the last answer can be taken to hold for records that arrive now."""
        return self._is_answered and time.monotonic() - self._called_at <= _STALL_SECONDS

    def doubt(self, delay_seconds: float = 0.0) -> None:
        """Trust nothing until a question that is asked after this delay has its answer."""
        self._is_answered = False
        self._probe: Iterator[TopicState | None] | None = None
        self._probe_at = time.monotonic() + delay_seconds

    def news(self, is_expected: bool) -> TopicState | None:
        """The topic's state, whenever an answer has come. Never blocks. `is_expected` says that it has existed."""
        if time.monotonic() - self._called_at > _STALL_SECONDS:
            self.doubt()
        self._called_at = now = time.monotonic()
        if now < self._probe_at:
            return None
        self._probe = self._probe or self._cluster.survey(self._topic)
        try:
            if (state := next(self._probe)) is None:
                return None
            self._note_answer(state)
        except KafkaException as error:
            state = None
            self._note_failure(error.args[0], is_expected)
        self._probe, self._probe_at, self._is_answered = None, now + _PROBE_SECONDS, state is not None
        return state

    def _note_answer(self, state: TopicState) -> None:
        self.outage, self.exists = None, True
        if silent := sorted(state.partitions - state.ranges.keys()):
            self.outage = self._unavailable(f"no leader answers for the partitions {silent} of {self._topic}")

    def _note_failure(self, error: KafkaError, is_expected: bool) -> None:
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            refusal = ForbiddenTopicError(self._topic)
            if not self._is_optional:
                raise refusal from None
            if not self._is_forbidden:
                log.warning("%s Until then, no order to hide, show, erase or merge is obeyed.", refusal)
            self.outage, self.exists, self._is_forbidden = None, False, True
        elif error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            self.outage = self._unavailable(self._cluster.problem() or error.str())
        elif is_expected and not self._is_optional:  # no reason to stop: a broker that is starting may say so too
            self.outage = f"Kafka at {self._cluster.address} no longer has the topic {self._topic}"
        else:
            self.outage, self.exists = None, False

    def _unavailable(self, cause: str) -> str:
        return f"Kafka at {self._cluster.address} is unavailable: {cause}"
