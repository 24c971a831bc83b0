"""What rules cost a list, on Complete Journey's whole catalogue."""

from functools import partial

import numpy as np

from benchmarks.common import Comparison, cpu_seconds, print_comparisons, real_catalogue, real_log
from bpr_stream import Recommender

EVENTS, RUNS, ROUNDS, ROUND_EVENTS, SIZE = 400_000, 5, 4, 3000, 20
SHARES = {"half": 0.5, "a thousandth": 0.001}
CAPS = ("brand", "category")


def compare_lists() -> list[Comparison]:
    """A round learns some events and changes some stock, untimed, and then ranks 256 users, as the reader would."""
    log, items, random = (
        real_log("complete-journey", EVENTS),
        real_catalogue("complete-journey"),
        np.random.default_rng(0),
    )
    named = {
        f"{number}-{field}": {"where": {"lot": {"max": share}}, "max_per": {field: 2}}
        for number, share in enumerate(SHARES.values())
        for field in CAPS
    }
    model, learned = Recommender({"lists": {"named": named}}), EVENTS - RUNS * ROUNDS * ROUND_EVENTS
    model.update_items(item | {"lot": random.random()} for item in items)
    model.learn(log.users[:learned], log.items[:learned])
    users, names, seconds = sorted(set(log.users)), [None, *named], []
    for name in names:
        model.recommend_many(users, SIZE, list=name)  # compiles the kernels, and reads the columns
    for start in range(learned, EVENTS, ROUND_EVENTS):
        model.learn(log.users[start : start + ROUND_EVENTS], log.items[start : start + ROUND_EVENTS])
        model.update_items(items[k] | {"lot": random.random()} for k in random.integers(len(items), size=2))
        asking = random.choice(users, (len(names), 256)).tolist()
        seconds.append(
            [
                cpu_seconds(partial(model.recommend_many, some, SIZE, list=name))
                for name, some in zip(names, asking, strict=True)
            ]
        )
    plain, *ruled = np.median(np.reshape(seconds, (RUNS, ROUNDS, -1)).mean(axis=1), axis=0) * 1e6 / 256
    titles = [f"µs a list: `where` keeps {share}, two of a {field}" for share in SHARES for field in CAPS]
    return [Comparison(title, "No rules", ours, plain, 2, True) for title, ours in zip(titles, ruled, strict=True)]


if __name__ == "__main__":
    print_comparisons(compare_lists())
