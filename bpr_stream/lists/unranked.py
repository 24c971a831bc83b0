"""Adds to a list those ids of `among` that no ranker has placed, as a search must not lose a result that is new."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from bpr_stream.lists.conditions import Filter
from bpr_stream.lists.eligibility import Eligibility
from bpr_stream.lists.query import Query, Source
from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW, Rows


class UnrankedIds:
    """Finds the ids that the published model or a list's source has not met. For a holdout, no id is ranked."""

    def __init__(self, model: Model, eligibility: Eligibility) -> None:
        self._model = model
        self._eligibility = eligibility

    def added_to(
        self, listed: list[str], slots: Rows, query: Query, source: Source, filters: Callable[[], Sequence[Filter]]
    ) -> list[str]:
        """The list with the eligible ones. They come last, or nearer to their given places by `keep_order`.

        `slots` is not 0 at the places of reserved items, which stay where they are.
        """
        among = query.among or ()
        n = len(among) if query.n is None else query.n
        if len(listed) >= (len(among) if query.keep_order else n):
            return listed
        given = self._products(among)
        unranked = self._unranked(given, source, {*self._products(query.exclude), *listed})
        if not unranked:
            return listed
        unranked = self._eligible(unranked, filters(), query.now)
        reserved = {place: listed[place] for place in np.flatnonzero(slots[: len(listed)]).tolist()}
        free = [item for place, item in enumerate(listed) if place not in reserved]

        places = {item: place for place, item in enumerate(given)}
        given_places = np.searchsorted(sorted(places[item] for item in free), [places[item] for item in unranked])
        last_place = len(free) if len(listed) < n else len(given) - len(unranked)
        means = query.keep_order * given_places + (1 - query.keep_order) * last_place
        before = np.minimum(means.round().astype(int), len(free))
        items: list[str] = np.insert(np.array(free, object), before, unranked).tolist()
        for place, item in reserved.items():
            items.insert(place, item)
        return items[:n]

    def _products(self, item_ids: Sequence[str]) -> list[str]:
        """Each product once, in the given order."""
        model = self._model
        return list(dict.fromkeys(map(model.product_of, item_ids) if model.catalogue.variants.is_used else item_ids))

    def _unranked(self, given: list[str], source: Source, taken: set[str]) -> list[str]:
        left = [item for item in given if item not in taken]
        if source.is_holdout:
            return left
        is_unmet = (self._model.item_ids.find(left) == NO_ROW) | (source.model.item_ids.find(left) == NO_ROW)
        return list(compress(left, is_unmet.tolist()))

    def _eligible(self, item_ids: list[str], filters: Sequence[Filter], now: float) -> list[str]:
        rows = self._model.item_ids.find(item_ids)
        passes = rows != NO_ROW
        passes[passes] = self._eligibility.passes(rows[passes], filters, now)
        for place in np.flatnonzero(rows == NO_ROW).tolist():
            passes[place] = not self._eligibility.failed_tests(item_ids[place], filters, now)
        return list(compress(item_ids, passes.tolist()))
