import numpy as np
import pytest

from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.select_best import keep_best, new_pool, sort_best
from bpr_stream.compiled.top import new_top
from bpr_stream.records import NO_ROW

keep = kernel(keep_best)
sort = kernel(sort_best)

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


@pytest.mark.parametrize("kind", SCORES)
def test_it_sorts_by_score_and_then_by_row_and_leaves_out_what_has_no_score(kind):
    random = np.random.default_rng(0)
    pool = new_pool(200)
    for count in [200, 1, 31, 32, 33, *random.integers(1, 201, 30).tolist()]:
        for wanted in 1, 20, 200:
            rows = random.permutation(count)
            scores = SCORES[kind](random, count).astype(np.float32)
            scores[3::7] = np.nan
            scores[5::11] = -np.inf
            pool.items[:count] = rows
            pool.scores[:count] = scores
            top = new_top(1, wanted)
            sort(pool, count, top.items[0], top.scores[0])
            best = [k for k in np.lexsort((rows, -scores)) if scores[k] > -np.inf][:wanted]
            assert top.items[0].tolist() == rows[best].tolist() + [NO_ROW] * (wanted - len(best))
            assert top.scores[0, : len(best)].tolist() == scores[best].tolist()
