"""How often a user's next item is among the ten most similar to their last, beside trending and co-visitation.

No method knows the user. Each baseline has its best half-life for the log, and trending fills up co-visitation.
"""

from collections import Counter, defaultdict

import numpy as np

from benchmarks.common import print_table, real_log
from benchmarks.recall import as_log, percent, trials_of
from bpr_stream import Recommender
from bpr_stream.evaluate.log import Log
from tests.support.protocol import CASES

TRIALS, SIZE = 10_000, 10
TREND_HALF_LIVES = np.array([300, 3000, 30_000])
PAIR_HALF_LIVES = (3000, 30_000, np.inf)


def top(scores: np.ndarray, last: int) -> np.ndarray:
    scores[last] = -1
    return np.argpartition(-scores, SIZE)[:SIZE]


def measure(log: Log, start: int | None) -> list[str]:
    trials, model, learned = trials_of(log, TRIALS, start), Recommender(), 0
    trends, latest, hits, count = np.zeros((len(TREND_HALF_LIVES), len(log.item_ids))), {}, Counter(), 0
    pairs = defaultdict(list)  # by item, the clock and the other item of each step to or from it
    for event, moment in sorted(zip(trials.events, trials.moments[trials.moment_of], strict=True), key=lambda p: p[1]):
        model.learn_events(log.events(learned, moment))
        ages = moment - np.arange(learned, moment)
        for row, half_life in zip(trends, TREND_HALF_LIVES, strict=True):
            row *= 0.5 ** ((moment - learned) / half_life)
            np.add.at(row, log.items[learned:moment], 0.5 ** (ages / half_life))
        news = zip(log.users[learned:moment].tolist(), log.items[learned:moment].tolist(), strict=True)
        for clock, (user, item) in enumerate(news, learned):
            if user in latest:
                pairs[latest[user]] += clock, item
                pairs[item] += clock, latest[user]
            latest[user] = item
        learned, last, target = moment, latest.get(log.users[event]), log.items[event]
        if last is None:
            continue
        count += 1
        hits["similar", 0] += log.item_ids[target] in dict(model.similar(log.item_ids[last], SIZE))
        for setting, row in enumerate(trends):
            hits["trending", setting] += target in top(row.copy(), last)
        clocks, others = np.array(pairs[last], int).reshape(-1, 2).T
        for half_life in PAIR_HALF_LIVES:
            scores = np.bincount(others, 0.5 ** ((moment - clocks) / half_life), len(log.item_ids))
            hits["co-visitation", half_life] += target in top(scores + 1e-9 * trends[1], last)
    methods = "similar", "trending", "co-visitation"
    return [percent(max(found for (name, _), found in hits.items() if name == each) / count) for each in methods]


def main() -> None:
    cases = {name: case for name, case in CASES.items() if not case.repeats}
    rows = [[name, *measure(as_log(real_log(case.log, case.rows)), case.start)] for name, case in cases.items()]
    print_table(["Next item in the top ten, %", "`similar`", "Trending", "Co-visitation"], rows)


if __name__ == "__main__":
    main()
