"""Bytes per user and per item in the trainer, the reader and Redis; restart times; and a flood of one-off visitors."""

import statistics
import sys
import time
from typing import NamedTuple

import numpy as np

from benchmarks.common import print_table
from benchmarks.stack import deployed, real_broker, redis_bytes, resident_bytes, started
from benchmarks.synthetic import zipf
from tests.support.stored import Stored

USER_EVENTS = 20
CAP, WAVES, WAVE_VISITORS = 20_000, 10, 40_000
MIB = 2**20


class Size(NamedTuple):
    users: int
    items: int
    trainer: float
    reader: float
    redis: float
    checkpoint: float
    trainer_seconds: float
    reader_seconds: float


def measure(broker, users: int, items: int) -> Size:
    """Store a model, start both services on it, and wait until every user has a list."""
    random, shares = np.random.default_rng(0), zipf(items, 0.5)
    with deployed(broker) as (deployment, url):
        stored = Stored(url)
        for first in range(0, users, 10_000):
            who = random.permutation(np.arange(first, first + 10_000).repeat(USER_EVENTS))
            what = random.choice(items, len(who), p=shares)
            stored.learn([f"user-{u:07}" for u in who.tolist()], [f"sku-{i:06}" for i in what.tolist()])
        stored.commit()
        del stored
        (trainer, trainer_seconds), (reader, reader_seconds) = (
            started(deployment, name) for name in ("train", "publish")
        )
        reader.wait_for(lambda: reader.metric("bpr_lists_published_total") > users, timeout=3600)
        status, checkpoint = deployment.status(), trainer.metric("bpr_checkpoint_size_bytes")
        memory = resident_bytes(trainer), resident_bytes(reader), redis_bytes(deployment), checkpoint
        return Size(status["users"], status["items"], *memory, trainer_seconds, reader_seconds)


def sizes(broker) -> None:
    measure(broker, 10_000, 1000)  # compiles the kernels
    shapes = (100_000, 10_000), (100_000, 100_000), (1_000_000, 10_000)
    base, more_items, more_users = measured = [measure(broker, *shape) for shape in shapes]
    rows = [
        [f"{size.users:,} users, {size.items:,} items"]
        + [f"{each / MIB:,.0f} MiB" for each in size[2:6]]
        + [f"{seconds:.1f} s" for seconds in size[6:]]
        for size in measured
    ]
    for name, larger, count in ("user", more_users, 0), ("item", more_items, 1):
        growth = (np.array(larger[2:6]) - base[2:6]) / (larger[count] - base[count])
        rows.append([f"Each {name}", *(f"{each:,.0f} B" for each in growth), "", ""])
    print_table(["", "Trainer", "Reader", "Redis", "Of that, a snapshot", "Trainer's start", "Reader's start"], rows)


def flood(broker) -> None:
    """Redis is sampled all through each wave, as its use rises and falls with the checkpoints."""
    random, rows = np.random.default_rng(0), []
    with deployed(broker, 4) as (deployment, _):
        service, _ = started(deployment, "run", {"limits.max_users": CAP, "checkpoint.interval_seconds": 2})
        for wave in range(WAVES):
            items = enumerate(random.choice(2000, WAVE_VISITORS, p=zipf(2000, 0.8)).tolist(), wave * WAVE_VISITORS)
            deployment.produce({"user": f"visitor-{u:07}", "item": f"sku-{i:06}"} for u, i in items)
            samples, done = [], (wave + 1) * WAVE_VISITORS
            while deployment.status()["events"] < done or service.metric("bpr_publish_queue_users"):
                samples.append(redis_bytes(deployment))
                time.sleep(0.1)
            memory = resident_bytes(service), redis_bytes(deployment), statistics.mean(samples)
            lists = len(deployment.redis.keys("bpr:user:*"))
            rows.append([f"{done:,}", f"{lists:,}", *(f"{each / MIB:.1f} MiB" for each in memory)])
    print_table(["Visitors", "Lists", "Process", "Redis after the wave", "Redis during it"], rows)


def main() -> None:
    parts = {"flood": flood, "sizes": sizes}
    with real_broker() as broker:
        for name in sys.argv[1:] or parts:
            parts[name](broker)


if __name__ == "__main__":
    main()
