"""Plain float64 twins of the blend's sources, features, details, gates and traits, under their names there."""

from collections import Counter

import numpy as np

from tests import reference
from tests.model.twins import HALF_LIVES, T3K, T30K, T300, halved


class Counts(dict):
    """The trends of the items that have had an event. Any other's are zero."""

    def __missing__(self, item):
        return np.zeros(8)


class Query:
    """One user, from the raw events. Only the item vectors `v` and the network come from the model."""

    def __init__(self, past, counts, v, network, user, repeats):
        self.past, self.counts, self.v, self.user, self.repeats = past, Counts(counts), v, user, repeats
        history = past.history(user)
        self.own = [event.item for event in history]  # newest first
        self.context = [event.item for event in history[:50] if event.weight > 0]
        self.liked = [event.item for event in history if event.weight > 0]
        self.excluded = {event.item for event in history if not self._may_return(event)}
        self.excluded |= {event.item for event in past.events[user] if event.weight < 0}  # however long ago
        self.x = reference.user_vector(v, network, self.context)
        self.near, self.far = self._neighbours(0.7), self._neighbours(0.97)
        self.hops = self._hops()
        self.shares, shares = Counter(), 0.97 ** np.arange(len(self.context[:20]))
        for share, h in zip(shares / shares.sum(), self.context, strict=False):
            self.shares.update(dict.fromkeys(past.attributes.get(h, ()), share))
        self.sixteenth = self.board(T30K, 16)[-1]
        self.everyone = halved(np.arange(past.clock) + 0.5).sum()

    def lift(self, attribute):
        return np.log1p(
            0.1 * self.shares[attribute] * (self.everyone + 1) / (self.past.attribute_counts[attribute] + 1)
        )

    def _may_return(self, event):
        return event.weight > 0 and (self.repeats is True or event.type in (self.repeats or ()))

    def _neighbours(self, decay):
        sums, shares = Counter(), decay ** np.arange(len(self.context[:20]))
        for share, h in zip(shares / shares.sum(), self.context, strict=False):
            row = self.past.neighbours[h]
            scale = share / np.sqrt(3 + sum(row.values()))
            sums.update({item: scale * weight for item, weight in row.items()})
        return sums

    def _hops(self):
        sums, bridges = Counter(), (self.near + self.far).most_common(12)
        for bridge, strength in bridges:
            row = self.past.neighbours[bridge]
            scale = strength / sum(each for _, each in bridges) / (3 + sum(row.values()))
            sums.update({item: scale * weight for item, weight in row.items()})
        return sums

    def has_tied_bridges(self):
        """The kernel may then choose other bridges."""
        best = [strength for _, strength in (self.near + self.far).most_common(13)]
        return len(best) == 13 and best[11] - best[12] < 1e-5 * best[11]

    def steps(self, age):
        """From the user's item of that age."""
        return self.past.steps[self.context[age]] if len(self.context) > age else Counter()

    def board(self, trend, places):
        return sorted(self.counts, key=lambda item: -self.counts[item][trend])[:places]


def factor_score(query, item):
    return query.x @ query.v[item] + 0.9 * np.log1p(query.counts[item][T3K])


def summed_lift(query, item):
    own = query.past.attributes.get(item, ())
    sizes = Counter(field for field, _ in own)
    return sum(query.lift((field, value)) / np.sqrt(sizes[field]) for field, value in own)


# A source gives the scores of the items that it offers, and how many of the best it takes.


def leaders(query):
    return dict.fromkeys(query.board(T300, 16) + query.board(T30K, 16), 0.0), 32


def habits(query):
    return {item: query.liked.count(item) + 25 / (11 + query.own.index(item)) for item in query.own}, 48


def neighbours(query):
    return query.near + query.far, 32


def head(query):
    return {item: factor_score(query, item) for item in query.board(T30K, 1024)}, 32


def two_hops(query):
    return query.near + query.far + query.hops + query.hops, 32


def alike(query):
    common = [attribute for attribute in query.shares if len(query.past.boards[attribute]) > 1]
    strongest = sorted(common, key=lambda attribute: -query.shares[attribute] * query.lift(attribute))[:6]
    members = {item: weight for attribute in strongest for item, weight in query.past.board(attribute).items()}
    return {item: summed_lift(query, item) + np.log1p(weight) for item, weight in members.items()}, 16


def raised(query, boosts, candidates):
    """It follows the others, and only under a campaign."""
    usual = np.mean([factor_score(query, item) for item in candidates])
    scores = {item: factor_score(query, item) + np.log(factor) for item, factor in boosts.items()}
    return {item: score for item, score in scores.items() if score > usual}, 32


SOURCES = (leaders, habits, neighbours, head, two_hops, alike)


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
    clicks = query.past.clicks[item]
    return float(bool(query.own and clicks) and clicks[0].clock > query.past.clocks[query.user][-1])


def likeness(query, item):
    return 0.5 * summed_lift(query, item)


def unseen(query, item):
    return float(item not in query.counts)


def had(query, item):
    return float(item in query.own)


def often(query, item):
    return np.log(query.own.count(item) or 1)


def lately(query, item):
    return 0.3 * (6 - np.log(1 + query.own.index(item))) if item in query.own else 0.0


def recently(query, item):
    return np.log1p(2 * sum(0.5 ** (age / 60) for age, own in enumerate(query.own) if own == item))


def regularly(query, item):
    return np.log1p(2 * sum(0.5 ** (age / 300) for age, own in enumerate(query.own) if own == item))


def repeatability(query, item):
    odds = (query.past.repeats(item) + 1) / (query.past.firsts(item) + 2)
    return np.log(odds if item in query.own else 1 / odds) if query.repeats else 0.0


def commonness(query, item):
    def share(item, trend):
        half_life = HALF_LIVES[trend]
        return query.counts[item][trend] / (half_life / np.log(2) * (1 - 0.5 ** (query.past.clock / half_life)))

    own, sixteenth = max(share(item, T3K), share(item, T30K)), share(query.sixteenth, T30K)
    return np.clip(np.log(max(own, 1e-30) / sixteenth), 0, 1) / (1 + (own / 0.02) ** 2)


def layer_score(layer, of_item, of_user):
    """The layer's rows are those of the item's values, of the user's, the outputs and the bias."""

    def output(values):
        return np.maximum(np.concatenate([values, of_user]) @ layer[:-2] + layer[-1], 0) @ layer[-2]

    return output(of_item) - output(0 * of_item)


# Details


def cosine(a, b):
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12)


def hop(query, item):
    return 0.5 * np.log1p(300 * query.hops[item])


def hop_lift(query, item):
    return 0.5 * np.log1p(3000 * query.hops[item] / np.sqrt(1 + query.counts[item][4]))


def nearness(query, item):
    return 0.5 * np.log1p(30 * query.near[item])


def next_count(query, item):
    return np.log1p(query.steps(0)[item])


def next_share(query, item, age=0):
    return 0.5 * np.log1p(100 * query.steps(age)[item] / (query.steps(age).total() + 3))


def next_but_one(query, item):
    return next_share(query, item, 1)


def context_cosine(query, item):
    return 3 * cosine(query.x, query.v[item])


def latest_cosine(query, item):
    return 3 * cosine(query.v[query.context[0]], query.v[item])


def best_cosine(query, item):
    return 3 * max(0, *(cosine(query.v[own], query.v[item]) for own in list(dict.fromkeys(query.context[:20]))[:5]))


def length(query, item):
    return min(0.5 * np.linalg.norm(query.v[item]), 5) * (len(query.past.clicks.get(item, ())) > 1)


def is_last(query, item):
    return float(query.context[:1] == [item])


def is_before_last(query, item):
    return float(query.context[1:2] == [item])


# Traits


def has_one_item(query):
    return float(len(query.context) == 1)


def repeat_share(query):
    return 2 * (len(query.liked) - len(set(query.liked))) / len(query.own)


def stayed(query):
    return is_before_last(query, query.context[0])


def came_back(query):
    return float(query.liked.count(query.context[0]) > 1)


def last_links(query):
    return (np.log1p(sum(query.past.neighbours[query.context[0]].values())) - 3) / 2


def last_stays(query):
    stays = query.steps(0)[query.context[0]]
    return np.log((stays + 0.5) / (query.steps(0).total() - stays + 5)) / 2 + 1


def wait(query):
    return np.log1p(query.past.clock - query.past.clocks[query.user][-1]) / 5


def context_length(query):
    return 0.5 * np.log(query.x @ query.x + 0.01)


def best_nearness(query):
    return max((nearness(query, item) for item in query.near.keys() - set(query.liked)), default=0)


def best_next_share(query):
    return max((next_share(query, item) for item in query.steps(0).keys() - set(query.liked)), default=0)


def last_steps(query):
    return np.log1p(query.steps(0).total()) / 2 - 1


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
