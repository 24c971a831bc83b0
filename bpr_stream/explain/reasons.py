"""Gives the reason for each item of a user's list, as the model stands now."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from bpr_stream.explain.history import entries_of, exclusions_of
from bpr_stream.explain.terms import NAMES, Scorer, Terms
from bpr_stream.recommend.cross_shard import joint_model
from bpr_stream.recommend.rank import ContextRanker, MfRanker, Ranker, Request
from bpr_stream.records import NO_ROW, Floats, Rows, TrendReport
from bpr_stream.state.history import liked_item
from bpr_stream.state.model import Model
from bpr_stream.state.user_vector import CONTEXT_ITEMS

_NAMED_ITEMS = 5


@dataclass(slots=True)
class Reason:
    basis: str  # `blend`, `factors`, `mf` or `counts`; or, where nothing scores it, `hidden`, `excluded` or `unknown`
    place_now: int | None = None  # from 1, in a list of the same length made now
    score_now: float | None = None
    shares: dict[str, float] = field(default_factory=dict)  # they add up to `score_now`
    because: dict[str, float] = field(default_factory=dict)  # the user's items that matter most, the first most


Shares = tuple[dict[str, Floats], Floats]  # each feature's share of each score, and each recent item's pull on it


class Explainer(ABC):
    """Explains one user's list, made for that request. The model must be a copy, as for `Terms`.

    NO_ROW is the user of the trending list. A guest is ranked by their history alone.
    """

    RANKER: ClassVar[type[Ranker]]

    def __init__(self, model: Model, user: int, request: Request, is_guest: bool = False) -> None:
        self._model, self._user, self._is_guest = model, user, is_guest
        ranker, users = self.RANKER(model), np.array([user], np.int32)
        markets = model.markets.of(users)
        if user == NO_ROW:
            top = ranker.trending(request)
        elif is_guest:
            top = ranker.for_guests(*model.history.read(users), request, markets)
        else:
            top = ranker.personal(users, request)
        self._request = ranker.checked(request).narrowed(*ranker.market_filters(request.rules, int(markets[0])))
        self._now, self._scores_now = top.items[0][top.items[0] != NO_ROW], top.scores[0]
        self._excluded = exclusions_of(model, user, request.rules.repeats)
        self._terms = Terms(model, user, self._request)
        recent = map(liked_item, entries_of(model, user)[:CONTEXT_ITEMS].tolist())
        self._recent = [item for item in dict.fromkeys(recent) if item != NO_ROW]

    @classmethod
    def of_joint_trending(
        cls, model: Model, reports: Sequence[TrendReport], request: Request, listed: Sequence[str]
    ) -> list[Reason]:
        """Explain the trending list of several shards, by the model that their reports add up to."""
        joint = joint_model(model, reports)
        joint.hidden.hide([item for item in listed if item in model.hidden.ids])  # also those that nobody reports now
        reasons = cls(joint, NO_ROW, request).explain(listed)
        for reason in reasons:
            if reason.score_now is not None:
                reason.basis = "counts"
        return reasons

    def explain(self, listed: Sequence[str]) -> list[Reason]:
        rows = self._model.item_ids.find(listed)
        places_now = {item: place for place, item in enumerate(self._now.tolist(), 1)}
        reasons = [
            Reason(self._why_unscored(text, row) or self._basis(place, row, row in places_now), places_now.get(row))
            for place, (text, row) in enumerate(zip(listed, rows.tolist(), strict=True))
        ]
        for basis, split in self._splitters().items():
            if places := [place for place, reason in enumerate(reasons) if reason.basis == basis]:
                shares, pulls = split(rows[places])
                for n, place in enumerate(places):
                    self._fill(reasons[place], {name: float(column[n]) for name, column in shares.items()}, pulls[:, n])
        return reasons

    @abstractmethod
    def _basis(self, place: int, row: int, is_listed_now: bool) -> str:
        """Which score put the item at that place."""

    @abstractmethod
    def _splitters(self) -> dict[str, Callable[[Rows], Shares]]:
        """For each basis, what splits its scores into shares."""

    def _why_unscored(self, text: str, row: int) -> str | None:
        if text in self._model.hidden.ids:
            return "hidden"
        if row == NO_ROW or not (self._model.items.data["count"][row] or self._model.catalogue.entry(row)):
            return "unknown"
        return "excluded" if text in self._excluded else None

    def _fill(self, reason: Reason, shares: Mapping[str, float], pulls: Floats) -> None:
        reason.score_now = sum(shares.values())
        reason.shares = {name: share for name, share in shares.items() if share}
        strongest = [k for k in np.argsort(-pulls, kind="stable")[:_NAMED_ITEMS].tolist() if pulls[k] > 0]
        reason.because = {self._model.item_ids.texts[self._recent[k]]: float(pulls[k]) for k in strongest}

    def _split(self, scorer: Scorer, items: Rows) -> Shares:
        """A recent item's pull is how far the scores fall without it."""
        terms = scorer(items)
        pulls = [(terms - self._terms.without(own, scorer, items)).sum(axis=1) for own in self._recent]
        return dict(zip(NAMES, terms.T, strict=True)), np.reshape(pulls, (len(self._recent), len(items)))


class ContextExplainer(Explainer):
    RANKER = ContextRanker

    @cached_property
    def _candidates(self) -> set[int]:
        return set(self._terms.candidates())

    def _basis(self, place: int, row: int, is_listed_now: bool) -> str:
        was_candidate = place < len(self._candidates) and not is_listed_now  # they come first in a list
        return "blend" if row in self._candidates or was_candidate else "factors"

    def _splitters(self) -> dict[str, Callable[[Rows], Shares]]:
        return {"blend": partial(self._split, self._terms.of_blend), "factors": self._past_candidates}

    def _past_candidates(self, items: Rows) -> Shares:
        """These scores are shifted, so that they go on from the last candidate's."""
        shares, pulls = self._split(self._terms.of_factors, items)
        is_past = ~np.isin(self._now, list(self._candidates))
        if is_past.any() and not is_past.all():
            past = self._now[is_past]
            shifts = self._scores_now[: len(self._now)][is_past] - self._terms.of_factors(past).sum(axis=1)
            by_item = dict(zip(past.tolist(), shifts.tolist(), strict=True))
            shares["shift"] = np.array([by_item.get(item, shifts[0]) for item in items.tolist()], np.float32)
        return shares, pulls


class MfExplainer(Explainer):
    RANKER = MfRanker

    def _basis(self, place: int, row: int, is_listed_now: bool) -> str:
        return "factors" if self._user == NO_ROW or self._is_guest else "mf"

    def _splitters(self) -> dict[str, Callable[[Rows], Shares]]:
        return {"mf": self._by_user_vector, "factors": partial(self._split, self._terms.of_factors)}

    def _by_user_vector(self, items: Rows) -> Shares:
        """p . q has no term for an event, so the user's items that are most alike, by cosine, stand in."""
        vectors = self._model.item_factors.data["values"]
        q, own = vectors[items], vectors[self._recent]
        lengths = np.outer(np.linalg.norm(own, axis=1), np.linalg.norm(q, axis=1))
        return {"taste": q @ self._model.user_factors.data["values"][self._user]}, own @ q.T / (lengths + 1e-20)
