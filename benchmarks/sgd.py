"""Bootstrap steps of `mf` beside `implicit`'s BPR, and events through `Recommender.learn`, on one core."""

import numpy as np
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix

from benchmarks.common import cpu_seconds, medians, print_table, real_log
from benchmarks.holdout import Holdout
from bpr_stream import Recommender

FACTORS, RATE, REGULARIZATION, PASSES = 64, 0.01, 0.001, 100


def steps_beside_implicit() -> list[list[str]]:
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

    our_rate, their_rate = medians(ours, theirs)
    return [
        ["`mf`", f"{our_rate / 1e6:.1f}M", f"{our_rate / their_rate:.1f}", f"{ndcg['ours']:.3f}"],
        ["`implicit`", f"{their_rate / 1e6:.1f}M", "1", f"{ndcg['theirs']:.3f}"],
    ]


def events_per_second(name: str, rows: int | None = None) -> float:
    log = real_log(name, rows)
    return medians(lambda: len(log.users) / cpu_seconds(lambda: Recommender().learn(log.users, log.items)))[0]


def main() -> None:
    print_table(["", "Steps per CPU second", "Ratio", "nDCG@10"], steps_beside_implicit())
    logs = {"ml-100k": None, "movietweetings": None, "globo": 500_000}
    rows = [[name, f"{events_per_second(name, count):,.0f}"] for name, count in logs.items()]
    print_table(["Log", "Events per CPU second"], rows)


if __name__ == "__main__":
    main()
