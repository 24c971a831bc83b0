"""Turns a list's `reserve`, and its campaigns' pins, into one request for each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel
from bpr_stream.lists.conditions import filters_of
from bpr_stream.lists.exact import is_excluded
from bpr_stream.lists.request import Request
from bpr_stream.lists.scopes import Scopes
from bpr_stream.lists.scorers import CAPPED_SEARCH
from bpr_stream.model.history import HistoryView
from bpr_stream.records import NO_ROW, REPEAT_ONLY, Rows


class Reserved(NamedTuple):
    """Some slots, and the request for the items that may fill them."""

    slots: Rows
    request: Request
    only_items: Rows | None  # the one eligible item, or none, where there is no choice to make


class Reservations:
    """Makes those requests for one model."""

    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes

    def of(self, request: Request) -> list[Reserved]:
        model = self._scopes.model
        rules = replace(request.rules, reserve=(), explore=0)
        width = min(request.n + request.spare, model.items.size)
        count = 0
        found = []
        for reservation in request.rules.reserve:
            slots = [slot for slot in reservation.slots if slot <= request.n][: width - count]
            count += len(slots)
            if slots:
                filters = request.filters + filters_of(reservation.where, model.catalogue.fields, rules)
                # Earlier reservations may have taken some of the best, or filled their caps.
                n = count if count == len(slots) else CAPPED_SEARCH * count
                own = request._replace(n=n, rules=rules, filters=filters)
                found.append(Reserved(np.array(slots, np.int32), own, self._only_items(own)))
        return found

    def to_rank(self, request: Request, reserved: Sequence[Reserved]) -> list[Request]:
        """The requests whose candidates will be ranked."""
        if request.among is not None or request.rules.picks_own_items:
            return []
        return [request, *(each.request for each in reserved if each.only_items is None)]

    def _only_items(self, request: Request) -> Rows | None:
        if request.among is not None or request.rules.repeats == REPEAT_ONLY:
            return None
        rows = self._scopes.get(request.filters, request.now, request.boosts).rows
        return rows if len(rows) <= 1 else None


@kernel
def offer_to_all(history: HistoryView, users: Rows, item: int, repeats: int, offers: Rows) -> None:
    """offers[k] = the item, unless the history of users[k] keeps it out."""
    for k, u in enumerate(users):
        offers[k] = NO_ROW if is_excluded(history, u, item, repeats) else item
