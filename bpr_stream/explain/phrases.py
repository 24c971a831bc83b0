"""Says in a merchandiser's words why an item is in a list.

A score's shares fall into a few subjects. Only differences between items affect the order, so the phrase is about the
subject in which the item most exceeds the user's usual candidate, of those that add to its score. Each phrase is
checked against the model's counts before it is used.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from bpr_stream.explain.history import times_had
from bpr_stream.records import Floats
from bpr_stream.state.model import Model
from bpr_stream.state.trend import T300, T300K, as_of
from bpr_stream.titles import shortened, title_in

_NEIGHBOUR, _ALIKE = ("near", "far"), ("context", "lasting", "lifelong", "latest", "taste")
_SUBJECTS = {
    "history": (*_NEIGHBOUR, *_ALIKE),
    "own": ("had", "often", "lately", "repeatability"),
    "popular": ("trends",),
    "arrival": ("arrival",),
}
_OFTEN = 2.0  # the weight of two users who went straight from one item to the other
_RISE, _LEAST_RECENT_EVENTS = 1.5, 3  # a trending item's share of the recent events is that many times its usual one


class Phrases:
    def __init__(self, model: Model, user: int, recent: Sequence[int]) -> None:
        self._model, self._recent, self._had = model, recent, times_had(model, user)

    def of(self, row: int, shares: Mapping[str, float], usual: Mapping[str, float], pulls: Mapping[str, Floats]) -> str:
        """All three go by feature. `pulls[feature][k]` is what the k-th recent item adds to that share."""
        if not self._model.items.data["count"][row]:
            return "new, with no events yet"
        own, others = _by_subject(shares), _by_subject(usual)
        phrases: dict[str, Callable[[], str | None]] = {
            "history": lambda: self._by_history(row, shares, pulls),
            "own": lambda: self._had_it(row),
            "popular": lambda: self._popularity(row),
            "arrival": lambda: "first chosen since their last event",
        }
        for subject in sorted(own, key=lambda subject: others[subject] - own[subject]):
            if own[subject] > 0 and (phrase := phrases[subject]()):
                return phrase
        return self._had_it(row) or "fills the list, with nothing to link it to them"

    def _by_history(self, row: int, shares: Mapping[str, float], pulls: Mapping[str, Floats]) -> str | None:
        """Names the user's item that pulls most, and how it does so. The item's own events come before any other."""
        total, near, alike = (
            sum((pulls[name] for name in names if name in pulls), np.zeros(len(self._recent)))
            for names in (pulls, _NEIGHBOUR, _ALIKE)
        )
        if row in self._recent and total[self._recent.index(row)] > 0:
            return self._had_it(row)
        for k in np.argsort(-total, kind="stable")[: np.count_nonzero(total > 0)].tolist():
            own = self._recent[k]
            is_neighbour = near[k] > 0 and _sum(shares, _NEIGHBOUR) > 0 and self._link(own, row) > 0
            is_alike = alike[k] > 0 and _sum(shares, _ALIKE) > 0 and self._product(own, row) > 0
            # A step from one item to another adds its weight that way, and half of it the other way.
            if is_neighbour and (4 * self._link(own, row) - 2 * self._link(row, own)) / 3 >= _OFTEN:
                return f"often follows {self._name(own)}"
            if is_neighbour and not (is_alike and alike[k] > near[k]):
                return f"has been chosen with {self._name(own)}"
            if is_alike:
                return f"like {self._name(own)}, which they had"
        return None

    def _had_it(self, row: int) -> str | None:
        count = self._had[self._model.item_ids.texts[row]]
        return f"they have had it {_times(count)}" if count else None

    def _popularity(self, row: int) -> str:
        (own,), counts = as_of(self._model.items.data[[row]], self._model.clock), self._model.items.data["count"]
        recent, lasting = own["trends"][[T300, T300K]] / self._trend_totals[[T300, T300K]]
        if own["trends"][T300] >= _LEAST_RECENT_EVENTS and recent > _RISE * lasting:
            return "trending now"
        is_popular = counts[row] > counts.sum() / np.count_nonzero(counts)
        return f"{'popular, ' * int(is_popular)}chosen {_times(int(counts[row]))}"

    @cached_property
    def _trend_totals(self) -> Floats:
        totals: Floats = as_of(self._model.items.data, self._model.clock)["trends"].sum(axis=0) + 1e-9
        return totals

    def _link(self, source: int, row: int) -> float:
        neighbours = self._model.neighbours.data[source]
        return float(neighbours["weights"][neighbours["members"] == row + 1].sum())

    def _product(self, one: int, other: int) -> float:
        vectors = self._model.item_factors.data["values"]
        return float(vectors[one] @ vectors[other])

    def _name(self, row: int) -> str:
        item = self._model.item_ids.texts[row]
        return shortened(title) if (title := title_in(self._model.catalogue.item(item))) else item


def _by_subject(shares: Mapping[str, float]) -> dict[str, float]:
    return {subject: _sum(shares, names) for subject, names in _SUBJECTS.items()}


def _sum(shares: Mapping[str, float], names: Sequence[str]) -> float:
    return sum(shares.get(name, 0.0) for name in names)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
