"""Measures a checkpoint's cost by the number of new events, at three model sizes. Learning pauses for all of it.

python -m benchmarks.checkpoints
"""

import dataclasses
import statistics
import time

import numpy as np

from benchmarks.common import print_table, real_log
from bpr_stream.demo.embedded import EmbeddedRedis
from tests.support.stored import Stored

CHANGES, RUNS = (100, 1000, 10_000), 5
LATER_EVENTS = RUNS * sum(CHANGES)


def _commit(stored: Stored) -> tuple[float, float]:
    """Megabytes and milliseconds."""
    start = time.perf_counter()
    stored.commit()
    return stored.state.manifest.layers[-1].size_bytes / 1e6, 1000 * (time.perf_counter() - start)


def _snapshot(stored: Stored) -> tuple[float, float]:
    stored.writer.resume(dataclasses.replace(stored.checkpoints.head(), manifest=None))  # no layer to build on
    cost = _commit(stored)
    stored.writer.tidy()
    return cost


def _medians(costs: list[tuple[float, float]]) -> str:
    return "{:,.1f} MB, {:,.0f} ms".format(*map(statistics.median, zip(*costs, strict=True)))


def measure(name: str, users: list[str], items: list[str]) -> list[str]:
    with EmbeddedRedis() as server:
        stored, done, cells = Stored(server.url), len(users) - LATER_EVENTS, []
        stored.learn(users[:done], items[:done])
        snapshots = [_snapshot(stored) for _ in range(RUNS)]
        for count in CHANGES:
            costs = []
            for _ in range(RUNS):
                stored.learn(users[done : done + count], items[done : done + count])
                costs.append(_commit(stored))
                done += count
            cells.append(_medians(costs))
        counts = stored.state.manifest.counts
        return [name, f"{counts.users:,}", f"{counts.items:,}", *cells, _medians(snapshots)]


def main() -> None:
    log = real_log("globo")
    rows = [measure("A tenth of Globo", log.users[:300_000], log.items[:300_000])]
    rows.append(measure("Globo", log.users, log.items))
    del log
    million, chance = np.arange(10**6), np.random.default_rng(0)
    columns = (np.concatenate([million, chance.choice(million, LATER_EVENTS)]) for _ in range(2))
    rows.append(measure("Random clicks", *(list(map(str, column.tolist())) for column in columns)))
    print_table(["Model", "Users", "Items", *(f"After {count:,} events" for count in CHANGES), "A snapshot"], rows)


if __name__ == "__main__":
    main()
