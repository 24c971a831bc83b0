"""Tastes change late in a long stream with a fixed catalogue: does the model recover as fast as it first learned?"""

from itertools import pairwise

import numpy as np

from benchmarks.common import print_table
from benchmarks.recall import model_hits, only, percent, trials_of
from benchmarks.synthetic import taste_shop

ITEMS, SWAP_AT = 10_000, 5_000_000
EDGES = (0, 10_000, 30_000, 100_000, 300_000, 1_000_000)
WINDOW_TRIALS = 10_000


def main() -> None:
    log = taste_shop(ITEMS, SWAP_AT + EDGES[-1], SWAP_AT)
    phases = {
        name: [(origin + low, origin + high) for low, high in pairwise(EDGES)]
        for name, origin in {"the start": 0, "the swap": SWAP_AT}.items()
    }
    before = (SWAP_AT - EDGES[-1], SWAP_AT)

    trials, random = trials_of(log, len(log), start=0), np.random.default_rng(0)
    kept = np.zeros(len(trials.events), bool)
    for window in (before, *phases["the start"], *phases["the swap"]):
        kept[random.permutation(np.arange(*trials.events.searchsorted(window)))[:WINDOW_TRIALS]] = True
    trials = only(trials, kept)
    hits = model_hits(log, trials)

    def recall(window: tuple[int, int]) -> str:
        return percent(hits[slice(*trials.events.searchsorted(window))].mean())

    header = ["Events since", *(f"{low // 1000}k to {high // 1000:,}k" for low, high in pairwise(EDGES))]
    print_table(header, [[name, *map(recall, windows)] for name, windows in phases.items()])
    print(f"Just before the swap: {recall(before)}")


if __name__ == "__main__":
    main()
