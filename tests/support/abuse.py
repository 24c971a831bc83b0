"""A log in, the same log with two abusers out: a crawler that clicks at random, and a stuffer of obscure items."""

import copy
from collections import Counter

import numpy as np

from bpr_stream import Recommender
from tests.support.protocol import Log

ABUSERS = CRAWLER, STUFFER = "the crawler", "the stuffer"
STUFFED_ITEMS = 8
CHECK_EVENTS = 20


def with_abusers(log, start=0, seed=0):
    """From row `start` on, each of the two has a sixth of all events. Returns the log and the stuffed items."""
    random, counts = np.random.default_rng(seed), Counter(log.items)
    catalogue = list(counts)
    obscure = [item for item in catalogue if counts[item] == 1]
    stuffed = random.choice(obscure, STUFFED_ITEMS, replace=False).tolist()
    rows = []
    for row, (user, item, time) in enumerate(zip(*log, strict=True)):
        rows.append((user, item, time))
        while row >= start and (draw := random.random()) < 1 / 3:
            abuser, choices = (CRAWLER, catalogue) if draw < 1 / 6 else (STUFFER, stuffed)
            rows.append((abuser, choices[random.integers(len(choices))], time))
    return Log(*map(list, zip(*rows, strict=True))), set(stuffed)


def best_place_for_new_ids(log, ids=50, trials=5):
    """At the end of the log, new ids with one view each promote an obscure item, with no other traffic.

    Returns the best place from 1 that any of some such items ever has in the trending list, or None beyond 50.
    """
    model = Recommender()
    model.learn(log.users, log.items)
    counts = Counter(log.items)
    places = []
    for item in sorted(counts, key=counts.get)[:trials]:
        attacked = copy.deepcopy(model)
        for number in range(ids):
            attacked.learn([f"a new id {number}"], [item])
            places += [place for place, (each, _) in enumerate(attacked.recommend(None, 50), 1) if each == item]
    return min(places, default=None)


def rows_with_stuffed_trending(log, stuffed):
    """Look at the trending top ten after every CHECK_EVENTS rows. Returns the rows where it had a stuffed item."""
    model, found = Recommender(), []
    for stop in range(CHECK_EVENTS, len(log.users), CHECK_EVENTS):
        model.learn(log.users[stop - CHECK_EVENTS : stop], log.items[stop - CHECK_EVENTS : stop])
        if not stuffed.isdisjoint(dict(model.recommend("a stranger", 10))):
            found.append(stop)
    return found
