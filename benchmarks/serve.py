"""`serve` on one core while it follows 1,000 events a second, beside the same stack answering a constant.

python -m benchmarks.serve [ITEMS]

The servers have one core to themselves. Kafka, Redis, the trainer and the clients share the others. The events flow
during both measurements, and the reader runs, on the server's core, only while clicks are timed.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

import numpy as np
from confluent_kafka import Producer

from benchmarks.common import Comparison, print_comparisons, print_table
from benchmarks.constant import ROUTES
from benchmarks.http_load import Load, request_for
from benchmarks.stack import deployed, real_broker, started
from benchmarks.synthetic import taste_shop
from tests.support.processes import Deployment
from tests.support.server import Asker, asker_of

ITEMS, EVENTS_PER_ITEM, EVENT_RATE, REQUEST_RATE = 100_000, 4, 1000, 1000
RUNS, RUN_SECONDS, CLICKS = 5, 2, 100  # five runs span a checkpoint
_TICK_SECONDS = 0.002


@contextmanager
def on_cores(cores: set[int]) -> Iterator[None]:
    """For the processes that are started meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def backfill(deployment: Deployment, items: int) -> tuple[list[str], list[tuple[str, str]]]:
    """Every item gets an event. Returns the users who were learned, and the events that follow."""
    log, learned = taste_shop(items, (EVENTS_PER_ITEM + 2) * items), EVENTS_PER_ITEM * items
    pairs = [(log.user_ids[u], log.item_ids[i]) for u, i in zip(log.users.tolist(), log.items.tolist(), strict=True)]
    history = [(f"first-{item // 10}", str(item)) for item in range(items)] + pairs[:learned]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "history.csv")).write_text("\n".join(map(",".join, [("user", "item"), *history])))
        deployment.run("backfill", path)
    return np.random.default_rng(0).permutation([user for user, _ in pairs[:learned]]).tolist(), pairs[learned:]


@contextmanager
def traffic(deployment: Deployment, pairs: list[tuple[str, str]]) -> Iterator[Producer]:
    producer, stop = Producer({"bootstrap.servers": deployment.brokers, "log_level": 0}), Event()

    def play() -> None:
        start = time.monotonic()
        for number, pair in enumerate(itertools.cycle(pairs)):
            if number > (time.monotonic() - start) * EVENT_RATE and stop.wait(_TICK_SECONDS):
                return
            click(producer, deployment, *pair)

    (thread := Thread(target=play)).start()
    try:
        yield producer
    finally:
        stop.set()
        thread.join()
        producer.flush()


def click(producer: Producer, deployment: Deployment, user: str, item: str) -> None:
    producer.produce(deployment.topic, f'{{"user":"{user}","item":"{item}"}}', user)
    producer.poll(0)


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure(url: str, route: str, pid: int, users: list[str]) -> list[float]:
    """Requests a second, the core's load meanwhile, and the p50, p90 and p99 in ms. Each is the median of the runs."""
    with Load(url, itertools.cycle([request_for(route, user) for user in users[:100_000]])) as load:
        load.rate(1)
        start, spent = time.monotonic(), cpu_seconds(pid)
        rate = np.median([load.rate(RUN_SECONDS) for _ in range(RUNS)])
        busy = (cpu_seconds(pid) - spent) / (time.monotonic() - start)
        delays = [np.quantile(load.delays(REQUEST_RATE, RUN_SECONDS), [0.5, 0.9, 0.99]) for _ in range(RUNS)]
    return [rate, busy, *(1000 * np.median(delays, axis=0))]


def click_delays(deployment: Deployment, producer: Producer, server: Asker) -> np.ndarray:
    """For new users' clicks, the ms until the key and until the answer are theirs. The key is always asked first."""
    delays = []
    for user in map("probe-{}".format, range(CLICKS)):
        start, seen = time.monotonic(), [np.inf, np.inf]
        click(producer, deployment, user, "0")
        while np.inf in seen:
            if seen[0] == np.inf and deployment.read_list(user):
                seen[0] = time.monotonic()
            if seen[1] == np.inf and server.ask(user=user)["source"] == "personal":
                seen[1] = time.monotonic()
            time.sleep(_TICK_SECONDS)
            assert time.monotonic() < start + 60, "A click never arrived."
        delays.append([1000 * (each - start) for each in seen])
    return np.array(delays)


def print_requests(items: int, ours: list[float], peers: dict[str, list[float]], followed: float) -> None:
    rows = [
        [name, f"{rate:,.0f}", f"{busy:.0%}", *(f"{each:.2f}" for each in ms)]
        for name, (rate, busy, *ms) in ({"`serve`": ours} | peers).items()
    ]
    print_table(["", "Requests/s", "The core's load", f"p50 at {REQUEST_RATE:,}/s, ms", "p90", "p99"], rows)
    what = f"Requests/s with {items:,} items"
    print_comparisons([Comparison(what, name, ours[0], theirs[0], 0.5) for name, theirs in peers.items()])
    gaps = " and ".join(f"{ours[3] - theirs[3]:+.2f}" for theirs in peers.values())
    print(f"The p90 differs from theirs by {gaps} ms, for a target of at most +2.")
    print(f"Meanwhile the server followed {followed:,.0f} events a second.\n", flush=True)


def main(items: int = ITEMS) -> None:
    own, *others = sorted(os.sched_getaffinity(0))
    with on_cores(set(others)), real_broker() as broker, deployed(broker) as (deployment, _):
        users, pairs = backfill(deployment, items)
        started(deployment, "train")
        with traffic(deployment, pairs) as producer:
            with on_cores({own}):
                peer = subprocess.Popen(
                    [sys.executable, "-m", "benchmarks.constant"], stdout=subprocess.PIPE, text=True
                )
            try:
                url = peer.stdout.readline().strip()
                peers = {name: measure(url, route, peer.pid, users) for name, route in ROUTES.items()}
            finally:
                peer.kill()
                peer.wait()
            with on_cores({own}):
                process = deployment.start("serve", "--port", 0)
            server = asker_of(process)
            process.wait_for(server.is_ready)
            start, events = time.monotonic(), process.metric("bpr_server_events")
            ours = measure(f"http://{server.address}", "/v1/recommend", process.pid, users)
            followed = (process.metric("bpr_server_events") - events) / (time.monotonic() - start)
            print_requests(items, ours, peers, followed)
            with on_cores({own}):  # the other core is full
                reader, _ = started(deployment, "publish")
            reader.wait_for(lambda: deployment.read_list() and reader.metric("bpr_publish_queue_users") < 100)
            delays = click_delays(deployment, producer, server)

    columns = ("The key", delays[:, 0]), ("The answer", delays[:, 1]), ("The answer less the key", np.diff(delays))
    rows = [[name, *(f"{each:.1f}" for each in np.quantile(ms, [0.5, 0.9, 0.99]))] for name, ms in columns]
    print_table(["From a click, in ms", "p50", "p90", "p99"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
