"""The live scoreboard on a paced replay of Globo, beside `evaluate` on the same events; then with a dead reader.

python -m benchmarks.scoreboard
"""

import json
import math
import signal
import time

from benchmarks.common import print_table
from benchmarks.stack import deployed, real_broker, started
from benchmarks.traffic import backfill, clicks, first_events
from tests.support.processes import run

EVENTS, RATE, DEAD_SECONDS = 25_000, 400, 10
UNSCORED = EVENTS // 5  # as `evaluate` has it
_COUNTERS = ["bpr_served_trials_total", *(f'bpr_served_hits_total{{list="{name}"}}' for name in ("served", "trending"))]


def _paced(pairs):
    start = time.monotonic()
    for number, (user, item) in enumerate(pairs):
        time.sleep(max(0.0, start + number / RATE - time.monotonic()))
        yield {"user": user.decode(), "item": item.decode()}


def _replay(deployment, trainer, pairs) -> list[str]:
    before, learned = trainer.metrics(), trainer.events()
    deployment.produce(_paced(pairs))
    trainer.wait_for(lambda: trainer.events() == learned + len(pairs))
    trials, *hits = (trainer.metric(name) - before[name] for name in _COUNTERS)
    shares = [count / trials for count in hits]
    return [f"{trials:,.0f}", *(f"{p:.1%} ± {1.96 * math.sqrt(p * (1 - p) / trials):.1%}" for p in shares)]


def main() -> None:
    with first_events(EVENTS) as path:
        evaluated = json.loads(run("evaluate", path, "--json").stdout)
    rows = [["`evaluate`", "", f"{evaluated['methods']['bpr-stream']['recall@10']:.1%}", ""]]
    pairs = clicks(UNSCORED)
    live, dead = pairs[: EVENTS - UNSCORED], pairs[EVENTS - UNSCORED :][: RATE * DEAD_SECONDS]
    with real_broker() as broker, deployed(broker) as (deployment, _):
        backfill(deployment, UNSCORED)
        (trainer, _), (reader, _) = started(deployment, "train"), started(deployment, "publish")
        rows.append([f"The same events, live at {RATE} a second", *_replay(deployment, trainer, live)])
        reader.stop(signal.SIGKILL)
        rows.append([f"The next {len(dead):,}, with the reader killed", *_replay(deployment, trainer, dead)])
    print_table(["Hit rate, with a 95% interval", "Trials", "Served", "Trending"], rows)


if __name__ == "__main__":
    main()
