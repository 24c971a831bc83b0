"""`Recommender.learn` with one event at a time, beside River's `learn_one`, on Globo."""

from functools import partial

from river import reco

from benchmarks.common import Comparison, cpu_seconds, medians, print_comparisons, real_log
from bpr_stream import Recommender

EVENTS = 300_000


def ours(pairs) -> None:
    model = Recommender()
    for user, item in pairs:
        model.learn([user], [item])
    model.recommend(None)  # learns the events that still wait


def theirs(pairs) -> None:
    model = reco.BiasedMF(n_factors=Recommender().settings.model.factors, seed=0)
    for user, item in pairs:
        model.learn_one(user, item, 1.0)


def compare() -> list[Comparison]:
    log = real_log("globo", EVENTS)
    pairs = list(zip(log.users, log.items, strict=True))
    ours(pairs[:100])  # loads the kernels
    seconds = medians(*(partial(cpu_seconds, partial(each, pairs)) for each in (ours, theirs)))
    rates = [EVENTS / each for each in seconds]
    return [Comparison("Single events per CPU second in `learn`", "River's `learn_one`", *rates, 1)]


if __name__ == "__main__":
    print_comparisons(compare())
