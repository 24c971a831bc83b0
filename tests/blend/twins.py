"""Plain float64 twins of the blend's sources, features and gates, each under the name that it has there."""

from collections import Counter

import numpy as np

from tests import reference
from tests.state.twins import T3K, T30K, T300


class Query:
    """One user, from the raw events. Only the item vectors `v` come from the model."""

    def __init__(self, past, counts, v, user, repeats):
        self.past, self.counts, self.v, self.user, self.repeats = past, counts, v, user, repeats
        history = past.history(user)
        self.own = [event.item for event in history]  # newest first
        self.context = [event.item for event in history[:50] if event.weight > 0]
        self.excluded = {event.item for event in history if not self._may_return(event)}
        self.x = reference.context_vector(v, self.context)
        self.near, self.far = self._neighbours(0.7), self._neighbours(0.97)

    def _may_return(self, event):
        return event.weight > 0 and (self.repeats is True or event.type in (self.repeats or ()))

    def _neighbours(self, decay):
        sums, shares = Counter(), decay ** np.arange(len(self.context[:20]))
        for share, h in zip(shares / shares.sum(), self.context, strict=False):
            row = self.past.neighbours[h]
            scale = share / np.sqrt(3 + sum(row.values()))
            sums.update({item: scale * weight for item, weight in row.items()})
        return sums

    def board(self, trend, places):
        return sorted(self.counts, key=lambda item: -self.counts[item][trend])[:places]


def factor_score(query, item):
    return query.x @ query.v[item] + 0.9 * np.log1p(query.counts[item][T3K])


# A source gives the scores of the items that it offers, and how many of the best it takes.


def leaders(query):
    return dict.fromkeys(query.board(T300, 16) + query.board(T30K, 16), 0.0), 32


def habits(query):
    return {item: query.own.count(item) + 25 / (11 + query.own.index(item)) for item in query.own}, 48


def neighbours(query):
    return query.near + query.far, 32


def head(query):
    return {item: factor_score(query, item) for item in query.board(T30K, 1024)}, 40


SOURCES = (leaders, habits, neighbours, head)


# Features


def trends(query, item):
    return np.array([1, 1, 1, 1, 1, 0.3, 0.3, 0.3]) * np.log1p(2 * query.counts[item])


def context(query, item):
    return query.x @ query.v[item]


def lasting(query, item):
    return (query.v[query.context] @ query.v[item]).sum() / np.sqrt(len(query.context) or 1)


def lifelong(query, item):
    history = query.past.history(query.user)
    sample = [history[k] for k in np.linspace(0, len(history), min(len(history), 128), endpoint=False, dtype=int)]
    return sum(query.v[each.item] @ query.v[item] for each in sample if each.weight > 0) / np.sqrt(len(sample) or 1)


def latest(query, item):
    return query.v[query.context[0]] @ query.v[item] if query.context else 0.0


def near(query, item):
    return 5 * query.near[item] ** 0.5 / (1 + query.counts[item][T30K]) ** 0.25


def far(query, item):
    return 5 * query.far[item] ** 0.5 / (1 + query.counts[item][T30K]) ** 0.25


def stage(query, item):
    return query.past.stage(item)


def arrival(query, item):
    return float(bool(query.own) and query.past.clicks[item][0].clock > query.past.clocks[query.user][-1])


def had(query, item):
    return float(item in query.own)


def often(query, item):
    return np.log(query.own.count(item) or 1)


def lately(query, item):
    return 0.3 * (6 - np.log(1 + query.own.index(item))) if item in query.own else 0.0


def repeatability(query, item):
    odds = (query.past.repeats(item) + 1) / (query.past.firsts(item) + 2)
    return np.log(odds if item in query.own else 1 / odds) if query.repeats else 0.0


# Gates


def always(query):
    return 1.0


def newcomer(query):
    return float(not query.context)


def experience(query):
    return np.log1p(len(query.past.events[query.user])) / 2 - 1


def session(query):
    return 30 / (30 + query.past.clock - query.past.clocks[query.user][-1]) if query.context else 0.0


def focus(query):
    pair = query.v[query.context[:2]]
    return 2 * pair[0] @ pair[1] / np.linalg.norm(pair, axis=1).prod() if len(pair) == 2 else 0.0
