"""Globo as live traffic, and how long its clicks take to reach Redis, seen from outside.

Some clicks are given to a visitor who has never been seen, so the first write of that visitor's key can only be
that click's result. Redis announces the write, and one clock times both ends.
"""

import gzip
import itertools
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

from benchmarks.common import log_path
from tests.support.processes import Deployment

LEARNED_EVENTS = 1_000_000
PARTITIONS = 4
_PROBES_PER_SECOND = 250
_TICK_SECONDS = 0.001
_PATIENCE_SECONDS = 60


@contextmanager
def first_events(count: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, gzip.open(log_path("globo")) as log:
        path = Path(folder, "history.csv")
        path.write_bytes(b"".join(itertools.islice(log, 1 + count)))
        yield path


def backfill(deployment: Deployment, events: int = LEARNED_EVENTS) -> None:
    with first_events(events) as path:
        deployment.run("backfill", path)


def clicks(start: int = LEARNED_EVENTS) -> list[tuple[bytes, bytes]]:
    """The users and items that follow the backfill."""
    with gzip.open(log_path("globo")) as log:
        return [tuple(line.split(b",", 2)[:2]) for line in log.read().splitlines()[1 + start :]]


class Traffic:
    def __init__(self, deployment: Deployment, pairs: list[tuple[bytes, bytes]]) -> None:
        self._deployment, self._pairs = deployment, itertools.cycle(pairs)
        options = {"partitioner": "murmur2_random", "queue.buffering.max.messages": 0, "log_level": 0}
        self._producer = Producer({"bootstrap.servers": deployment.brokers} | options)
        self._producer.list_topics(deployment.topic)
        deployment.redis.config_set("notify-keyspace-events", "K$")

    def play(self, rate: int, seconds: float, each_second=lambda: None) -> np.ndarray:
        """Produce evenly at that rate, and return each probe's delay in seconds, in the order of sending.

        A delay runs from when the click was due, so a producer that falls behind cannot hide it.
        """
        name, stride, count = uuid.uuid4().hex[:8].encode(), max(1, rate // _PROBES_PER_SECOND), int(rate * seconds)
        due_at = np.arange(0, count, stride) / rate
        seen_at, missing, sent, second = np.full(len(due_at), np.inf), len(due_at), 0, 1
        produce, topic = self._producer.produce, self._deployment.topic
        with closing(self._deployment.redis.pubsub()) as news:
            news.psubscribe(b"__keyspace@0__:bpr:user:%s-*" % name)
            news.get_message(timeout=10)
            start = time.monotonic()
            while missing:
                now = time.monotonic() - start
                assert now < seconds + _PATIENCE_SECONDS, f"{missing} clicks never reached Redis."
                due = min(count, int(now * rate) + 1, sent + 2000)
                for number, (user, item) in zip(range(sent, due), self._pairs, strict=False):
                    user = user if number % stride else b"%s-%d" % (name, number // stride)
                    produce(topic, b'{"user":"%s","item":"%s"}' % (user, item), user)
                sent = due
                self._producer.poll(0)
                wait_seconds = _TICK_SECONDS if sent >= min(count, now * rate) else 0
                while message := news.get_message(timeout=wait_seconds):
                    probe, wait_seconds = int(message["channel"].rpartition(b"-")[2]), 0
                    if seen_at[probe] == np.inf:
                        seen_at[probe], missing = time.monotonic() - start, missing - 1
                if now >= second:
                    each_second()
                    second += 1
        self._producer.flush()
        return seen_at - due_at
