"""The BPR paper's claims on MovieLens 100K: BPR-MF's published accuracy, and the worth of bootstrap sampling."""

from collections.abc import Iterator

import numpy as np

from benchmarks.common import IMAGES, new_chart, print_table, real_log
from benchmarks.holdout import Holdout
from bpr_stream import Recommender
from bpr_stream.learn.learner import HEALTH
from bpr_stream.learn.mf_sgd import TRIPLE, apply_triples, new_group
from bpr_stream.model.table import View
from bpr_stream.records import as_vectors

FACTORS, RATE, REGULARIZATION, PASSES = 200, 0.01, 0.001, 100
PLOTTED_STEPS, STEPS_PER_POINT = 5_000_000, 250_000


def after_one_pass(split: Holdout) -> Recommender:
    settings = {"kind": "mf", "factors": FACTORS, "learning_rate": RATE, "regularization": REGULARIZATION}
    model = Recommender({"model": settings, "reservoir": {"steps_per_event": 1}})
    model.learn(split.users, split.items)
    return model


def bootstrap_curve(split: Holdout) -> Iterator[float]:
    model = after_one_pass(split)
    for point in range(PLOTTED_STEPS // STEPS_PER_POINT):
        model.replay(STEPS_PER_POINT - (0 if point else len(split.users)))
        yield split.auc(split.scores_of(model))


def walk_curve(split: Holdout) -> Iterator[float]:
    """The same kernel, given every (i, j) of the first user, then of the second, and so on."""
    random = np.random.default_rng(0)
    p, q = (random.normal(0, 0.01, (rows, FACTORS)).astype(np.float32) for rows in split.shape)
    users, items = (View(as_vectors(factors), np.zeros(len(factors), np.uint8)) for factors in (p, q))
    blocks, user = [], 0
    while sum(map(len, blocks)) < PLOTTED_STEPS:
        i, j = np.meshgrid(np.flatnonzero(split.train[user]), np.flatnonzero(~split.train[user]), indexing="ij")
        block = np.zeros(i.size, TRIPLE)
        block["u"], block["i"], block["j"], block["weight"] = user, i.ravel(), j.ravel(), 1
        blocks.append(block)
        user += 1
    triples = np.concatenate(blocks, dtype=TRIPLE)
    for start in range(0, PLOTTED_STEPS, STEPS_PER_POINT):
        apply_triples(
            users, items, triples[start:][:STEPS_PER_POINT], RATE, REGULARIZATION, np.zeros(1, HEALTH), new_group()
        )
        yield split.auc(p @ q.T)


def main() -> None:
    split = Holdout(real_log("ml-100k"))
    model = after_one_pass(split)
    model.replay((PASSES - 1) * len(split.users))
    popularity = np.tile(split.train.sum(axis=0), (split.shape[0], 1)).astype(float)
    methods = {"`mf`": split.scores_of(model), "Popularity": popularity}
    print_table(["Method", "nDCG@10"], [[name, f"{split.ndcg_at_10(each):.3f}"] for name, each in methods.items()])

    curves = {"Bootstrap (LearnBPR)": list(bootstrap_curve(split)), "User by user": list(walk_curve(split))}
    axes = new_chart()
    for name, curve in curves.items():
        axes.plot(np.arange(1, len(curve) + 1) * STEPS_PER_POINT / 1e6, curve, label=name)
    axes.set(xlabel="Updates (millions)", ylabel="AUC on held-out items", title="BPR-MF on MovieLens 100K")
    axes.legend(frameon=False)
    axes.figure.savefig(IMAGES / "convergence.png")
    print_table(["Order", "AUC after 1M updates"], [[name, f"{curve[3]:.2f}"] for name, curve in curves.items()])


if __name__ == "__main__":
    main()
