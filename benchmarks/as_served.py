"""Recall of the lists as an application reads them, beside that of fresh ones, on each log's own times.

It runs the reader's policy in process, as `evaluate` does, with a fixed number of the sweep's writes for each event.
"""

import argparse

import numpy as np

from benchmarks.common import print_table, real_log
from benchmarks.recall import percent, quietly
from bpr_stream.evaluate.log import read_log
from bpr_stream.evaluate.measures import Measures
from bpr_stream.evaluate.replay import replay
from bpr_stream.evaluate.trials import choose_trials
from bpr_stream.records import NO_ROW, RawEvents
from bpr_stream.settings import Settings
from tests.support.protocol import CASES

LOGS = ["Globo", "MovieTweetings", "Retail", "Beauty"]


def measure(name: str, writes_per_event: float) -> list[str]:
    case = CASES[name]
    rows = real_log(case.log, case.rows)
    settings = Settings.parse(case.settings)
    times_us = np.array(rows.times, np.int64) * (1000 if name == "Globo" else 10**6)
    log = read_log([RawEvents(rows.users, rows.items, [None] * len(times_us), times_us)], True, settings)
    trials = choose_trials(log, log.excluding(settings), case.start)
    replayed = replay(log, trials, settings, quietly, allowance=np.full(len(log), writes_per_event, np.float32))
    assert replayed.served
    measures = Measures(log, trials)
    fresh = measures.hits(replayed.plain).mean()
    served = measures.hits(replayed.served.lists).mean()
    had_share = replayed.served.had_items / np.count_nonzero(replayed.served.lists != NO_ROW)
    row = [name, f"{writes_per_event:g}", percent(fresh), percent(served), percent(served / fresh), f"{had_share:.3%}"]
    print(row, flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", choices=LOGS, action="append", help="by default, all")
    parser.add_argument("--writes", type=float, action="append", help="for each event; by default 2 and 25")
    options = parser.parse_args()
    found = [measure(name, writes) for name in options.log or LOGS for writes in options.writes or (2, 25)]
    print_table(["Log", "Writes an event", "Fresh", "As served", "% of fresh", "Items already had"], found)


if __name__ == "__main__":
    main()
