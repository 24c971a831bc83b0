"""Bootstrap steps of `mf` beside `implicit`'s BPR, on one core and at the same settings."""

import numpy as np
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix

from benchmarks.common import Comparison, cpu_seconds, medians, print_comparisons, real_log
from benchmarks.holdout import Holdout
from bpr_stream import Recommender

FACTORS, RATE, REGULARIZATION, PASSES = 64, 0.01, 0.001, 100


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

    rates = medians(ours, theirs)
    what, peer = f"`mf` steps per CPU second (nDCG@10 {ndcg['ours']:.3f})", f"`implicit` ({ndcg['theirs']:.3f})"
    return [Comparison(what, peer, *rates, 5)]


if __name__ == "__main__":
    print_comparisons(compare())
