"""`export-lists` for a million users on one core, beside loading the same model and only ranking.

python -m benchmarks.export [USERS]

The target is two minutes. Every step is a process of its own, so that each has its own peak of memory.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import print_table
from bpr_stream.demo.embedded import EmbeddedRedis

USERS, USERS_PER_ITEM, WARM_UP_USERS = 1_000_000, 10, 2000
_LEARNED_EVENTS, _RANKED_USERS = 100_000, 512


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


def store(url: str, users: str) -> None:
    """A shop with at least that many users, of about 20 events each."""
    from benchmarks.synthetic import USER_EVENTS, taste_shop
    from tests.support.stored import Stored

    log, stored = taste_shop(int(users) // USERS_PER_ITEM, int(users) * USER_EVENTS), Stored(url)
    for start in range(0, len(log), _LEARNED_EVENTS):
        events = log.events(start, start + _LEARNED_EVENTS)
        stored.learn([f"user-{user}" for user in events.users], [f"sku-{item}" for item in events.items])
    stored.commit()
    counts = stored.state.manifest.counts
    print(f"{counts.users:,} users, {counts.items:,} items, {counts.events:,} events")


def rank(url: str) -> None:
    """As a reader loads and ranks, with no ids and no output."""

    from bpr_stream.lists.make import Lists
    from bpr_stream.lists.query import Query
    from bpr_stream.lists.vectors import known_users
    from bpr_stream.settings import Settings
    from bpr_stream.store.stored_model import StoredModel

    model = StoredModel.open(Settings.parse({"redis": {"url": url}})).load(0, []).model
    lists, users = Lists(model), known_users(model)
    for start in range(0, len(users), _RANKED_USERS):
        lists.make(Query(users[start : start + _RANKED_USERS]))


def cost_of(*arguments: object) -> Cost:
    start, process = time.perf_counter(), subprocess.Popen([sys.executable, "-m", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_bytes / 2**20)


def measure(users: int, endings: list[str]) -> list[list[str]]:
    with EmbeddedRedis() as server, tempfile.TemporaryDirectory() as folder:
        cost_of("benchmarks.export", "store", server.url, users)
        peer = cost_of("benchmarks.export", "rank", server.url)
        rows = [["Loading and ranking alone", *(f"{each:,.0f}" for each in peer), "", "", ""]]
        for ending in endings:
            ours = cost_of("bpr_stream", "export-lists", out := Path(folder, f"lists{ending}"), "--redis", server.url)
            ratios = (
                f"**{each:.2f}**" for each in (ours.cpu_seconds / peer.cpu_seconds, ours.peak_mib / peer.peak_mib)
            )
            size = f"{out.stat().st_size / 2**20:,.0f}"
            rows.append([f"`export-lists OUT{ending}`", *(f"{each:,.0f}" for each in ours), *ratios, size])
            out.unlink()
    return rows


def main(users: str | int = USERS) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    measure(WARM_UP_USERS, [".csv"])  # compiles the kernels
    rows = measure(int(users), [".parquet", ".csv", ".jsonl"])
    print_table(["", "Seconds", "CPU seconds", "Peak MiB", "CPU ratio", "Memory ratio", "File, MiB"], rows)


if __name__ == "__main__":
    if step := {"store": store, "rank": rank}.get("".join(sys.argv[1:2])):
        step(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
