"""Throw-away servers on loopback ports, for the demo and the tests."""

from bpr_stream.services.embedded.kafka import EmbeddedKafka
from bpr_stream.services.embedded.redis import EmbeddedRedis

__all__ = ["EmbeddedKafka", "EmbeddedRedis"]
