"""Measures real `train` processes on a backlog of all of Globo: CPU per event by shards and trainers, and failover."""

import re
import signal
import statistics
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.common import print_table
from benchmarks.ingest import fill
from benchmarks.stack import real_broker
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.settings import Settings
from tests.support.processes import Deployment, Process, wait_for

PARTITIONS, RUNS = 16, 3
SETUPS = [(1, 1), (2, 1), (4, 1), (16, 1), (2, 2)]  # shards, trainers
LEARNED, ACTIVE, CPU = r'bpr_events_total\{outcome="learned"', "bpr_trainer_active", "process_cpu_seconds_total"


def total(processes: list[Process], pattern: str) -> float:
    return sum(value for each in processes for name, value in each.metrics().items() if re.match(pattern, name))


@contextmanager
def running_trainers(settings: Settings, shards: int, count: int) -> Iterator[tuple[Deployment, list[Process]]]:
    """Trainers of a new model, once they have shared its shards evenly."""
    own = {"scale.shards": shards, "kafka.group": uuid.uuid4().hex, "checkpoint.interval_seconds": 10}
    with EmbeddedRedis() as redis, Deployment(settings.kafka.brokers[0], settings.kafka.topic, redis.url) as deployment:
        trainers = [deployment.start("train", settings=own) for _ in range(count)]
        wait_for(lambda: all(total([each], ACTIVE) == shards / count and total([each], LEARNED) for each in trainers))
        yield deployment, trainers


def drain(settings: Settings, events: int, shards: int, count: int) -> tuple[float, float]:
    """CPU microseconds an event, and events a second."""
    with running_trainers(settings, shards, count) as (_, trainers):
        before = total(trainers, LEARNED), total(trainers, CPU), time.monotonic()
        wait_for(lambda: total(trainers, LEARNED) >= 0.9 * events, pause=0.5)  # before any shard has run dry
        after = total(trainers, LEARNED), total(trainers, CPU), time.monotonic()
    learned, cpu_seconds, seconds = (new - old for old, new in zip(before, after, strict=True))
    return 1e6 * cpu_seconds / learned, learned / seconds


def take_over_seconds(settings: Settings, events: int, number: signal.Signals) -> float:
    """From a signal to one of two trainers, until the other has loaded its shards and learns on all four."""
    with running_trainers(settings, 4, 2) as (deployment, (first, second)):
        wait_for(lambda: total([first, second], LEARNED) >= 0.3 * events, pause=0.5)
        start = time.monotonic()
        first.send_signal(number)
        wait_for(lambda: all(total([second], rf'{LEARNED},shard="{shard}"') for shard in range(4)), pause=0.1)
        seconds = time.monotonic() - start
        wait_for(lambda: deployment.status()["events"] == events, pause=3)
    return seconds


def main() -> None:
    with real_broker() as broker:
        settings = Settings.parse({"kafka": {"brokers": broker.brokers}})
        broker.create_topic(settings.kafka.topic, PARTITIONS)
        events = fill(settings)
        runs = [[drain(settings, events, *setup) for setup in SETUPS] for _ in range(RUNS)]
        costs = [list(map(statistics.median, zip(*own, strict=True))) for own in zip(*runs, strict=True)]
        rows = [
            [*map(str, setup), f"{cost:.1f}", f"{cost / costs[0][0]:.2f}", f"{rate:,.0f}", f"{rate / costs[0][1]:.2f}"]
            for setup, (cost, rate) in zip(SETUPS, costs, strict=True)
        ]
        print_table(["Shards", "Trainers", "CPU µs an event", "Ratio", "Events/s", "Ratio"], rows)
        for number in signal.SIGKILL, signal.SIGTERM:
            print(f"Take-over after {number.name}: {take_over_seconds(settings, events, number):.1f} s", flush=True)


if __name__ == "__main__":
    main()
