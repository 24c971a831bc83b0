"""Ranks what is bought together with a cart. The candidates are its items' partners, and the bestsellers.

With w the weight of a candidate j among the partners of the cart's item i, W the sum of that row, and T an item's count
of baskets at some half-life:

    share    = sum over i of w / (W_i + 3)
    closest  = max over i of w / sqrt((T300k_i + 3) (T300k_j + 3))
    score    = 0.45 ln(1 + 2 T3k_j) + 0.3 ln(1 + 2 T300k_j) + 0.4 ln(1 + 100 share) + 1.1 ln(1 + 100 closest)

A partner also gains 0.95 x . v_j + 0.3 likeness_j, for a user who had had the cart. A mere bestseller does not, as
those two favour alternatives as much as complements.

A staple is bought with everything, so it says little about this cart. Among the first ten, it moves back by
twice its `commonness`, at most to the tenth place. `novelty` takes its share of the first three terms away.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.lanes import load, prefetch, read, total, zeros
from bpr_stream.compiled.maths import ln
from bpr_stream.compiled.top import Top
from bpr_stream.compiled.vectors import dot
from bpr_stream.errors import InputError
from bpr_stream.learn.blend.taste import Taste, likeness_of, new_taste, open_taste
from bpr_stream.lists.filling import Caps, Unfinished, extend_lists
from bpr_stream.lists.ranker import Ranker
from bpr_stream.lists.request import NO_ROWS, Audience, Request
from bpr_stream.lists.sameness import commonness, site_of
from bpr_stream.lists.scorers import Scorer
from bpr_stream.model.attributes import AttributesView
from bpr_stream.model.baskets import CART_ITEMS, BasketsView
from bpr_stream.model.leaders import HEAD_START
from bpr_stream.model.model import Model
from bpr_stream.model.neighbours import SLOTS
from bpr_stream.model.trend import T3K, T30K, T300K, trend_count
from bpr_stream.records import Floats, Records, Rows, Vectors

_CANDIDATE = np.dtype(
    [("item", np.int32), *((name, np.float32) for name in ("share", "closest", "score", "commonness"))]
)
_SCATTER = 40503
_PRIOR = 3.0
_STAPLE_PENALTY = 2.0
_KEPT_PLACES = 10
_KEPT_LEAD = 0.01  # of a staple's lead over the last of those places, so that staples keep their order


class _Scratch(NamedTuple):
    candidates: Records
    places: Rows  # a hash table by item, at most a quarter full: the item's position among the candidates, plus 1
    taste: Taste
    shares: Floats  # of the cart's items in that taste


class TogetherScorer(Scorer):
    """Orders the items by how well they go with the last 64 of a cart. Trending items follow the candidates."""

    def __init__(self, ranker: Ranker) -> None:
        """`ranker` is the model's own."""
        super().__init__(ranker.scopes)
        self._ranker = ranker

    def add_candidates(self, top: Top, audience: Audience, request: Request, caps: Caps) -> None:
        if len(request.cart) and self.model.baskets.clock:
            raised = request.boosts.raised if request.boosts else NO_ROWS
            found = scored_candidates(self.model, request.cart[:CART_ITEMS], request.rules.novelty, raised)
            found["score"] = self.boosted(found["score"], found["item"], request)
            found = found[self.scopes.get(request.filters, request.now).allowed[found["item"]]]
            scores = _with_staples_behind(found)
            order = np.argsort(-scores, kind="stable")
            extend_lists(top, np.zeros(1, np.int64), Top(found["item"][order][None], scores[order][None]), caps, False)

    def add_rest(self, lists: Unfinished, audience: Audience, request: Request, caps: Caps) -> None:
        if len(request.cart) and self.model.baskets.clock:
            # Each item that is in the cart or listed may turn away as many as a cap lets in.
            n = lists.wanted + (lists.wanted + len(request.cart)) * int(caps.limits.sum() or 1)
            rules = replace(request.rules, reserve=())
            trending = self._ranker.trending(
                Request(n, rules, request.now, request.filters, exclude=request.exclude, boosts=request.boosts)
            )
            extend_lists(lists.top, lists.rows, trending.top, caps, True)

    def scores_of(self, items: Rows, one: Audience, request: Request) -> Floats:
        raise InputError("`among` sorts items for a user or a visit, and not for a cart.")


def _with_staples_behind(candidates: Records) -> Floats:
    scores = candidates["score"]
    lowered: Floats = scores - np.float32(_STAPLE_PENALTY) * candidates["commonness"]
    if len(scores) <= _KEPT_PLACES:
        return lowered
    last = np.partition(scores, -_KEPT_PLACES)[-_KEPT_PLACES]
    return np.where(scores >= last, np.maximum(lowered, last + np.float32(_KEPT_LEAD) * (scores - last)), scores)


def scored_candidates(model: Model, cart: Rows, novelty: float, further: Rows = NO_ROWS) -> Records:
    """The cart has 1 to CART_ITEMS distinct items, which are left out. The further items are candidates too."""
    most = len(cart) * (1 + SLOTS) + HEAD_START + len(further)
    shares = np.full(len(cart), 1 / len(cart), np.float32)
    scratch = _Scratch(np.zeros(most, _CANDIDATE), np.zeros(4 * most + 1, np.int32), new_taste(len(cart)), shares)
    v = model.item_factors.view.data
    count = _score(model.baskets.view, v, model.attributes.view, model.clock, cart, further, 1.0 - novelty, scratch)
    return scratch.candidates[len(cart) : count]


@kernel
def _score(
    baskets: BasketsView,
    v: Vectors,
    attributes: AttributesView,
    clock: int,
    cart: Rows,
    further: Rows,
    popularity: float,
    scratch: _Scratch,
) -> Any:
    """Fill in the candidates, with the cart's own items first. Returns how many there are."""
    count = np.int64(0)
    lines = baskets.clock[0]
    x = zeros(v)
    for i in cart:
        count = max(count, 1 + _position(scratch, i, count))
        x += load(v, i)
    for member in baskets.leaders[0].members[:HEAD_START]:
        count = max(count, 1 + _position(scratch, member - 1, count)) if member else count
    for i in further:
        count = max(count, 1 + _position(scratch, i, count))
    for i in cart:
        count = _add_partners(baskets, i, scratch, count)
    x *= len(cart) ** -0.75
    site = site_of(baskets.leaders[0], lines)
    has_taste = open_taste(scratch.taste, attributes, cart, scratch.shares, clock)
    for each in scratch.candidates[len(cart) : count]:
        recent = trend_count(baskets.items.data[each.item], T3K, lines)
        lasting = trend_count(baskets.items.data[each.item], T300K, lines)
        each.score = popularity * (0.45 * ln(1 + 2 * recent) + 0.3 * ln(1 + 2 * lasting))
        each.commonness = commonness(site, recent, trend_count(baskets.items.data[each.item], T30K, lines))
        if each.share:
            each.score += popularity * 0.4 * ln(1 + 100 * each.share)
            each.score += 1.1 * ln(1 + 100 * each.closest / np.sqrt(lasting + _PRIOR))
            each.score += 0.95 * dot(x, load(v, each.item))
            each.score += 0.3 * likeness_of(scratch.taste, attributes, each.item) if has_taste else 0.0
    return count


@step
def _add_partners(baskets: BasketsView, i: int, scratch: _Scratch, count: Any) -> Any:
    row = baskets.partners.data[i]
    own = trend_count(baskets.items.data[i], T300K, baskets.clock[0])
    whole = total(read(row.weights)) + _PRIOR
    root = np.sqrt(own + _PRIOR)
    for slot in range(SLOTS):
        if row.members[slot]:
            prefetch(baskets.items.data, row.members[slot] - 1)
            position = _position(scratch, row.members[slot] - 1, count)
            count = max(count, position + 1)
            each = scratch.candidates[position]
            weight = row.weights[slot]
            each.share = each.share + weight / whole
            each.closest = max(each.closest, weight / root)
    return count


@step
def _position(scratch: _Scratch, item: Any, count: Any) -> Any:
    """Where the item stands among the `count` candidates. A new one is put after them."""
    place = np.int64(item) * _SCATTER % len(scratch.places)
    while scratch.places[place]:
        if scratch.candidates[scratch.places[place] - 1].item == item:
            return np.int64(scratch.places[place] - 1)
        place = (place + 1) % len(scratch.places)
    scratch.places[place] = count + 1
    scratch.candidates[count].item = item
    return count
