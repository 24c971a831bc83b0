"""Bootstrap steps of `mf` beside `implicit`'s BPR, on one core and at the same settings; and the limit."""

import numba
import numpy as np
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix

from benchmarks.common import Comparison, cpu_seconds, medians, print_comparisons, real_log
from benchmarks.holdout import Holdout
from bpr_stream import Recommender
from bpr_stream.compiled.lanes import load, prefetch, store
from bpr_stream.model.table import Table
from bpr_stream.records import row_type

FACTORS, RATE, REGULARIZATION, PASSES = 64, 0.01, 0.001, 100


@numba.njit
def touch(p, q, u, i, j) -> None:
    """Reads and writes the rows of ready-made triples, and computes next to nothing."""
    for t in range(len(u) - 8):
        prefetch(p, u[t + 8])
        prefetch(q, i[t + 8])
        prefetch(q, j[t + 8])
        store(p, u[t], load(p, u[t]) + 1.0)
        store(q, i[t], load(q, i[t]) + 1.0)
        store(q, j[t], load(q, j[t]) + 1.0)


def compare() -> list[Comparison]:
    split = Holdout(real_log("ml-100k"))
    matrix, steps, ndcg = csr_matrix(split.train.astype(np.float32)), PASSES * len(split.users), {}

    def ours() -> float:
        settings = {"kind": "mf", "factors": FACTORS, "learning_rate": RATE, "regularization": REGULARIZATION}
        model = Recommender({"model": settings, "reservoir": {"steps_per_event": 1}})
        model.learn(split.users, split.items)
        seconds = cpu_seconds(lambda: model.replay(steps))
        ndcg["ours"] = split.ndcg_at_10(split.scores_of(model))
        return steps / seconds

    def theirs() -> float:
        model = BayesianPersonalizedRanking(
            FACTORS, RATE, REGULARIZATION, iterations=PASSES, num_threads=1, random_state=0
        )
        seconds = cpu_seconds(lambda: model.fit(matrix, show_progress=False))
        ndcg["theirs"] = split.ndcg_at_10(model.user_factors @ model.item_factors.T)
        return steps / seconds

    random = np.random.default_rng(0)
    drawn, tables = random.integers(len(split.users), size=steps), [Table(row_type(FACTORS)) for _ in split.shape]
    for table, size in zip(tables, split.shape, strict=True):
        table.grow(size)
    triples = [split.users[drawn], split.items[drawn], random.integers(split.shape[1], size=steps, dtype=np.int32)]

    def limit() -> float:
        return steps / cpu_seconds(lambda: touch(*(table.data for table in tables), *triples))

    our_rate, their_rate, most = medians(ours, theirs, limit)
    what, peer = f"`mf` steps per CPU second (nDCG@10 {ndcg['ours']:.3f})", f"`implicit` ({ndcg['theirs']:.3f})"
    return [
        Comparison(what, peer, our_rate, their_rate, 5),
        Comparison("`mf` steps per CPU second", "A loop that only touches the same rows", our_rate, most, None),
    ]


if __name__ == "__main__":
    print_comparisons(compare())
