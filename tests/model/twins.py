"""Plain float64 twins of the facts, worked out from a raw list of events."""

from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bpr_stream import Recommender

WEIGHTS = {"view": 1.0, "buy": 2.5, "hide": -1.0}
HALF_LIVES = 30.0 * 10.0 ** np.arange(8)
T300, T3K, T30K = 1, 2, 3


class Event(NamedTuple):
    user: int
    item: int
    type: str

    @property
    def weight(self):
        return WEIGHTS[self.type]


def mixed_events(count, users, items, seed):
    """Runs of one user's events, with a long tail of items, repeats, purchases and dislikes."""
    random, events, had = np.random.default_rng(seed), [], defaultdict(list)
    while len(events) < count:
        user = int(random.random() ** 3 * users)
        for _ in range(random.integers(1, 5)):
            is_repeat = had[user] and random.random() < 0.2
            item = random.choice(had[user]) if is_repeat else random.random() ** 3 * items
            had[user].append(int(item))
            events.append(Event(user, int(item), str(random.choice(list(WEIGHTS), p=[0.6, 0.33, 0.07]))))
    return events[:count]


def mixed_catalogue(items, seed):
    """Tags, numbers and words, for four items in five."""
    random = np.random.default_rng(seed)
    return [
        {
            "item": str(k),
            "brand": f"b{int(random.random() ** 2 * 60)}",
            "category": [f"c{each}" for each in random.permutation(30)[: random.integers(1, 4)]],
            "title": " ".join(f"Word{each}" for each in random.integers(90, size=random.integers(1, 18))),
            "price": float(random.uniform(1, 200)),
        }
        for k in range(items)
        if k % 5
    ]


def attributes_of(item):
    """The first 16 pairs of a field and a value, of an item of `mixed_catalogue`."""
    pairs = [("brand", item["brand"]), *(("category", each) for each in item["category"])]
    pairs += [("price", np.floor(2 * np.log2(item["price"]))), *(("title", each) for each in item["title"].split())]
    return list(dict.fromkeys(pairs))[:16]


def learned(events, capacity=1000, repeats=False, catalogue=()):
    """A Recommender that has learned the events, and the `Past` of the same events with its rows for ids."""
    model = Recommender(
        {"events": {"weights": WEIGHTS}, "history": {"capacity": capacity}, "lists": {"repeats": repeats}}
    )
    model.update_items(catalogue)
    attributes = {model._model.item_ids.row(item["item"]): attributes_of(item) for item in catalogue}
    users, items, types = ([str(value) for value in column] for column in zip(*events, strict=True))
    model.learn(users, items, types)
    rows = model._model.user_ids.find(users).tolist(), model._model.item_ids.find(items).tolist()
    return model, Past(list(map(Event, *rows, types)), capacity, attributes)


def influence(repeats, load, median_load):
    return 1 / (1 + (repeats / 3) ** 2 + (load / max(1000, 10 * median_load)) ** 8)


def halved(events):
    return 0.5 ** (events / HALF_LIVES[T30K])


def drift(known_recently, known_usually):
    return max(0.0, 1 - known_recently / (0.7 * known_usually)) if known_usually else 0.0


def stranger_influence(strangers, streak):
    """`strangers` has a flag for each positive event so far."""
    weights = (1 - 1e-5) ** np.arange(len(strangers))[::-1]
    return (
        min(1.0, 4 * max(((weights @ strangers + 1) / (weights.sum() + 1)) ** streak, np.exp(-14))) if streak else 1.0
    )


def link_with_steps(row, steps, item, increment, forgetting, is_step):
    """`steps` has the part of each weight that is from steps. Whatever shrinks a weight shrinks that alike."""
    shares = {member: steps[member] / weight if weight else 0 for member, weight in row.items()}
    link(row, item, increment, forgetting)
    steps.clear()
    for member, weight in row.items():
        added = increment * (member == item)
        steps[member] = shares.get(member, 0) * (weight - added) + added * is_step


def link(row, item, increment, forgetting):
    decay = np.exp(-increment * forgetting).item()
    for member in row:
        row[member] *= decay
    if item in row or len(row) < 64:
        row[item] = row.get(item, 0.0) + increment
    elif row[lightest := min(row, key=row.get)] <= increment:
        del row[lightest]
        row[item] = increment
    else:
        row[lightest] -= increment


def offer(board, item, weight):
    """A board is a list of at most 16 pairs of an item and its weight."""
    members, weights = [member for member, _ in board], [each for _, each in board]
    if item in members:
        board[members.index(item)] = item, weight
    elif len(board) < 16:
        board.append((item, weight))
    elif weight > min(weights):
        board[weights.index(min(weights))] = item, weight


class Click(NamedTuple):
    """A positive event, as its item sees it."""

    clock: int
    weight: float
    influence: float
    is_repeat: bool
    earlier_events: int  # of its user


class Past:
    def __init__(self, events, capacity, attributes=()):
        self.attributes, self.boards = dict(attributes), defaultdict(list)  # a board's weights are as of the clock 0
        for item, own in self.attributes.items():
            for attribute in own:
                offer(self.boards[attribute], item, 0.3)
        self.clock, self.capacity = len(events), capacity
        self.events, self.clocks = defaultdict(list), defaultdict(list)  # by user
        self.clicks, self.neighbours = defaultdict(list), defaultdict(dict)  # by item
        self.steps, self.streaks, strangers = defaultdict(Counter), Counter(), []
        self.median_load = self.median_wait = self.known_recently = self.known_usually = 0.0
        for clock, event in enumerate(events, start=1):
            load = 1 + self.load(event.user, clock - 1)
            if event.weight > 0:
                repeats = [each.item for each in self.history(event.user)].count(event.item)
                share = influence(repeats, load, self.median_load)
                is_stranger = repeats == len(self.history(event.user))
                share *= stranger_influence(strangers, self.streaks[event.item]) if is_stranger else 1
                strangers.append(is_stranger)
                self.streaks[event.item] = (self.streaks[event.item] + 1) * is_stranger
                click = Click(clock, event.weight, share, repeats > 0, len(self.events[event.user]))
                self.clicks[event.item].append(click)
                self.link_event(event, share)
                for attribute in self.attributes.get(event.item, ()):
                    offer(
                        self.boards[attribute], event.item, self.trend_counts(event.item, clock)[T30K] / halved(clock)
                    )
            if clocks := self.clocks.get(event.user):
                change = 1.005 if clock - 1 - clocks[-1] > self.median_wait else 1 / 1.005
                self.median_wait = max(0.0, (self.median_wait + 1) * change - 1)
            median = max(self.median_load, 1.0)
            self.median_load = median * 1.001 if load > median else median / 1.001
            self.events[event.user].append(event)
            self.clocks[event.user].append(clock)

    def history(self, user):
        """Newest first."""
        return self.events[user][: -self.capacity - 1 : -1]

    def load(self, user, clock):
        """Each event of the user ages with the events of other users since."""
        clocks = np.array(self.clocks[user])
        return (0.5 ** ((clock - clocks - np.arange(len(clocks))[::-1]) / 100_000)).sum()

    def link_event(self, event, share):
        forgetting = 0.001 + drift(self.known_recently, self.known_usually)
        for k, earlier in enumerate(self.history(event.user)[:5]):
            h, i, increment = earlier.item, event.item, 0.7**k * share
            if earlier.weight > 0 and h == i and k == 0:
                link_with_steps(self.neighbours[i], self.steps[i], i, increment, forgetting, True)
            elif earlier.weight > 0 and h != i:
                if k == 0:
                    was_known = event.item in self.neighbours[earlier.item]
                    self.known_recently += share * (was_known - self.known_recently) / 1000
                    self.known_usually += share * (was_known - self.known_usually) / 100_000
                link_with_steps(self.neighbours[h], self.steps[h], i, increment, forgetting, k == 0)
                link_with_steps(self.neighbours[i], self.steps[i], h, increment / 2, forgetting, False)

    def trend_counts(self, item, clock=None):
        clocks, weights, shares, _, _ = np.array(self.clicks[item]).T
        return (weights * shares) @ 0.5 ** (((clock or self.clock) - clocks)[:, None] / HALF_LIVES)

    def board(self, attribute):
        return {item: weight * halved(self.clock) for item, weight in self.boards[attribute]}

    @cached_property
    def attribute_counts(self):
        counts = Counter()
        for item, own in self.attributes.items():
            count = sum(click.influence * halved(self.clock - click.clock) for click in self.clicks.get(item, ()))
            counts.update(dict.fromkeys(own, count))
        return counts

    def firsts(self, item):
        return sum(click.influence for click in self.clicks[item] if not click.is_repeat)

    def repeats(self, item):
        return sum(click.influence for click in self.clicks[item] if click.is_repeat)

    def age(self, item):
        return self.clicks[item][-1].clock - self.clicks[item][0].clock

    def stage(self, item):
        mean = seen = 0.0
        for click in self.clicks[item]:
            seen += click.influence
            mean += click.influence / np.clip(seen, 1, 50) * (np.log1p(click.earlier_events) - mean)
        return mean

    def leaders(self, trend, places):
        return sorted(self.clicks, key=lambda item: -self.trend_counts(item)[trend])[:places]
