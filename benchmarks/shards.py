"""Recall@10 with 2, 4 and 16 shards beside one's, on the same events. Newcomers get the shards' joint trending list."""

import sys

import numpy as np

from benchmarks.common import print_table, real_log
from benchmarks.recall import DEFAULTS, as_log, model_hits, percent, trials_of
from bpr_stream.evaluate.log import Log
from bpr_stream.evaluate.measures import Measures
from bpr_stream.evaluate.trials import LIST_ITEMS, Trials
from bpr_stream.kafka.partitioner import partition_of
from bpr_stream.learn.kinds import learner_of
from bpr_stream.lists.all_shards import AllShards
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query
from bpr_stream.model.model import Model
from bpr_stream.records import Events

LOGS = {"Globo": "globo", "MovieTweetings": "movietweetings", "Retail": "online-retail", "ML-100K": "ml-100k"}
COUNTS, TRIALS = (2, 4, 16), 100_000


class Shard:
    """A model that learns its own places in the log, as far as it is asked to."""

    def __init__(self, log: Log, places: np.ndarray, of: int) -> None:
        settings = DEFAULTS.replace({"scale.shards": of})
        self._log, self._places, self._learned = log, places, 0
        self.model = Model(settings)
        self._learner, self.lists = learner_of(self.model), Lists(self.model)

    def learn_until(self, moment: int) -> None:
        log, places = self._log, self._places[self._learned : self._places.searchsorted(moment)]
        users, items = [log.user_ids[u] for u in log.users[places]], [log.item_ids[i] for i in log.items[places]]
        events = Events(users, items, log.weights[places], log.repeatable[places], log.times_us[places])
        for batch in self.model.admit(events, consumed_at=0):
            self._learner.learn(batch)
        self._learned += len(places)

    def personal(self, user_id: str) -> list[str] | None:
        if user_id not in self.model.user_ids:
            return None
        return self.lists.answer(Query([user_id], n=LIST_ITEMS))[0].items


def trending(shards: list[Shard], moment: int) -> list[str]:
    for shard in shards:
        shard.learn_until(moment)
    every = AllShards({number: shard.lists for number, shard in enumerate(shards)})
    return every.answer(Query(n=LIST_ITEMS))[0].items


def sharded_hits(log: Log, trials: Trials, count: int) -> np.ndarray:
    shard_of = np.array([partition_of(user, count) for user in log.user_ids])[log.users]
    shards, lists = [Shard(log, np.flatnonzero(shard_of == number), count) for number in range(count)], []
    for moment in trials.moments.tolist():
        (own := shards[shard_of[moment]]).learn_until(moment)
        lists.append(own.personal(log.user_ids[log.users[moment]]) or trending(shards, moment))
    targets = zip(log.items[trials.events], trials.moment_of, strict=True)
    return np.array([log.item_ids[item] in lists[moment] for item, moment in targets])


def measure(name: str) -> list[str]:
    log = as_log(real_log(LOGS[name]))
    trials = trials_of(log, TRIALS)
    whole, cells = model_hits(log, trials), []
    for count in COUNTS:
        hits = sharded_hits(log, trials, count)
        low, high = Measures(log, trials).interval(hits.astype(int) - whole)
        kept, margin = hits.mean() / whole.mean(), (high - low) / 2 / whole.mean()
        cells.append(f"{percent(hits.mean())} ({percent(kept)}% ± {percent(margin)})")
    return [name, percent(whole.mean()), *cells]


if __name__ == "__main__":
    header = ["Recall@10, % (kept)", "One shard", *map(str, COUNTS)]
    print_table(header, [measure(name) for name in sys.argv[1:] or LOGS])
