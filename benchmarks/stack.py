"""Real servers and processes for a benchmark, and what the operating system says of them."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from bpr_stream.demo.embedded import EmbeddedRedis
from tests.support.kafka import ApacheKafka, ensure_jars
from tests.support.processes import Deployment, Process


@contextmanager
def real_broker() -> Iterator[ApacheKafka]:
    ensure_jars()
    with ApacheKafka() as broker:
        yield broker


@contextmanager
def deployed(broker: ApacheKafka, partitions: int = 1) -> Iterator[tuple[Deployment, str]]:
    """A new topic and a Redis of its own, with that Redis's address."""
    with EmbeddedRedis() as server, Deployment(broker.brokers, f"events-{uuid.uuid4().hex}", server.url) as deployment:
        broker.create_topic(deployment.topic, partitions)
        yield deployment, server.url


def resident_bytes(process: Process) -> float:
    return process.metric("process_resident_memory_bytes")


def redis_bytes(deployment: Deployment) -> int:
    return deployment.redis.info("memory")["used_memory"]


def started(deployment: Deployment, command: str, settings: dict | None = None) -> tuple[Process, float]:
    """A service with the default checkpoint interval, and the seconds until it was ready."""
    start = time.monotonic()
    process = deployment.start(command, settings={"checkpoint.interval_seconds": 10} | (settings or {}))
    process.wait_for(process.is_ready)
    return process, time.monotonic() - start
