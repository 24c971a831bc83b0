"""A user and a list that was made for them in, the reason for each of its items out, as the model stands now.

Explains the trending list of several shards, by the model that their reports add up to.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bpr_stream.explain.history import entries_of, exclusions_of
from bpr_stream.explain.terms import NAMES, Scorer, Terms
from bpr_stream.recommend.cross_shard import joint_model
from bpr_stream.recommend.rank import Ranker
from bpr_stream.records import NO_ROW, Floats, Rows, TrendReport
from bpr_stream.settings import Settings
from bpr_stream.state.history import liked_item, repeat_rule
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


def reasons_for(
    model: Model, settings: Settings, user: int, listed: Sequence[str], is_guest: bool = False
) -> list[Reason]:
    """NO_ROW is the user of the trending list. A guest is ranked by their history alone, also by `mf`.

    The model must be a copy, as for `Terms`.
    """
    return _Explainer(model, settings, user, len(listed), is_guest).explain(listed)


class _Explainer:
    def __init__(self, model: Model, settings: Settings, user: int, size: int, is_guest: bool) -> None:
        self._model, self._user, repeats = model, user, repeat_rule(settings.lists.repeats)
        ranker, users = Ranker(model, settings), np.array([user], np.int32)
        self._has_vector = model.kind == "mf" and user != NO_ROW and not is_guest
        if user == NO_ROW:
            top = ranker.trending(size)
        elif model.kind == "mf" and is_guest:
            top = ranker.for_guests(*model.history.read(users), size)
        else:
            top = ranker.personal(users, size)
        self._now, self._scores_now = top.items[0][top.items[0] != NO_ROW], top.scores[0]
        self._excluded = exclusions_of(model, user, repeats)
        self._terms = Terms(model, user, repeats)
        self._candidates = set(self._terms.candidates() if model.kind == "context" else ())
        recent = map(liked_item, entries_of(model, user)[:CONTEXT_ITEMS].tolist())
        self._recent = [item for item in dict.fromkeys(recent) if item != NO_ROW]

    def explain(self, listed: Sequence[str]) -> list[Reason]:
        rows = self._model.item_ids.find(listed)
        places_now = {item: place for place, item in enumerate(self._now.tolist(), 1)}
        reasons = [
            Reason(self._basis(place, text, row, row in places_now), places_now.get(row))
            for place, (text, row) in enumerate(zip(listed, rows.tolist(), strict=True))
        ]
        for basis, describe in (("blend", self._by_blend), ("factors", self._by_factors), ("mf", self._by_mf)):
            if places := [place for place, reason in enumerate(reasons) if reason.basis == basis]:
                shares, pulls = describe(rows[places])
                for n, place in enumerate(places):
                    self._fill(reasons[place], {name: float(column[n]) for name, column in shares.items()}, pulls[:, n])
        return reasons

    def _basis(self, place: int, text: str, row: int, is_listed_now: bool) -> str:
        if text in self._model.hidden.ids:
            return "hidden"
        if row == NO_ROW or not self._model.items.data["count"][row]:
            return "unknown"
        if text in self._excluded:
            return "excluded"
        if self._model.kind == "mf":
            return "mf" if self._has_vector else "factors"
        was_candidate = place < len(self._candidates) and not is_listed_now  # they come first in a list
        return "blend" if row in self._candidates or was_candidate else "factors"

    def _fill(self, reason: Reason, shares: Mapping[str, float], pulls: Floats) -> None:
        reason.score_now = sum(shares.values())
        reason.shares = {name: share for name, share in shares.items() if share}
        strongest = [k for k in np.argsort(-pulls, kind="stable")[:_NAMED_ITEMS].tolist() if pulls[k] > 0]
        reason.because = {self._model.item_ids.texts[self._recent[k]]: float(pulls[k]) for k in strongest}

    def _by_blend(self, items: Rows) -> tuple[dict[str, Floats], Floats]:
        return self._by(self._terms.of_blend, items)

    def _by_factors(self, items: Rows) -> tuple[dict[str, Floats], Floats]:
        """Past the candidates, all scores are moved by one shift, so that they go on from the last candidate's."""
        shares, pulls = self._by(self._terms.of_factors, items)
        count = len(self._candidates)
        if 0 < count < len(self._now):
            shift = self._scores_now[count - 1] - self._terms.of_factors(self._now[count : count + 1]).sum()
            shares["shift"] = np.full(len(items), shift)
        return shares, pulls

    def _by(self, scorer: Scorer, items: Rows) -> tuple[dict[str, Floats], Floats]:
        """Each feature's shares; and, a row for each recent item, how far the scores fall without it."""
        terms = scorer(items)
        pulls = [(terms - self._terms.without(own, scorer, items)).sum(axis=1) for own in self._recent]
        return dict(zip(NAMES, terms.T, strict=True)), np.reshape(pulls, (len(self._recent), len(items)))

    def _by_mf(self, items: Rows) -> tuple[dict[str, Floats], Floats]:
        """p . q has no term for an event, so the user's items that are most alike, by cosine, stand in."""
        vectors = self._model.item_factors.data["values"]
        q, own = vectors[items], vectors[self._recent]
        lengths = np.outer(np.linalg.norm(own, axis=1), np.linalg.norm(q, axis=1))
        return {"taste": q @ self._model.user_factors.data["values"][self._user]}, own @ q.T / (lengths + 1e-20)


def reasons_by_counts(model: Model, reports: Sequence[TrendReport], listed: Sequence[str]) -> list[Reason]:
    joint = joint_model(model, reports)
    joint.hidden.hide([item for item in listed if item in model.hidden.ids])  # also those that nobody reports now
    reasons = reasons_for(joint, joint.settings, NO_ROW, listed)
    for reason in reasons:
        if reason.score_now is not None:
            reason.basis = "counts"
    return reasons
