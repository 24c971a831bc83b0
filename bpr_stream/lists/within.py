"""Fills a list under `within` with no scope for each distinct value.

Viewed items whose values lie in one step of a geometric series share a scope, which is wide enough for each of them.
The items of that scope that are too far from this one's value are excluded, as far as the list could reach them.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from bpr_stream.learn.blend.workspace import MOST_CANDIDATES
from bpr_stream.lists.conditions import Filter
from bpr_stream.lists.request import Ranking, Request
from bpr_stream.lists.scopes import Scopes
from bpr_stream.records import NO_ROW, Rows

# A step is as wide as the rule's share, within these bounds. A wider one leaves a list fewer of its candidates.
_NARROWEST_STEP = 0.1
_WIDEST_STEP = 0.5
_MARGIN = 1e-6  # for rounding


def has_within(request: Request) -> bool:
    """`among` needs no scope."""
    return request.among is None and any(each.operator == "within" for each in request.filters)


def fill_within(fill: Callable[[Request], Ranking], scopes: Scopes, request: Request) -> Ranking:
    """`fill` makes the lists of a request that has no such filter."""
    wide = request._replace(filters=tuple(bound for each in request.filters for bound in _widened(each)))

    def failing(items: Rows) -> Rows:
        rows = items[items != NO_ROW]
        found: Rows = rows[~scopes.eligibility.passes(rows, request.filters, request.now)]
        return found

    def without(items: Rows) -> Ranking:
        return fill(wide._replace(exclude=np.union1d(request.exclude, items)))

    uncapped = replace(request.rules, max_per=(), reserve=())
    candidates = fill(wide._replace(rules=uncapped, spare=MOST_CANDIDATES)).top.items
    ranking = without(failing(candidates))
    if len(failing(ranking.top.items)):  # the list has gone past its candidates
        return without(failing(scopes.get(wide.filters, request.now).rows))
    return ranking


def _widened(condition: Filter) -> Iterator[Filter]:
    if condition.operator != "within":
        yield condition
        return
    number = condition.number
    ratio = 1 + min(max(condition.share, _NARROWEST_STEP), _WIDEST_STEP)
    first = math.copysign(ratio ** math.floor(math.log(abs(number), ratio)), number) if number else 0.0
    reach = condition.share + _MARGIN
    ends = [value * factor for value in (first, first * ratio) for factor in (1 - reach, 1 + reach)]
    yield Filter(condition.field, "min", number=min(ends))
    yield Filter(condition.field, "max", number=max(ends))
