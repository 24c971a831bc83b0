"""Notices a Kafka client that will never connect again, so that its owner can replace it.

The last broker of a cluster, as it shuts down, names no brokers in its metadata. librdkafka (2.16 at least) then
forgets them all, and does not always go back to the addresses that it was started with.
"""

import math
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaError, KafkaException

_CHECK_SECONDS = 1.0
_LONGEST_GAP_SECONDS = 5.0
_STRANDED_SECONDS = 8.0


def has_connection(client: Any, topic: str, wait_seconds: float = 0.0) -> bool:
    """Whether it is connected to any broker. Asking starts a connection, or else renews the topic's metadata."""
    try:
        client.list_topics(topic, timeout=wait_seconds)
    except KafkaException as error:
        return bool(error.args[0].code() != KafkaError._TRANSPORT)
    return True


class StrandedWatch:
    """Watches one Kafka client for the loss of all its brokers."""

    def __init__(self) -> None:
        self._checked_at = -math.inf
        self._since = self._checked_at

    def is_stranded(self, is_cut_off: Callable[[], bool]) -> bool:
        """Whether `is_cut_off`, which is asked at most once a second, has held each time for long enough."""
        now = time.monotonic()
        gap = now - self._checked_at
        if gap < _CHECK_SECONDS:
            return False
        self._checked_at = now
        if not is_cut_off() or gap > _LONGEST_GAP_SECONDS:
            self._since = now
        is_stranded = now - self._since >= _STRANDED_SECONDS
        if is_stranded:
            self._since = now
        return is_stranded
