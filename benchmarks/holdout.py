"""The batch protocol of published tables: a random quarter of each user's items is held out."""

import numpy as np

from benchmarks.common import as_rows
from tests.support.protocol import Log


class Holdout:
    def __init__(self, log: Log, seed: int = 0) -> None:
        random = np.random.default_rng(seed)
        users, items = as_rows(log.users), as_rows(log.items)
        self.shape = (users.max() + 1, items.max() + 1)
        order = random.permutation(len(users))
        users, items = users[order], items[order]
        is_test = np.zeros(len(users), bool)
        for user in range(self.shape[0]):
            own = np.flatnonzero(users == user)
            is_test[own[round(0.75 * len(own)) :]] = True
        self.users, self.items = users[~is_test], items[~is_test]
        self.train, self.test = np.zeros(self.shape, bool), np.zeros(self.shape, bool)
        self.train[self.users, self.items] = self.test[users[is_test], items[is_test]] = True

    def scores_of(self, model) -> np.ndarray:
        """A Recommender's score for every user and item. Items that it has not seen come last."""
        scores = np.full(self.shape, -1e9)
        for user, found in enumerate(model.recommend_many(range(self.shape[0]), self.shape[1])):
            scores[user, [int(item) for item, _ in found]] = [score for _, score in found]
        return scores

    def ndcg_at_10(self, scores: np.ndarray) -> float:
        top = np.argsort(np.where(self.train, np.inf, -scores), axis=1, kind="stable")[:, :10]
        discounts = 1 / np.log2(np.arange(2, 12))
        ideal = discounts.cumsum()[np.minimum(self.test.sum(axis=1), 10) - 1]
        return float(np.mean(np.take_along_axis(self.test, top, axis=1) @ discounts / ideal))

    def auc(self, scores: np.ndarray) -> float:
        shares = []
        for user, row in enumerate(scores):
            negatives = np.sort(row[~self.train[user] & ~self.test[user]])
            shares.append(np.searchsorted(negatives, row[self.test[user]]).mean() / len(negatives))
        return float(np.mean(shares))
