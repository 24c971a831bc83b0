"""Gives the reason for each item of a user's list, as the model stands now."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bpr_stream.config.lists import ListSettings
from bpr_stream.config.rules import Rules
from bpr_stream.explain.campaigns import effect_text
from bpr_stream.explain.history import entries_of, person_in
from bpr_stream.explain.impressions import explored_text
from bpr_stream.explain.kept_out import KeptOut
from bpr_stream.explain.obstacles import Obstacle, Obstacles
from bpr_stream.explain.phrases import Phrases
from bpr_stream.explain.terms import NAMES, Terms, TermsOf
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query, Ranked, row_with_history, rules_of
from bpr_stream.lists.request import EXPLORED, REST
from bpr_stream.model.history import liked_item
from bpr_stream.model.markets import NO_MARKET
from bpr_stream.model.user_vector import CONTEXT_ITEMS
from bpr_stream.records import NO_ROW, Floats, Rows

_NAMED_ITEMS = 5
_LEAST_SHIFT = 1e-5  # less is rounding


@dataclass(slots=True)
class Reason:
    """Why one item is in a list."""

    # `blend`, `factors`, `mf`, `counts` or `recent`; or, where nothing scores it, `hidden`, `excluded`, `filtered`
    # or `unknown`
    basis: str
    place_now: int | None = None  # from 1, in a list of the same length made now
    score_now: float | None = None
    shares: dict[str, float] = field(default_factory=dict)  # they add up to `score_now`
    because: dict[str, float] = field(default_factory=dict)  # the user's items that matter most, the first most
    phrase: str | None = None  # the main reason, in a merchandiser's words
    slot: int | None = None  # the one that is reserved for it now
    explored: bool = False  # whether that is by `explore`
    campaigns: list[str] = field(default_factory=list)  # those that pin, boost or bury it now, or allow it alone
    obstacles: list[Obstacle] = field(default_factory=list)  # what would keep it out of a list made now


class Split(NamedTuple):
    """Some items' scores. Each part goes by feature."""

    shares: dict[str, Floats]  # by item
    pulls: dict[str, Floats]  # by recent item and by item
    usual: dict[str, float]  # the mean share of the user's candidates


class Explainer(ABC):
    """Explains one list from what `Lists.make` returns for it. `explainer_of` makes the one for the model's kind."""

    def __init__(self, lists: Lists, query: Query, ranked: Ranked, market: int) -> None:
        (source,) = ranked.sources
        (user_id,) = query.owners
        person = person_in(source.model, lists, user_id if row_with_history(lists.model, user_id) != NO_ROW else None)
        self._lists = lists
        self._query = query
        self._rules = source.rules
        self._model = person.model
        self._user = person.row
        self._is_guest = bool(person.parts)
        self._is_joint = source.model is not lists.model and not source.arm  # it has the counts of several shards

        ((items, scores),) = lists.with_ids(query, ranked)
        rows = self._model.item_ids.find(items).tolist()
        placements = dict(zip(rows, ranked.placements[0].tolist(), strict=False))
        self._now = dict(zip(rows, scores, strict=True))
        self._stages = {row: stage for row, (stage, _) in placements.items()}
        self._slots = {row: slot for row, (_, slot) in placements.items() if slot}

        request = query.request(source.rules, self._model)
        self._n = request.n
        filters = lists.filters(request, row_with_history(lists.model, user_id))
        checked = source.ranker.checked(request, "trending" if self._user == NO_ROW else "user")
        by_name = {each.name: each for each in source.rules.campaigns}
        self._pins = {each.slots[0]: by_name[each.campaign] for each in checked.rules.reserve if each.campaign}
        self._boosts = checked.boosts
        self._terms = Terms(
            self._model, source.ranker.scopes, self._user, request._replace(filters=filters, boosts=checked.boosts)
        )
        self._obstacles = Obstacles(lists, person, source.rules, query.now, market)
        recent = map(liked_item, entries_of(self._model, self._user)[:CONTEXT_ITEMS].tolist())
        self._recent = [item for item in dict.fromkeys(recent) if item != NO_ROW]
        self._phrases = Phrases(self._model, self._user, self._recent)

    def explain(self, listed: Sequence[str]) -> list[Reason]:
        rows = self._model.item_ids.find(listed)
        reasons = []
        places_now = {item: place for place, item in enumerate(self._now, 1)}
        for place, (text, row) in enumerate(zip(listed, rows.tolist(), strict=True)):
            obstacles = self._obstacles.of(text)
            basis = _why_unscored(obstacles) or ("unknown" if row == NO_ROW else self._basis(place, row))
            reasons.append(Reason(basis, places_now.get(row), slot=self._slots.get(row), obstacles=obstacles))
            if self._rules.is_recent and not obstacles:
                self._fill_recent(reasons[-1], row)
        for basis, splitter in self._splitters().items():
            places = [place for place, reason in enumerate(reasons) if reason.basis == basis]
            if places:
                split = splitter(rows[places])
                split.shares["campaigns"] = self._boosts_of(rows[places])
                for n, place in enumerate(places):
                    self._fill(reasons[place], int(rows[place]), split, n)
        return reasons

    def kept_out(self) -> KeptOut:
        """Shards report only what passes the rules, so a trending list with no rules is always this shard's own."""
        model = self._lists.model
        # A list's own `had` counts as a rule here. `lists.repeats` does not, as it says what the model is for.
        repeats = ListSettings(repeats=model.settings.lists.repeats).main.repeats
        no_rules = replace(self._rules.plain(), repeats=repeats)
        query = self._query._replace(rules=no_rules, n=self._n, filters=())
        free = self._lists.without_hides(keeps_shards=self._user != NO_ROW)
        reserved = self._model.item_ids.at(self._slots)
        (without_rules,) = free.answer(query)
        return KeptOut(self._obstacles, self._list, self._rules, self._n, reserved, no_rules, without_rules.items)

    @abstractmethod
    def _basis(self, place: int, row: int) -> str:
        """Which score put the item at that place."""

    @abstractmethod
    def _splitters(self) -> dict[str, Callable[[Rows], Split]]:
        """For each basis, what splits its scores into shares."""

    def _boosts_of(self, items: Rows) -> Floats:
        return self._boosts.logs[items] if self._boosts else np.zeros(len(items), np.float32)

    def _list(self, rules: Rules, n: int) -> list[str]:
        return self._lists.answer(self._query._replace(rules=rules, n=n))[0].items

    def _fill_recent(self, reason: Reason, row: int) -> None:
        """An item that is further back than the list is long has no score."""
        reason.basis = "recent"
        reason.score_now = self._now.get(row, 0.0)
        reason.shares = {"recency": reason.score_now}
        reason.phrase = f"reserved for slot {reason.slot}" if reason.slot else "one of their latest items"

    def _fill(self, reason: Reason, row: int, split: Split, n: int) -> None:
        shares = {name: float(column[n]) for name, column in split.shares.items()}
        pulls = {name: table[:, n] for name, table in split.pulls.items()}
        if reason.slot and self._stages[row] == EXPLORED:
            shares["explored"] = self._now[row] - sum(shares.values())
            reason.explored = True
            phrases = explored_text(self._model, row, reason.slot), self._phrases.shared_with_own(row)
            reason.phrase = "; ".join(filter(None, phrases))
        elif reason.slot:  # it has its neighbour's score
            shares["reserved"] = self._now[row] - sum(shares.values())
            reason.phrase = None if reason.slot in self._pins else f"reserved for slot {reason.slot}"
        else:
            reason.phrase = self._phrases.of(row, shares, split.usual, pulls)
        campaigns = [self._pins[reason.slot]] if reason.slot in self._pins else []
        campaigns += self._obstacles.campaigns.acting_on(self._model.item_ids.texts[row])
        reason.campaigns = [each.name for each in campaigns]
        reason.phrase = "; ".join(filter(None, [reason.phrase, *map(effect_text, campaigns)]))
        reason.score_now = sum(shares.values())
        reason.shares = {name: share for name, share in shares.items() if share}
        totals = np.sum(list(pulls.values()), axis=0)
        strongest = [k for k in np.argsort(-totals, kind="stable")[:_NAMED_ITEMS].tolist() if totals[k] > 0]
        reason.because = {self._model.item_ids.texts[self._recent[k]]: float(totals[k]) for k in strongest}
        if self._is_joint:
            reason.basis = "counts"

    def _split(self, terms_of: TermsOf, candidates: Sequence[int], items: Rows) -> Split:
        """A recent item's pull is how far the scores fall without it."""
        terms = terms_of(items)
        falls = [terms - self._terms.without(own, terms_of, items) for own in self._recent]
        pulls = np.reshape(falls, (len(self._recent), len(items), len(NAMES))).transpose(2, 0, 1)
        usual = terms_of(np.array(candidates, np.int32)).mean(axis=0).tolist() if candidates else []
        return Split(*(dict(zip(NAMES, each, strict=False)) for each in (terms.T, pulls, usual)))


class ContextExplainer(Explainer):
    """Explains the lists of a `context` model, by the blend's features."""

    @cached_property
    def _candidates(self) -> list[int]:
        return self._terms.candidates()

    def _basis(self, place: int, row: int) -> str:
        if row in self._stages:
            return "factors" if self._stages[row] == REST else "blend"
        # Candidates come first in a list, and an item with no events is seldom one.
        was_candidate = place < len(self._candidates) and self._model.items.data["count"][row]
        return "blend" if row in self._candidates or was_candidate else "factors"

    def _splitters(self) -> dict[str, Callable[[Rows], Split]]:
        return {"blend": partial(self._split, self._terms.of_blend, self._candidates), "factors": self._past_candidates}

    def _past_candidates(self, items: Rows) -> Split:
        """These scores are shifted, so that they go on from the last candidate's."""
        split = self._split(self._terms.of_factors, self._candidates, items)
        past = [row for row, stage in self._stages.items() if stage == REST and row not in self._slots]
        if past:
            rows = np.array(past, np.int32)
            own = (self._terms.of_factors(rows).sum(axis=1) + self._boosts_of(rows)).tolist()
            by_item = {row: self._now[row] - score for row, score in zip(past, own, strict=True)}
            shifts = np.array([by_item.get(row, by_item[past[0]]) for row in items.tolist()], np.float32)
            shifts[(np.abs(shifts) < _LEAST_SHIFT) | np.isin(items, list(self._slots))] = 0
            split.shares["shift"] = shifts
        return split


class MfExplainer(Explainer):
    """Explains the lists of an `mf` model, by the items that are most like the user's own."""

    def _basis(self, place: int, row: int) -> str:
        return "factors" if self._user == NO_ROW or self._is_guest else "mf"

    def _splitters(self) -> dict[str, Callable[[Rows], Split]]:
        return {"mf": self._by_user_vector, "factors": partial(self._split, self._terms.of_factors, ())}

    def _by_user_vector(self, items: Rows) -> Split:
        """p . q has no term for an event, so the user's items that are most alike, by cosine, stand in."""
        vectors = self._model.item_factors.data["values"]
        p = self._model.user_factors.data["values"][self._user]
        q = vectors[items]
        own = vectors[self._recent]
        shares = {"taste": q @ p}
        if self._rules.novelty:
            shares["novelty"] = self._terms.of_user_vector(items) - q @ p
        lengths = np.outer(np.linalg.norm(own, axis=1), np.linalg.norm(q, axis=1))
        return Split(shares, {"taste": own @ q.T / (lengths + 1e-20)}, {})


_EXPLAINERS: dict[str, type[ContextExplainer | MfExplainer]] = {"context": ContextExplainer, "mf": MfExplainer}


def explainer_of(lists: Lists, query: Query, market: int = NO_MARKET) -> Explainer:
    """The query has one owner, by id. The models must not change while the explainer is in use.

    `market` is the hash of the market whose trending list a newcomer gets. Others have their recorded one.
    """
    account = row_with_history(lists.model, query.owners[0])
    if account == NO_ROW:
        rules = query.rules or rules_of(lists.model.settings.lists, query.list_name, query.kind)
        query = query._replace(filters=lists.eligibility.market_filters(rules, market))
    else:
        (market,) = lists.model.markets.of(np.array([account], np.int32)).tolist()
    ranked = lists.make(query)
    return _EXPLAINERS[ranked.sources[0].model.settings.model.kind](lists, query, ranked, market)


def _why_unscored(obstacles: Sequence[Obstacle]) -> str | None:
    rules = {each.rule for each in obstacles}
    for basis, causes in ("hidden", {"hide"}), ("unknown", {"unknown"}), ("excluded", {"had", "disliked"}):
        if rules & causes:
            return basis
    return "filtered" if rules else None
