"""Top-20 lists through `recommend_many` while the model keeps learning, beside `implicit`'s batched `recommend`."""

from functools import partial

import numpy as np
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.common import Comparison, as_rows, cpu_seconds, medians, print_comparisons, real_log
from bpr_stream import Recommender

RUNS, ROUNDS, ROUND_EVENTS, SIZE = 5, 10, 1000, 20
TARGETS = {"context": 5, "mf": 2}


def compare() -> list[Comparison]:
    """A round learns Globo's next thousand events, untimed, and then asks for the lists of their users."""
    log = real_log("globo")
    rows, first = as_rows(log.users), len(log.users) - RUNS * ROUNDS * ROUND_EVENTS
    runs = np.arange(first, len(log.users), ROUND_EVENTS).reshape(RUNS, ROUNDS).tolist()
    matrix = csr_matrix((np.ones(len(rows), np.float32), (rows, as_rows(log.items))))
    peer = BayesianPersonalizedRanking(63, iterations=3, num_threads=1, random_state=0)  # its bias makes 64
    peer.fit(matrix, show_progress=False)

    def ours(model: Recommender, runs) -> float:
        lists = seconds = 0
        for start in next(runs):
            users = log.users[start : start + ROUND_EVENTS]
            model.learn(users, log.items[start : start + ROUND_EVENTS])
            users = list(dict.fromkeys(users))
            lists, seconds = lists + len(users), seconds + cpu_seconds(partial(model.recommend_many, users, SIZE))
        return lists / seconds

    def theirs(runs) -> float:
        batches = [np.unique(rows[start : start + ROUND_EVENTS]) for start in next(runs)]
        seconds = sum(cpu_seconds(partial(peer.recommend, users, matrix[users], SIZE)) for users in batches)
        return sum(map(len, batches)) / seconds

    results = []
    for kind, target in TARGETS.items():
        model = Recommender({"model": {"kind": kind}})
        model.learn(log.users[:first], log.items[:first])
        model.recommend(log.users[0], 1000)  # compiles the kernels
        with threadpool_limits(1):
            rates = medians(partial(ours, model, iter(runs)), partial(theirs, iter(runs)), runs=RUNS)
        results.append(Comparison(f"Lists per CPU second, `{kind}`", "`implicit`", *rates, target))
    return results


if __name__ == "__main__":
    print_comparisons(compare())
