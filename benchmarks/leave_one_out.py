"""Leave-one-out, beside the figures that are published for transformers.

The model learns all but each user's last event, in the log's order and in one pass. It then ranks all items for each
user, less those that they have had. A guest is the same user, asked for with no id and their last 100
items as the visit.
"""

from collections import defaultdict
from functools import partial

import numpy as np

from benchmarks.common import cpu_seconds, print_table, real_catalogue, real_log
from bpr_stream import Recommender

LOGS = {"ML-1M": "ml-1m", "Beauty": "amazon-beauty"}
# SASRec+ and BERT4Rec are from Klenitskiy and Vasilev, RecSys 2023; the others from blondered/transformer_benchmark.
PUBLISHED = [
    ["SASRec+", "31.6 / 18.6", ""],
    ["BERT4Rec", "28.4 / 15.4", ""],
    ["eSASRec", "31.3 / 17.7", "9.3 / 5.2"],
    ["HSTU", "30.4 / 17.2", "7.9 / 4.4"],
]


def measure(name: str, with_catalogue: bool) -> list[str]:
    log, model = real_log(name), Recommender()
    last_rows = {user: row for row, user in enumerate(log.users)}
    kept = [row for row, user in enumerate(log.users) if row != last_rows[user]]
    model.update_items(real_catalogue(name) if with_catalogue else [])
    seconds = cpu_seconds(partial(model.learn, [log.users[row] for row in kept], [log.items[row] for row in kept]))
    histories = defaultdict(list)
    for row in kept:
        histories[log.users[row]].append(log.items[row])
    targets = [log.items[row] for row in last_rows.values()]
    as_users = figures(model.recommend_many(list(last_rows), 10), targets)
    as_guests = figures([model.recommend(None, 10, items=histories[user][-100:]) for user in last_rows], targets)
    return [f"{as_users} ({1e6 * seconds / len(kept):.0f} µs an event)", as_guests]


def figures(lists: list, targets: list[str]) -> str:
    pairs = zip(lists, targets, strict=True)
    ranks = np.array([k for found, target in pairs for k, (item, _) in enumerate(found) if item == target])
    return f"{100 * len(ranks) / len(targets):.2f} / {100 * (1 / np.log2(ranks + 2)).sum() / len(targets):.2f}"


def main() -> None:
    ours = []
    for title, with_catalogue in ("bpr-stream, ids only", False), ("bpr-stream, with the catalogue", True):
        as_users, as_guests = zip(*(measure(name, with_catalogue) for name in LOGS.values()), strict=True)
        ours += [[title, *as_users], [f"{title}, as a guest", *as_guests]]
    print_table(["HR@10 / nDCG@10, %", *LOGS], ours + PUBLISHED)


if __name__ == "__main__":
    main()
