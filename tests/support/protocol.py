"""The evaluation protocol, written plainly against the public API. It shares no code with `evaluate`."""

import csv
import gzip
from itertools import islice
from typing import NamedTuple

import numpy as np

from bpr_stream import Recommender


class Log(NamedTuple):
    users: list
    items: list
    times: list


class Case(NamedTuple):
    """A real log's first `rows`, scored from `start`."""

    log: str
    start: int | None = None
    rows: int | None = None
    repeats: bool = False

    @property
    def settings(self):
        return {"lists": {"repeats": self.repeats}}


CASES = {
    "Globo": Case("globo", 1_500_000, 2_000_000),
    "ML-100K": Case("ml-100k"),
    "MovieTweetings": Case("movietweetings"),
    "Retail": Case("online-retail", 150_000),
    "Retail, repeats": Case("online-retail", 150_000, repeats=True),
    "Beauty": Case("amazon-beauty"),
    "Journey, repeats": Case("complete-journey", rows=400_000, repeats=True),
}


def read_log(path, rows=None):
    """One of the real logs, without its cancellations."""
    with gzip.open(path, "rt") as file:
        kept = [row[:3] for row in islice(csv.reader(file), 1, rows and rows + 1) if row[3] != "cancel"]
    return Log(*map(list, zip(*kept, strict=True)))


def recall_at_10(log, settings=None, start=None, samples=15_000, seed=0, unscored_users=(), only=None):
    """Test, then train. A basket is scored before any of it is learned. `only` is a set of the rows to score."""
    model = Recommender(settings)
    start = len(log.users) // 5 if start is None else start
    seen, baskets, scorable, basket_starts = set(), {}, [], []
    for row, (user, item, time) in enumerate(zip(*log, strict=True)):
        if row and time != log.times[row - 1]:
            baskets.clear()
        basket_start = baskets.setdefault(user, row)
        is_wanted = row >= start and user not in unscored_users and (only is None or row in only)
        if is_wanted and (model.settings.lists.repeats or (user, item) not in seen):
            scorable.append(row)
            basket_starts.append(basket_start)
        seen.add((user, item))
    chosen = np.random.default_rng(seed).choice(len(scorable), min(samples, len(scorable)), replace=False)
    learned = hits = 0
    for basket_start, row in sorted((basket_starts[k], scorable[k]) for k in chosen):
        model.learn(log.users[learned:basket_start], log.items[learned:basket_start])
        learned = basket_start
        hits += log.items[row] in dict(model.recommend(log.users[row], 10))
    return hits / len(chosen)
