"""Pauses, freshness and peak memory of real services with a million users and items.

The snapshot is the one that an erasure forces. Peaks are read from /proc, so this needs Linux.
"""

import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

import numpy as np

from benchmarks.common import print_table
from benchmarks.stack import deployed, real_broker
from benchmarks.traffic import PARTITIONS, Traffic
from bpr_stream.kafka.producer import ControlSender
from bpr_stream.records import ControlOp
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.keys import Keys
from tests.support.processes import Deployment, Process

SIZE, RATE, CALM_SECONDS, PLAY_SECONDS = 10**6, 2000, 15, 5
# The backfill's users have expired by the time that a reader starts, so it has no backlog of lists.
SETTINGS = {"checkpoint.interval_seconds": 10, "lists.ttl_seconds": 5}


def backfill(deployment: Deployment) -> None:
    with tempfile.TemporaryDirectory() as folder:
        items = np.random.default_rng(0).permutation(SIZE).repeat(2).tolist()
        path = Path(folder, "history.csv")
        path.write_text(
            "user,item\n" + "".join(f"user-{(k + 1) // 2 % SIZE},sku-{item}\n" for k, item in enumerate(items))
        )
        deployment.run("backfill", path)


def mebibytes(process: Process, name: str) -> float:
    return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


@contextmanager
def batch_times(deployment: Deployment) -> Iterator[list[float]]:
    """When each batch that the trainer has learned arrives in the feed."""
    times, stop, feed = [], Event(), Keys(Settings()).feed

    def watch() -> None:
        last = "$"
        while not stop.is_set():
            for _, entries in deployment.redis.xread({feed: last}, block=100):
                last = entries[-1][0]
                times.extend(time.monotonic() for _, fields in entries if b"arrays" in fields)

    (thread := Thread(target=watch)).start()
    try:
        yield times
    finally:
        stop.set()
        thread.join()


def ready(deployment: Deployment, command: str) -> Process:
    process = deployment.start(command, settings=SETTINGS)
    process.wait_for(process.is_ready)
    return process


def measure(deployment: Deployment, erased: str) -> dict[str, float]:
    store, pairs = (
        Checkpoints(deployment.redis, Keys(Settings())),
        np.random.default_rng(1).integers(SIZE, size=(10**5, 2)),
    )
    control = ControlSender(Settings().replace({"kafka.brokers": deployment.brokers, "kafka.topic": deployment.topic}))
    trainer, reader = ready(deployment, "train"), ready(deployment, "publish")
    traffic = Traffic(deployment, [(b"user-%d" % user, b"sku-%d" % item) for user, item in pairs.tolist()])
    reader.wait_for(lambda: not reader.metric("bpr_publish_queue_users"))
    traffic.play(RATE, 3)
    found, resting = {}, [mebibytes(each, "VmRSS") for each in (trainer, reader)]

    def play(name: str, is_over: Callable[[], bool]) -> None:
        start, gaps, delays = time.monotonic(), [], []
        while not is_over():
            with batch_times(deployment) as times:
                began = time.monotonic()
                delays.append(traffic.play(RATE, PLAY_SECONDS))
            gaps.append(np.diff([began, *times]).max())
        found[f"Longest time between two batches, {name}, in ms"] = 1000 * max(gaps)
        found[f"p99 from click to list, {name}, in ms"] = 1000 * np.quantile(np.concatenate(delays), 0.99)
        found[f"Seconds of traffic, {name}"] = time.monotonic() - start

    end = time.monotonic() + CALM_SECONDS
    play("calm", lambda: time.monotonic() > end)
    snapshot = store.manifest().layers[0]
    control.send([ControlOp("erase", erased)])
    play("across a snapshot", lambda: store.manifest().layers[0] != snapshot)
    peak, loads = mebibytes(trainer, "VmHWM"), reader.metric("bpr_reader_loads_total")
    trainer.stop()
    trainer = ready(deployment, "train")
    reader.wait_for(lambda: reader.metric("bpr_reader_loads_total") > loads)
    for name, size, most in zip(("Trainer", "Reader"), resting, (peak, mebibytes(reader, "VmHWM")), strict=True):
        found |= {f"{name} at rest, in MiB": size, f"{name} at its peak, in MiB": most}
    for process in trainer, reader:
        process.stop()
    return found


def main() -> None:
    with real_broker() as broker, deployed(broker, PARTITIONS) as (deployment, _):
        broker.create_topic(f"{deployment.topic}.control", 1)
        backfill(deployment)
        found = measure(deployment, "user-1")
    print_table(["Measure", "Value"], [[name, f"{value:,.0f}"] for name, value in found.items()])


if __name__ == "__main__":
    main()
