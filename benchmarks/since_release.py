"""What an event and a list cost on Globo, with no catalogue and with one, beside the first release.

Each runs in its own process, in turn.
"""

import json
import os
import subprocess
import sys

import numpy as np

from benchmarks.common import Comparison, log_path, print_comparisons
from tests.support.released import released_environment

ROUNDS, WARM_EVENTS, ROUND_EVENTS = 40, 300_000, 10_000

# It uses only the public interface, and does one round for each line that it is sent.
WORKER = f"""
import csv, gzip, itertools, json, sys, time
from bpr_stream import Recommender
rows, model = csv.reader(gzip.open(sys.argv[1], "rt")), Recommender()
next(rows)
if sys.argv[2:]:
    model.update_items(csv.DictReader(gzip.open(sys.argv[2], "rt")))
def take(count):
    return [list(column) for column in zip(*itertools.islice(rows, count))][:2]
model.learn(*take({WARM_EVENTS}))
model.recommend("0", 20)
for _ in sys.stdin:
    learning = ranking = lists = 0
    for _ in range({ROUND_EVENTS} // 500):
        users, items = take(500)
        asking, start = list(dict.fromkeys(users)), time.process_time()
        model.learn(users, items)
        middle = time.process_time()
        model.recommend_many(asking, 20)
        ranking += time.process_time() - middle
        learning, lists = learning + middle - start, lists + len(asking)
    print(json.dumps([1e6 * learning / {ROUND_EVENTS}, 1e6 * ranking / lists]), flush=True)
"""


def one_round(worker: subprocess.Popen) -> list[float]:
    print(file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def main() -> None:
    command, pipes = [sys.executable, "-c", WORKER, log_path("globo")], {"stdin": -1, "stdout": -1, "text": True}
    released = os.environ | {name: str(value) for name, value in released_environment().items()}
    with (
        subprocess.Popen(command, **pipes) as plain,
        subprocess.Popen([*command, log_path("globo.items")], **pipes) as with_catalogue,
        subprocess.Popen(command, env=released, **pipes) as first,
    ):
        rounds = [[one_round(worker) for worker in (plain, with_catalogue, first)] for _ in range(ROUNDS)]
    *ours, theirs = np.median(rounds, axis=0)
    print_comparisons(
        [
            Comparison(f"µs {what}, {how}", "The first release", costs[k], theirs[k], None, True)
            for how, costs in zip(("no catalogue", "with the catalogue"), ours, strict=True)
            for k, what in enumerate(("an event", "a list"))
        ]
    )


if __name__ == "__main__":
    main()
