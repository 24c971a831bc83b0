"""The splits of the session and next-basket papers, with `lists.repeats`.

The model makes one pass over the training rows, and then learns no more. Each prefix of each test session is asked for
as a guest's visit. For Ta-Feng, a user's last basket is held out, and recall is the share of it in their top ten.
"""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks.common import print_table, real_log
from bpr_stream import Recommender
from tests.support.protocol import Log


def trained(log: Log, rows: int, seed: int) -> tuple[Recommender, dict[str, list[str]]]:
    """The model of the first rows, and each user's items in the others."""
    model = Recommender({"lists": {"repeats": True}, "model": {"seed": seed}})
    model.learn(log.users[:rows], log.items[:rows])
    held_out = defaultdict(list)
    for user, item in zip(log.users[rows:], log.items[rows:], strict=True):
        held_out[user].append(item)
    return model, held_out


def next_click(name: str, seed: int) -> list[float]:
    """HR@20 and MRR@20."""
    log = real_log(name)
    model, sessions = trained(log, sum(user.startswith("train-") for user in log.users), seed)
    ranks = []
    for items in sessions.values():
        for stop in range(1, len(items)):
            listed = [item for item, _ in model.recommend(None, 20, items=items[:stop])]
            ranks.append(1 + listed.index(items[stop]) if items[stop] in listed else np.inf)
    return [np.isfinite(ranks).mean(), np.reciprocal(np.array(ranks, float)).mean()]


def next_basket(name: str, seed: int) -> list[float]:
    log = real_log(name)
    model, baskets = trained(log, log.times.index(log.times[-1]), seed)
    lists = zip(model.recommend_many(list(baskets), 10), map(set, baskets.values()), strict=True)
    return [np.mean([len(basket & dict(found).keys()) / len(basket) for found, basket in lists])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="how many to take the mean of")
    seeds = range(parser.parse_args().seeds)
    rows = []
    for title, measure, name in (
        ("Diginetica, HR@20 / MRR@20", next_click, "diginetica"),
        ("Yoochoose 1/64, HR@20 / MRR@20", next_click, "yoochoose-64"),
        ("Ta-Feng, recall@10", next_basket, "tafeng"),
    ):
        found = 100 * np.array([measure(name, seed) for seed in seeds])
        rows.append([title, *(" / ".join(f"{x:.2f}" for x in each) for each in (found.mean(0), found.min(0)))])
    print_table(["%", "Mean", "Lowest"], rows)


if __name__ == "__main__":
    main()
