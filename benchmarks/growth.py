"""How the cost of an event and of a list grows with the catalogue and the users, in process, on random clicks.

It also times the two pauses that grow with the model: copying a full table, and evicting.
"""

from functools import partial

import numpy as np

from benchmarks.common import cpu_seconds, medians, print_table
from benchmarks.synthetic import zipf
from bpr_stream import Recommender

SHAPES = [(100_000, 10_000), (100_000, 100_000), (100_000, 1_000_000), (1_000_000, 100_000)]  # users, items
FIRST_EVENTS, RUN_EVENTS = 2_000_000, 20_000
LISTS = {"context": 2000, "mf": 256}
LIMIT, PAUSE_BATCH_EVENTS = 1_000_000, 250


def measure(kind: str, users: int, items: int) -> list[float]:
    """Every user and item has an event first. Users are then drawn evenly, and items with a long tail."""
    random, shares, model = np.random.default_rng(0), zipf(items, 0.8), Recommender({"model": {"kind": kind}})

    def clicks(count: int) -> list[list[str]]:
        columns = random.integers(users, size=count), random.choice(items, count, p=shares)
        return [list(map(str, column.tolist())) for column in columns]

    model.learn(*(np.arange(max(users, items)) % size for size in (users, items)))
    model.learn(*clicks(FIRST_EVENTS - max(users, items)))
    return medians(
        lambda: RUN_EVENTS / cpu_seconds(partial(model.learn, *clicks(RUN_EVENTS))),
        lambda: LISTS[kind] / cpu_seconds(partial(model.recommend_many, clicks(LISTS[kind])[0], 20)),
    )


def rare_pauses() -> list[str]:
    """Milliseconds of the slowest batch while a model grows to its limits, and of the first events past them."""
    model, random = Recommender({"limits": {"max_users": LIMIT, "max_items": LIMIT}}), np.random.default_rng(0)

    def learn(users, items) -> None:
        model.learn(users, items)
        model.replay(0)  # a few events would otherwise wait until something reads the model

    learn([0], [0])  # loads the kernels
    batches = np.arange(LIMIT).reshape(-1, PAUSE_BATCH_EVENTS)
    growing = max(cpu_seconds(partial(learn, ids, ids)) for ids in batches)
    model.learn(*random.integers(LIMIT, size=(2, FIRST_EVENTS)))
    evicting = [cpu_seconds(partial(learn, [user], [item])) for user, item in [(LIMIT, 0), (LIMIT, LIMIT)]]
    return [f"{1000 * seconds:,.0f}" for seconds in (growing, *evicting)]


def main() -> None:
    print_table(["Growing, ms", "Evicting users", "Evicting items"], [rare_pauses()])
    rows = [
        [*(f"{size:,}" for size in shape), *(f"{rate:,.0f}" for kind in LISTS for rate in measure(kind, *shape))]
        for shape in SHAPES
    ]
    print_table(["Users", "Items", "Events/s", "Lists/s", "`mf` events/s", "`mf` lists/s"], rows)


if __name__ == "__main__":
    main()
