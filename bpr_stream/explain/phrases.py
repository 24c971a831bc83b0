"""Says in a merchandiser's words why an item is in a list.

A score's shares fall into a few subjects. Only differences between items affect the order, so the phrase is about the
subject in which the item most exceeds the user's usual candidate, of those that add to its score. Each phrase is
checked against the model's counts before it is used.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from bpr_stream.explain.history import times_had
from bpr_stream.model.attributes import attributes_of, row_of
from bpr_stream.model.model import Model
from bpr_stream.model.trend import RATES, T30K, T300, T300K, as_of
from bpr_stream.records import Floats
from bpr_stream.text.titles import shortened, title_in

_NEIGHBOUR = ("near", "far", "nearness", "next_count", "next_share", "next_but_one")
_ALIKE = ("context", "lasting", "lifelong", "latest", "taste", "context_cosine", "latest_cosine", "best_cosine")
_HOPS = ("hop", "hop_lift")
_SUBJECTS = {
    "history": (*_NEIGHBOUR, *_ALIKE, *_HOPS),
    "own": ("had", "often", "lately", "repeatability", "recently", "regularly", "is_last", "is_before_last"),
    "fields": ("likeness",),
    "popular": ("trends", "sameness"),
    "arrival": ("arrival",),
}
_SHARED = {"tags": "its {}", "number": "its range of {}", "text": "a word of its {}"}
_OFTEN = 2.0  # the weight of two users who went straight from one item to the other
_RISE = 1.5  # a trending item's share of the recent events is this many times its usual one
_LEAST_RECENT_EVENTS = 3


class Phrases:
    """Words the reasons of one user's list."""

    def __init__(self, model: Model, user: int, recent: Sequence[int]) -> None:
        self._model = model
        self._recent = recent
        self._had = times_had(model, user)

    def of(self, row: int, shares: Mapping[str, float], usual: Mapping[str, float], pulls: Mapping[str, Floats]) -> str:
        """All three go by feature. `pulls[feature][k]` is what the k-th recent item adds to that share."""
        if not self._model.items.data["count"][row]:
            shared = self._by_fields(row, pulls) if shares.get("likeness", 0.0) > 0 else None
            return ", and ".join(filter(None, ["new, with no events yet", shared]))
        own = _by_subject(shares)
        others = _by_subject(usual)
        phrases: dict[str, Callable[[], str | None]] = {
            "history": lambda: self._by_history(row, shares, pulls),
            "own": lambda: self._had_it(row),
            "fields": lambda: self._by_fields(row, pulls),
            "popular": lambda: self._popularity(row),
            "arrival": lambda: "first chosen since their last event",
        }
        for subject in sorted(own, key=lambda subject: others[subject] - own[subject]):
            if own[subject] > 0 and (phrase := phrases[subject]()):
                return phrase
        return self._had_it(row) or "fills the list, with nothing to link it to them"

    def shared_with_own(self, row: int) -> str | None:
        """Names the user's latest item that has the rarest attribute which any of theirs shares with this one."""
        fields = self._fields_by_attribute(row)
        shared = [
            (each, own) for own in self._recent for each in sorted(fields.keys() & self._fields_by_attribute(own))
        ]
        if not shared:
            return None
        attribute, own = min(shared, key=lambda pair: self._attribute_count(pair[0]))
        return self._sharing(fields[attribute], own)

    def _sharing(self, name: str, own: int) -> str:
        return f"shares {_SHARED[self._model.catalogue.fields[name].type].format(name)} with {self._name(own)}"

    def _by_history(self, row: int, shares: Mapping[str, float], pulls: Mapping[str, Floats]) -> str | None:
        """Names the user's item that pulls most, and how it does so. The item's own events come before any other."""
        total, near, alike, hops = (
            sum((pulls[name] for name in names if name in pulls), np.zeros(len(self._recent)))
            for names in (pulls, _NEIGHBOUR, _ALIKE, _HOPS)
        )
        if row in self._recent and total[self._recent.index(row)] > 0:
            return self._had_it(row)
        for k in np.argsort(-total, kind="stable")[: np.count_nonzero(total > 0)].tolist():
            own = self._recent[k]
            is_neighbour = near[k] > 0 and _sum(shares, _NEIGHBOUR) > 0 and self._link(own, row) > 0
            is_alike = alike[k] > 0 and _sum(shares, _ALIKE) > 0 and self._product(own, row) > 0
            # Choosing one item after another adds its weight that way, and half of it the other way.
            if is_neighbour and (4 * self._link(own, row) - 2 * self._link(row, own)) / 3 >= _OFTEN:
                return f"often follows {self._name(own)}"
            if is_neighbour and not (is_alike and alike[k] > near[k]):
                return f"has been chosen with {self._name(own)}"
            if is_alike:
                return f"like {self._name(own)}, which they had"
        for k in np.argsort(-hops, kind="stable")[: np.count_nonzero(hops > 0)].tolist():
            if _sum(shares, _HOPS) > 0 and self._is_two_hops(self._recent[k], row):
                return f"goes with what has been chosen with {self._name(self._recent[k])}"
        return None

    def _by_fields(self, row: int, pulls: Mapping[str, Floats]) -> str | None:
        """Names the user's item that adds most to the likeness, and the field of their rarest shared attribute."""
        pull = pulls["likeness"]
        for k in np.argsort(-pull, kind="stable")[: np.count_nonzero(pull > 0)].tolist():
            own = self._recent[k]
            if own == row:
                return self._had_it(row)
            fields = self._fields_by_attribute(row)
            shared = sorted(fields.keys() & self._fields_by_attribute(own).keys())
            if shared:
                return self._sharing(fields[min(shared, key=self._attribute_count)], own)
        return None

    def _fields_by_attribute(self, row: int) -> dict[int, str]:
        catalogue = self._model.catalogue
        stored = self._model.attributes.of_items.data["hashes"][row : row + 1]
        item = catalogue.item(self._model.item_ids.texts[row])
        types = {name: catalogue.fields[name].type for name in item}
        return {
            attribute: name
            for name in item
            for attribute in attributes_of({name: [item[name]]}, types, 1)["hashes"][0].tolist()
            if attribute and attribute in stored
        }

    def _attribute_count(self, attribute: int) -> float:
        counted = self._model.attributes.view.rows.data[row_of(attribute)]
        return float(counted["count"] * np.exp((counted["last_seen"] - self._model.clock) * RATES[T30K]))

    def _had_it(self, row: int) -> str | None:
        count = self._had[self._model.item_ids.texts[row]]
        return f"they have had it {times(count)}" if count else None

    def _popularity(self, row: int) -> str:
        (own,) = as_of(self._model.items.data[[row]], self._model.clock)
        recent, lasting = own["trends"][[T300, T300K]]
        if recent >= _LEAST_RECENT_EVENTS and recent > _RISE * lasting * self._recent_share:
            return "trending now"
        chosen = f"chosen {times(int(own['count']))}"
        return f"popular, {chosen}" if own["count"] > self._mean_count else chosen

    @cached_property
    def _mean_count(self) -> float:
        counts = self._model.items.data["count"]
        return float(counts.sum() / np.count_nonzero(counts))

    @cached_property
    def _recent_share(self) -> float:
        """All items' counts by T300, as a share of those by T300k."""
        items = self._model.items.data
        ages = (items["last_seen"] - self._model.clock).astype(np.float32)
        recent, lasting = (items["trends"][:, each] @ np.exp(ages * RATES[each]) for each in (T300, T300K))
        return float(recent / (lasting + 1e-9))

    def _link(self, source: int, row: int) -> float:
        neighbours = self._model.neighbours.data[source]
        return float(neighbours["weights"][neighbours["members"] == row + 1].sum())

    def _is_two_hops(self, source: int, row: int) -> bool:
        members = self._model.neighbours.data["members"]
        bridges = members[source][members[source] > 0] - 1
        return bool((members[bridges] == row + 1).any())

    def _product(self, one: int, other: int) -> float:
        vectors = self._model.item_factors.data["values"]
        return float(vectors[one] @ vectors[other])

    def _name(self, row: int) -> str:
        item = self._model.item_ids.texts[row]
        title = title_in(self._model.catalogue.item(item))
        return shortened(title) if title else item


def _by_subject(shares: Mapping[str, float]) -> dict[str, float]:
    return {subject: _sum(shares, names) for subject, names in _SUBJECTS.items()}


def _sum(shares: Mapping[str, float], names: Sequence[str]) -> float:
    return sum(shares.get(name, 0.0) for name in names)


def times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
