"""Makes the lists that belong to an item or a cart: similar items, and those that are bought together."""

import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.errors import InputError
from bpr_stream.lists.query import Query, Ranked, Source, known_rows
from bpr_stream.lists.ranker import Ranker
from bpr_stream.lists.request import Ranking, stacked
from bpr_stream.lists.together import TogetherScorer
from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW


class ListsOfItems:
    """The part of `Lists` that answers the kinds `similar` and `together`."""

    def __init__(self, ranker: Ranker) -> None:
        """`ranker` is the model's own."""
        self._ranker = ranker
        self._together = Ranker(ranker.model, TogetherScorer(ranker))

    def make(self, query: Query, rules: Rules) -> Ranked:
        """An owner that the model lacks gets an empty list. A cart in `items` takes the owners' place."""
        model = self._ranker.model
        request = query.request(rules, model)
        rows = query.owners
        if not isinstance(rows, np.ndarray):
            rows = model.catalogue.variants.products(model.item_ids.find([item or "" for item in rows]))
        if query.kind == "similar":
            ranker = self._ranker
            known = ranker.similar(rows[rows != NO_ROW], request)
            ranking = Ranking.empty(len(rows), known.placements.shape[1])
            ranking.put(np.flatnonzero(rows != NO_ROW), known)
        else:
            _check_baskets(model)
            ranker = self._together
            carts = [known_rows(model, query.items)] if query.items else [row[row != NO_ROW] for row in rows[:, None]]
            ranking = stacked([ranker.for_cart(cart, request) for cart in carts])
        return Ranked(*ranking, [Source(ranker, rules, query.kind)] * len(ranking.placements))


def has_baskets(model: Model) -> bool:
    return bool(model.settings.lists.together or model.baskets.clock)


def _check_baskets(model: Model) -> None:
    if not has_baskets(model):
        raise InputError(
            "lists.together is empty, so no baskets are learned. Set it to the event types that count as bought, "
            'such as ["purchase"]. In Python, `learn` also takes `baskets`.'
        )
