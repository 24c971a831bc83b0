"""Leave-one-out, beside the figures that are published for transformers.

The model learns all but each user's last event, in the log's order and in one pass. It then ranks all items for each
user, less those that they have had.
"""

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


def measure(name: str, with_catalogue: bool) -> str:
    log, model = real_log(name), Recommender()
    last_rows = {user: row for row, user in enumerate(log.users)}
    kept = [row for row, user in enumerate(log.users) if row != last_rows[user]]
    model.update_items(real_catalogue(name) if with_catalogue else [])
    seconds = cpu_seconds(partial(model.learn, [log.users[row] for row in kept], [log.items[row] for row in kept]))
    lists = zip(model.recommend_many(list(last_rows), 10), last_rows.values(), strict=True)
    ranks = np.array([k for found, row in lists for k, (item, _) in enumerate(found) if item == log.items[row]])
    hit_rate, ndcg = len(ranks) / len(last_rows), (1 / np.log2(ranks + 2)).sum() / len(last_rows)
    return f"{100 * hit_rate:.2f} / {100 * ndcg:.2f} ({1e6 * seconds / len(kept):.0f} µs an event)"


def main() -> None:
    ours = [
        [title, *(measure(name, with_catalogue) for name in LOGS.values())]
        for title, with_catalogue in (("bpr-stream, ids only", False), ("bpr-stream, with the catalogue", True))
    ]
    print_table(["HR@10 / nDCG@10, %", *LOGS], ours + PUBLISHED)


if __name__ == "__main__":
    main()
