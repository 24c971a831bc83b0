"""A large, busy shop with steady tastes, where nothing is gained by forgetting: does the model remember its tail?"""

import numpy as np

from benchmarks.common import print_table
from benchmarks.recall import baseline_hits, model_hits, only, percent, trials_of
from benchmarks.synthetic import taste_shop
from bpr_stream.evaluate.log import Log
from bpr_stream.evaluate.measures import Measures

ITEMS, EVENTS, TRIALS = 200_000, 20_000_000, 10_000
EXACT_OCCURRENCES = 1000  # more than nearly any item outside the top 1% has


def follows_tail_item(log: Log) -> np.ndarray:
    """For each event, whether its user's last item is outside the 1% with the most events."""
    is_tail = np.ones(len(log.item_ids), bool)
    is_tail[np.argsort(-np.bincount(log.items))[: len(is_tail) // 100]] = False
    order, result = np.argsort(log.users, kind="stable"), np.zeros(len(log), bool)
    earlier, later = order[:-1], order[1:]
    result[later] = (log.users[earlier] == log.users[later]) & is_tail[log.items[earlier]]
    return result


def main() -> None:
    log = taste_shop(ITEMS, EVENTS)
    trials = trials_of(log, TRIALS)
    ours, baselines = model_hits(log, trials), baseline_hits(log, trials, EXACT_OCCURRENCES)
    lasting = [hits for setting, hits in baselines["item-knn"].items() if setting.startswith("never forgets")]
    groups = {
        "All": np.ones(len(ours), bool),
        "Last item outside the top 1%": follows_tail_item(log)[trials.events],
        "The last fifth of the stream": trials.events >= 0.8 * EVENTS,
    }
    rows = []
    for name, group in groups.items():
        knn, trending = (
            max(settings, key=lambda hits: hits[group].mean()) for settings in (lasting, baselines["trending"].values())
        )
        lead = Measures(log, only(trials, group)).interval(ours[group].astype(int) - knn[group])
        recalls = (percent(hits[group].mean()) for hits in (ours, knn, trending))
        rows.append([name, f"{group.sum():,}", *recalls, " to ".join(map(percent, lead))])
    print_table(["Events", "Scored", "bpr-stream", "item-knn", "trending", "Lead over item-knn, 95% interval"], rows)


if __name__ == "__main__":
    main()
