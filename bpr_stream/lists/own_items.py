"""Finds and orders a user's own items, for `had` with event types and for `order = "recent"`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from bpr_stream.compiled.top import Top, new_top
from bpr_stream.config.rules import Rules
from bpr_stream.lists.request import NO_ROWS, Audience, Request
from bpr_stream.lists.scorers import Scorer
from bpr_stream.model.history import DISLIKED, FLAG_BITS, HistoryView
from bpr_stream.model.model import Model
from bpr_stream.model.typed_history import MOST_ITEMS, Entry
from bpr_stream.records import NO_ROW, Floats, Rows


class TypeRule:
    """A list's `had` with event types.

    A dislike keeps an item out, as in every list. But if the rule names a type that is a dislike, that type does only
    what the rule says, so an item that leaves a cart may return to it. The history cannot tell dislikes apart, so the
    recorded types are then read in its place.
    """

    def __init__(self, rules: Rules, weights: Mapping[str, float]) -> None:
        self.types = frozenset(rules.had_types)
        self.unless = frozenset(rules.unless_types)
        dislikes = frozenset(name for name, weight in weights.items() if weight < 0)
        self.barring = dislikes - self.types - self.unless
        self.heeds_history = self.barring == dislikes

    def items_of(self, entries: Sequence[Entry]) -> list[int]:
        """The items that pass, newest first. `entries` are one user's, oldest first."""
        kept: dict[int, bool] = {}
        undoings = Counter[str]()
        for item, name, _ in reversed(entries):
            if name in self.types:
                kept.setdefault(item, True)
            elif name in self.unless:
                kept.setdefault(item, False)
                undoings[name] += 1
                if undoings[name] >= MOST_ITEMS:  # an earlier event may have been undone by one that is forgotten
                    break
        barred = {item for item, name, _ in entries if name in self.barring}
        return [item for item, is_kept in kept.items() if is_kept and item not in barred]


def own_items(model: Model, audience: Audience, request: Request) -> list[Rows]:
    """For each user, the distinct items that the list's `had` lets in, newest first."""
    rule = TypeRule(request.rules, model.settings.events.weights)
    found = []
    for user in audience.users.tolist():
        entries = _entries_of(audience.history, user)
        is_dislike = entries & DISLIKED != 0
        disliked = set((entries[is_dislike] >> FLAG_BITS).tolist()) if rule.heeds_history else set()
        if not rule.types:
            items = list(dict.fromkeys((entries[~is_dislike] >> FLAG_BITS)[::-1].tolist()))
        elif audience.are_guests:
            items = rule.items_of(request.typed)
        else:
            items = rule.items_of(model.typed.of(user))
        found.append(np.array([item for item in items if item not in disliked], np.int32))
    return found


def ordered_own_items(scorer: Scorer, audience: Audience, request: Request) -> Top:
    """Of each user's own items, those that are eligible, best first. No boost changes an order by time."""
    own = own_items(scorer.model, audience, request)
    lengths = list(map(len, own))
    is_eligible = scorer.scopes.eligibility.passes(np.concatenate([NO_ROWS, *own]), request.filters, request.now)
    ordered = new_top(len(own), max(lengths, default=0))
    for row, (start, stop) in enumerate(pairwise(accumulate(lengths, initial=0))):
        items = own[row][is_eligible[start:stop]]
        if request.rules.is_recent:
            scores = recency_scores(items, own[row])
        elif len(items):
            scores = scorer.scores_of(items, audience.at(np.array([row])), request._replace(boosts=None))
            scores = scorer.boosted(scores, items, request)
        else:
            continue
        order = np.argsort(-scores, kind="stable")
        ordered.items[row, : len(items)] = items[order]
        ordered.scores[row, : len(items)] = scores[order]
    return ordered


def recency_scores(items: Rows, own: Rows) -> Floats:
    """1 for the newest of the user's own items, 1/2 for the next, and so on. Any other item has 0."""
    scores = np.zeros(len(items), np.float32)
    _, places, ages = np.intersect1d(items, own, assume_unique=True, return_indices=True)
    scores[places] = 1 / (1 + ages)
    return scores


def _entries_of(history: HistoryView, user: int) -> Rows:
    """The user's old dislikes, and then their latest entries."""
    if user == NO_ROW:
        return history.entries[:0]
    start, length, old_dislikes = history.users[["start", "length", "old_dislikes"]][user].item()
    block = history.entries[start : start + length]
    return np.concatenate([block[:old_dislikes], block[-history.capacity :]])
