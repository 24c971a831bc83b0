"""Throw-away servers on loopback ports, for the demo and the tests."""

from bpr_stream.demo.embedded.kafka import EmbeddedKafka
from bpr_stream.demo.embedded.redis import EmbeddedRedis

__all__ = ["EmbeddedKafka", "EmbeddedRedis"]
