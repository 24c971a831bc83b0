"""Sorting a category's page for a user, beside sorting it by trend. Test, then train.

The page of an event is the smallest of its item's categories that has 50 items. A basket is scored before any of it is
learned. The trend is a decayed count, at whichever half-life does best on these very events, and it leaves out what
the user has had where the log has no repeats. The correction that `among` makes to the blend was chosen on 3,000
events of each of these two logs.
"""

from collections import defaultdict

import numpy as np

from benchmarks.common import print_table, real_catalogue, real_log
from bpr_stream import Recommender
from bpr_stream.evaluate.measures import interval_over_users
from bpr_stream.lists.query_fields import MAX_QUERY_IDS
from tests.support.protocol import CASES, Case

LOGS = {"Beauty": CASES["Beauty"], "Complete Journey": CASES["Journey, repeats"]}
SAMPLES, LEAST_PAGE_ITEMS = 10_000, 50
HALF_LIVES = np.array([300, 1000, 3000, 10_000, 30_000, 100_000, np.inf])  # in events


class Trends:
    def __init__(self, items: list[str]) -> None:
        self._rows = {item: row for row, item in enumerate(items)}
        self._logs, self._clock = np.full((len(items), len(HALF_LIVES)), -np.inf), 0

    def learn(self, items: list[str]) -> None:
        for item in items:
            row, self._clock = self._rows[item], self._clock + 1
            self._logs[row] = np.logaddexp2(self._logs[row], self._clock / HALF_LIVES)

    def hits(self, page: list[str], target: str) -> np.ndarray:
        """For each half-life, whether the target is in the first ten."""
        best = np.argsort(-self._logs[[self._rows[item] for item in page]], axis=0, kind="stable")[:10]
        return (best == page.index(target)).any(axis=0)


def pages_of(catalogue: list[dict]) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The category of each item that has a page, and each category's items, in an order that says nothing."""
    members = defaultdict(list)
    for k in np.random.default_rng(0).permutation(len(catalogue)):
        for name in set(catalogue[k]["category"]) - {""}:
            members[name].append(catalogue[k]["item"])
    by_size = sorted(members, key=lambda name: (-len(members[name]), name))
    fitting = [name for name in by_size if LEAST_PAGE_ITEMS <= len(members[name]) <= MAX_QUERY_IDS]
    return {item: name for name in fitting for item in members[name]}, members


def replay(case: Case, samples: int) -> tuple[list[str], np.ndarray, np.ndarray, list[int]]:
    """Each trial's user; its hits by `among`, by `where` and for a newcomer; those by trend; and its page's size."""
    log, catalogue = real_log(case.log, case.rows), real_catalogue(case.log)
    (category_of, members), model = pages_of(catalogue), Recommender(case.settings)
    model.update_items(catalogue)
    trends, had = Trends(list({*log.items, *(each["item"] for each in catalogue)})), defaultdict(set)
    first_rows, starts = {}, []
    for row, basket in enumerate(zip(log.users, log.times, strict=True)):
        starts.append(first_rows.setdefault(basket, row))
    scorable = [row for row in range(len(starts) // 5, len(starts)) if log.items[row] in category_of]
    chosen = np.random.default_rng(0).choice(scorable, samples, replace=False).tolist()
    learned, users, ours, theirs, sizes = 0, [], [], [], []
    for start, row in sorted((starts[row], row) for row in chosen):
        model.learn(log.users[learned:start], log.items[learned:start])
        trends.learn(log.items[learned:start])
        for pair in range(learned, learned if case.repeats else start):
            had[log.users[pair]].add(log.items[pair])
        learned, user, target = start, log.users[row], log.items[row]
        page = members[category := category_of[target]]
        lists = (
            model.recommend(user, 10, among=page),
            model.recommend(user, where={"category": category}),
            model.recommend(None, 10, among=page),
        )
        ours.append([target in dict(each) for each in lists])
        theirs.append(trends.hits([item for item in page if item not in had[user] or item == target], target))
        users.append(user)
        sizes.append(len(page))
    return users, np.array(ours, float), np.array(theirs, float), sizes


def interval(users: list[str], gains: np.ndarray) -> str:
    """The mean and its 95% interval, from resampling users."""
    low, high = interval_over_users(np.unique(users, return_inverse=True)[1], gains)
    return f"{gains.mean():+.3f} ({low:+.3f} to {high:+.3f})"


def main(samples: int = SAMPLES) -> None:
    rows = []
    for name, case in LOGS.items():
        users, ours, theirs, sizes = replay(case, samples)
        trend = theirs[:, theirs.mean(axis=0).argmax()]
        recalls = (f"{each.mean():.3f}" for each in (trend, ours[:, 2], ours[:, 0], ours[:, 1]))
        gains = (interval(users, ours[:, column] - trend) for column in (0, 1))
        rows.append([name, f"{np.median(sizes):.0f}", *recalls, *gains])
    header = ["Recall@10", "Median page", "Trend", "For a newcomer", "`among`", "`where`"]
    print_table([*header, "`among` less trend", "`where` less trend"], rows)


if __name__ == "__main__":
    main()
