"""The highest steady rate at which `run` keeps p99 freshness under a second, and what happens past it.

python -m benchmarks.capacity
"""

import time

import numpy as np

from benchmarks.common import print_table
from benchmarks.stack import deployed, real_broker, started
from benchmarks.traffic import PARTITIONS, Traffic, backfill, clicks

STEP_SECONDS = 10  # the checkpoint interval
RATES = range(10_000, 90_001, 5000)  # a binary search takes four steps
OVERLOAD, OVERLOAD_SECONDS = 4, 6
_MOST_GROWTH = 0.02  # seconds of delay a second; a rate at which it grows faster is not steady


def _growth(delays: np.ndarray) -> float:
    """How fast the delay grows, from the medians of the run's two halves, which a checkpoint's pause does not move."""
    first, second = map(np.median, np.array_split(delays, 2))
    return float(second - first) / (STEP_SECONDS / 2)


def highest_rate(traffic: Traffic) -> int:
    rows, good, bad = [], 0, len(RATES) - 1
    while bad - good > 1:
        middle = (good + bad) // 2
        delays = traffic.play(RATES[middle], STEP_SECONDS)
        (p50, p99), growth = np.quantile(delays, [0.5, 0.99]), _growth(delays)
        keeps_up = p99 < 1 and growth < _MOST_GROWTH
        good, bad = (middle, bad) if keeps_up else (good, middle)
        figures = (f"{1000 * each:,.0f}" for each in (p50, p99, growth))
        rows.append([f"{RATES[middle]:,}", *figures, "yes" if keeps_up else "no"])
    print_table(["Events/s", "p50, ms", "p99, ms", "Growth, ms/s", "Steady, and under a second"], rows)
    assert good, f"No rate above {RATES[0]:,} events/s was steady."
    return RATES[good]


def overload(traffic: Traffic, process, steady_rate: int) -> None:
    rows, start = [], time.monotonic()

    def sample() -> None:
        names = "bpr_consumer_lag_events", "bpr_publish_queue_users", "process_resident_memory_bytes"
        lag, users, memory = map(process.metrics().get, names)
        rows.append([f"{time.monotonic() - start:.0f}", f"{lag:,.0f}", f"{users:,.0f}", f"{memory / 1e6:,.0f}"])

    sample()
    traffic.play(OVERLOAD * steady_rate, OVERLOAD_SECONDS, sample)
    sample()
    print(f"{OVERLOAD * steady_rate:,} events/s for {OVERLOAD_SECONDS} s, then none until the last list is written:\n")
    print_table(["Second", "Lag, events", "Users waiting", "Memory, MB"], [*rows[:-1:2], rows[-1]])
    p99 = np.quantile(traffic.play(steady_rate // 2, 3), 0.99)
    print(f"Then at {steady_rate // 2:,} events/s, p99 is {1000 * p99:,.0f} ms.\n")


def main() -> None:
    with real_broker() as broker, deployed(broker, PARTITIONS) as (deployment, _):
        backfill(deployment)
        process, _ = started(deployment, "run")
        traffic = Traffic(deployment, clicks())
        traffic.play(RATES[0], 3)  # the broker's JIT compiler has work to do at first
        process.wait_for(lambda: not process.metric("bpr_publish_queue_users"))
        overload(traffic, process, highest_rate(traffic))


if __name__ == "__main__":
    main()
