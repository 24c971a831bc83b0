"""From producing a click to its list in Redis, with `train` and `publish` as two processes, beside a bare relay.

python -m benchmarks.freshness [EVENTS_PER_SECOND ...]
"""

import subprocess
import sys
import time

import numpy as np

from benchmarks.common import Comparison, print_comparisons, print_table
from benchmarks.stack import deployed, real_broker, started
from benchmarks.traffic import PARTITIONS, Traffic, backfill, clicks

RATES = (200, 2000)
RUNS = 5
RUN_SECONDS = 10  # the checkpoint interval, so that each run has one
RELAY_RUN_SECONDS = 3  # the relay has nothing periodic


def relay_delays(broker, pairs, rates) -> list[np.ndarray]:
    with deployed(broker, PARTITIONS) as (deployment, redis_url):
        command = [sys.executable, "-m", "benchmarks.relay", broker.brokers, deployment.topic, redis_url]
        with subprocess.Popen(command) as relay:
            try:
                traffic = Traffic(deployment, pairs)
                traffic.play(max(RATES), 6)  # the broker's JIT compiler has work to do at first
                return [traffic.play(rate, RUNS * RELAY_RUN_SECONDS) for rate in rates]
            finally:
                relay.kill()


def our_delays(broker, pairs, rates) -> list[tuple[np.ndarray, float]]:
    """At each rate, the delays and the share of a core that the trainer takes."""
    with deployed(broker, PARTITIONS) as (deployment, _):
        backfill(deployment)
        trainer, _ = started(deployment, "train")
        reader, _ = started(deployment, "publish")
        traffic = Traffic(deployment, pairs)
        traffic.play(max(RATES), 1)
        reader.wait_for(lambda: not reader.metric("bpr_publish_queue_users"))  # the backfill's users have lists
        measured = []
        for rate in rates:
            cpu_before = trainer.metric("process_cpu_seconds_total")
            start = time.monotonic()
            delays = traffic.play(rate, RUNS * RUN_SECONDS)
            cpu_seconds = trainer.metric("process_cpu_seconds_total") - cpu_before
            measured.append((delays, cpu_seconds / (time.monotonic() - start)))
        return measured


def quantile_ms(delays: np.ndarray, share: float) -> float:
    """The median over the runs."""
    return 1000 * float(np.median([np.quantile(run, share) for run in np.array_split(delays, RUNS)]))


def row_of(name: str, rate: int, delays: np.ndarray) -> list[str]:
    quantiles = [f"{quantile_ms(delays, share):.1f}" for share in (0.5, 0.9, 0.99)]
    return [name, f"{rate:,}", *quantiles, f"{1000 * delays.max():.0f}"]


def compare(rates=RATES) -> list[Comparison]:
    pairs = clicks()
    with real_broker() as broker:
        of_relay = relay_delays(broker, pairs, rates)
        of_ours = our_delays(broker, pairs, rates)
    rows = []
    comparisons = []
    for rate, theirs, (ours, cpu_share) in zip(rates, of_relay, of_ours, strict=True):
        rows.append([*row_of("`train` and `publish`", rate, ours), f"{cpu_share:.1%}"])
        rows.append([*row_of("The relay", rate, theirs), ""])
        what = f"p99 from click to list at {rate:,} events/s, in ms"
        comparisons.append(
            Comparison(what, "A bare relay", quantile_ms(ours, 0.99), quantile_ms(theirs, 0.99), 1.5, True)
        )
    print_table(["From click to Redis, in ms", "Events/s", "p50", "p90", "p99", "Longest", "`train`'s CPU"], rows)
    return comparisons


if __name__ == "__main__":
    print_comparisons(compare([*map(int, sys.argv[1:])] or RATES))
