"""Throw-away servers on loopback ports, for the demo and the tests.

kafka     a broker inside this process
redis     a Redis or Valkey server in a child process
process   starts and stops that child
install   finds or installs the server program
download  the script that fetches it
"""

from bpr_stream.demo.embedded.kafka import EmbeddedKafka
from bpr_stream.demo.embedded.redis import EmbeddedRedis

__all__ = ["EmbeddedKafka", "EmbeddedRedis"]
