import numpy as np
import pytest

from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.select_best import keep_best, new_pool

keep = kernel(keep_best)

SCORES = {
    "spread": lambda random, count: random.normal(size=count),
    "negative": lambda random, count: -random.exponential(100, count),
    "tiny": lambda random, count: random.random(count) * 1e-12,
    "few values": lambda random, count: random.integers(-2, 3, count),
    "all equal": lambda random, count: np.full(count, random.integers(-1, 2)),
    "an outlier": lambda random, count: np.append(random.permutation(count - 1), 1e6),
}


@pytest.mark.parametrize("kind", SCORES)
def test_it_keeps_what_a_stable_sort_would(kind):
    random, pool = np.random.default_rng(0), new_pool(1280)  # one pool, so that each turn meets the last one's scores
    for count in [1280, 1, 31, 32, 33, *random.integers(1, 1281, 100).tolist()]:
        for wanted in 1, 32, 48:
            scores = SCORES[kind](random, count).astype(np.float32)
            pool.items[:count], pool.scores[:count] = np.arange(count), scores
            kept = pool.items[: keep(pool, count, wanted)]
            assert sorted(kept) == sorted(np.argsort(-scores, kind="stable")[:wanted]), (count, wanted)
