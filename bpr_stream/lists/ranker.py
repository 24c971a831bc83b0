"""Ranks a model's items for its users, for newcomers and for histories from elsewhere. Ranking changes no state.

Every list is made under some rules, to which the campaigns in force add their own. They give it a scope, and it is
filled from that scope in stages: reserved items, the scorer's candidates, and then the rest. Where a request names the
items to choose among, those take the place of the last two stages. No stage takes an item that rests for the user. A
list that explores is then filled once more, with its little-known items reserved too.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.top import Top, new_top
from bpr_stream.errors import RuleError
from bpr_stream.lists.among import mark_unwanted, nearer_given_order
from bpr_stream.lists.campaigns import Campaigns, CheckedCampaign
from bpr_stream.lists.columns import NO_TAGS
from bpr_stream.lists.conditions import Filter
from bpr_stream.lists.explore import Explorers, choose_explored, explored_slots
from bpr_stream.lists.fatigue import fatigued_items
from bpr_stream.lists.filling import Caps, Unfinished, copy_stages, extend_lists, place_reserved, reserve_items
from bpr_stream.lists.own_items import ordered_own_items, own_items, recency_scores
from bpr_stream.lists.request import EXPLORED, GIVEN, NO_ROWS, REST, Audience, Ranking, Request
from bpr_stream.lists.reservations import Reservations, Reserved, offer_to_all
from bpr_stream.lists.scopes import Scopes
from bpr_stream.lists.scorers import CAPPED_SEARCH, Scorer, own_scorer
from bpr_stream.lists.within import fill_within, has_within
from bpr_stream.model.history import DISLIKED, FLAG_BITS, History
from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW, REPEAT_ALL, REPEAT_ONLY, Floats, Hashes, Rows

NEWCOMER = np.array([NO_ROW], np.int32)
_NO_CAPS = Caps(NO_TAGS, NO_ROWS, NO_ROWS)
_RARE_EVENTS = 20  # an item with this many events has a rarity of a half
_RARITY_STEPS = 4
_SHARING_USERS = 8
_ITEMS_PER_SHARING_USER = 20_000


class _Own(NamedTuple):
    """What differs between the lists of one request. Lists that are equal in it are ranked together."""

    filters: tuple[Filter, ...]
    rarity: float = 0.0
    campaigns: tuple[CheckedCampaign, ...] = ()


class Ranker:
    """Applies a list's rules to one scorer's order. It raises RuleError for rules that do not suit the catalogue."""

    def __init__(self, model: Model, scorer: Scorer | None = None) -> None:
        """The scorer is by default that of the model's kind."""
        self.model = model
        self.scorer = scorer or own_scorer(Scopes(model))
        self.scopes = self.scorer.scopes
        self.campaigns = Campaigns(self.scopes)
        self._reservations = Reservations(self.scopes)
        self._guests = History(max(2, model.history.capacity))

    def checked(self, request: Request, target: str, viewed: Rows = NO_ROWS) -> Request:
        """The request with the filters of its rules, and with what campaigns do to a list of this kind."""
        campaigns = self.campaigns.in_force(request.rules, target, request.now, viewed)
        return self.campaigns.applied(request.checked(self.model.catalogue.fields), campaigns)

    def repays_sharing(self, users: int) -> bool:
        """Sharing copies each list's scope, which only a batch of users repays, and a larger one with more items."""
        return users >= _SHARING_USERS + self.model.items.size // _ITEMS_PER_SHARING_USER

    def sharing(self, users: Rows, requests: Sequence[Request]) -> AbstractContextManager[None]:
        """Within it, `personal` reads each of these users' history once for all of these requests."""
        ranked = []
        for request in requests:
            with suppress(RuleError):  # `personal` raises it
                checked = self.checked(request, "user")
                ranked += self._reservations.to_rank(checked, self._reservations.of(checked))
        return self.scorer.sharing(Audience(self.model.history.view, users), ranked)

    def personal(self, users: Rows, request: Request, markets: Hashes | None = None) -> Ranking:
        """`markets` take the place of those that the model has recorded for these users."""
        if markets is None and request.rules.match:
            markets = self.model.markets.of(users)
        audience = self._with_fatigue(self.scorer.audience_of(users, request), request)
        return self._in_markets(audience, markets, self.checked(request, "user"))

    def trending(self, request: Request, markets: Hashes | None = None) -> Ranking:
        """The list for a user of whom nothing is known, or one for each of these markets."""
        newcomers = NEWCOMER if markets is None else NEWCOMER.repeat(len(markets))
        return self._in_markets(
            Audience(self.model.history.view, newcomers), markets, self.checked(request, "trending")
        )

    def for_guests(
        self, lengths: Rows, entries: Rows, request: Request, markets: Hashes | None = None, dropped: int = 0
    ) -> Ranking:
        """Lists for guests: histories that are not in the model, given as `History.read` gives them.

        Each guest had `dropped` more events before those, and the impressions in `request.impressions`.
        """
        guests = self._as_guests(lengths, entries, dropped=dropped)
        return self._in_markets(self._with_fatigue(guests, request), markets, self.checked(request, "user"))

    def for_cart(self, items: Rows, request: Request) -> Ranking:
        """One list for a cart, given oldest first. Its own items are left out."""
        cart = np.array(list(dict.fromkeys(items[::-1].tolist())), np.int32)
        request = request._replace(cart=cart, exclude=np.union1d(request.exclude, cart))
        request = self.checked(request, "together", cart)
        if len(cart) and request.rules.viewed_fields:  # the item that was added last counts as the viewed one
            request = request.narrowed(*self.scopes.eligibility.same_filters(request.rules, int(cart[0])))
        return self._fill(Audience(self.model.history.view, NEWCOMER), request)

    def similar(self, items: Rows, request: Request) -> Ranking:
        """The list of a guest who has had just that item. The fewer events it has, the more its attributes count."""
        # A dislike keeps the item itself out, whatever the rule on repeats.
        entries = (items[:, None] << FLAG_BITS | np.array([DISLIKED, 0], np.int32)).ravel()
        guests = self._as_guests(np.full(len(items), 2, np.int32), entries)
        if request.rules.repeats == REPEAT_ONLY:
            request = request._replace(rules=replace(request.rules, repeats=REPEAT_ALL))
        request = request.checked(self.model.catalogue.fields)
        filters = (self.scopes.eligibility.same_filters(request.rules, item) for item in items.tolist())
        campaigns = self.campaigns.in_force_by_item(request.rules, "similar", request.now, items)
        groups = map(_Own, filters, self._rarities(items).tolist(), campaigns)
        return self._in_groups(self.scorer.audience_like(guests, items), groups, request)

    def _rarities(self, items: Rows) -> Floats:
        """They come in a few steps, so that many lists can be ranked together. An item with no attributes has 0."""
        rarities = _RARE_EVENTS / (_RARE_EVENTS + self.model.items.data["count"][items])
        steps: Floats = np.round(rarities * _RARITY_STEPS) * self.model.has_attributes(items) / _RARITY_STEPS
        return steps

    def _as_guests(self, lengths: Rows, entries: Rows, dropped: int = 0) -> Audience:
        guests = self._guests
        rows = np.arange(len(lengths), dtype=np.int32)
        guests.users.grow(len(rows))
        guests.write(rows, lengths, entries)
        guests.users.data["total"][rows] = lengths + dropped
        guests.users.data["last_seen"][rows] = self.model.guests_seen_at
        return Audience(guests.view, rows, are_guests=True)

    def _with_fatigue(self, audience: Audience, request: Request) -> Audience:
        if not (request.rules.fatigue or request.rules.explore):
            return audience
        exposure = self.model.exposure
        impressions = request.impressions
        if impressions is None:
            impressions = exposure.impression_counts(NEWCOMER if audience.are_guests else audience.users)
        fatigued = fatigued_items(exposure, impressions, len(audience.users), request.rules, request.now)
        return audience._replace(fatigued=fatigued)

    def _in_markets(self, audience: Audience, markets: Hashes | None, request: Request) -> Ranking:
        if markets is None:
            return self._fill(audience, request)
        eligibility = self.scopes.eligibility
        filters = {market: eligibility.market_filters(request.rules, market) for market in set(markets.tolist())}
        return self._in_groups(audience, (_Own(filters[market]) for market in markets.tolist()), request)

    def _in_groups(self, audience: Audience, own: Iterable[_Own], request: Request) -> Ranking:
        groups = defaultdict(list)
        for position, group in enumerate(own):
            groups[group].append(position)
        ranking = self._empty(audience, request)
        for (filters, rarity, campaigns), positions in groups.items():
            narrowed = self.campaigns.applied(request.narrowed(*filters)._replace(rarity=rarity), campaigns)
            ranking.put(positions, self._fill(audience.at(np.array(positions)), narrowed))
        return ranking

    def _empty(self, audience: Audience, request: Request) -> Ranking:
        return Ranking.empty(len(audience.users), min(request.n + request.spare, self.model.items.size))

    def _fill(self, audience: Audience, request: Request) -> Ranking:
        """Runs the stages, for lists that have the same filters."""
        if has_within(request):
            return fill_within(partial(self._fill, audience), self.scopes, request)
        reserved = self._reservations.of(request) if request.rules.reserve else []
        if not (reserved and self.repays_sharing(len(audience.users))):
            return self._run_stages(audience, request, reserved)
        with self.scorer.sharing(audience, self._reservations.to_rank(request, reserved)):
            return self._run_stages(audience, request, reserved)

    def _run_stages(self, audience: Audience, request: Request, reserved: Sequence[Reserved]) -> Ranking:
        rules = request.rules
        ranking = self._empty(audience, request)
        if not ranking.placements.size:
            return ranking
        caps = self._caps(audience, request)
        explores = rules.explore and audience.fatigued and request.among is None and rules.repeats != REPEAT_ONLY
        for each in reserved:
            self._add_reserved(ranking, audience, each, caps)
        if request.among is not None:
            self._add_given(ranking, request.among, audience, request, caps)
        elif rules.picks_own_items:
            ordered = ordered_own_items(self.scorer, audience, request)
            extend_lists(ranking.top, np.arange(len(audience.users)), ordered, caps, False)
        else:
            self.scorer.add_candidates(ranking.top, audience, request, caps)
            self._add_rest(ranking, audience, request, caps)
        if explores:
            self._add_explored(ranking, audience, request, caps)
        if not (rules.reserve or explores):
            return ranking
        placed = self._empty(audience, request)
        place_reserved(ranking, placed)
        return placed

    def _caps(self, audience: Audience, request: Request) -> Caps:
        """What keeps an eligible item out of one list: `max_per`, `exclude` and `fatigue`."""
        caps = _NO_CAPS
        if request.rules.max_per:
            fields, limits = zip(*request.rules.max_per, strict=True)
            column = self.scopes.columns.tags(*fields)
            caps = Caps(column.view, np.array(limits, np.int32), column.counts(request.cart))
        if len(request.exclude):
            caps = caps._replace(excluded=request.exclude)
        if audience.fatigued and request.among is None:
            caps = caps._replace(resting=audience.fatigued.resting, row=np.zeros(1, np.int64))
        return caps

    def _add_reserved(self, ranking: Ranking, audience: Audience, reserved: Reserved, caps: Caps) -> None:
        """A reservation takes the best items of a list of its own. If it names one item, there is nothing to rank."""
        request = reserved.request
        if reserved.only_items is None:
            best = self._fill(audience, request)
        else:
            best = Ranking.empty(len(audience.users), 1)
            best.placements["stage"] = REST
            for item in reserved.only_items.tolist():
                offer_to_all(audience.history, audience.users, item, request.rules.repeats, best.top.items[:, 0])
        reserve_items(ranking, best, reserved.slots, caps)

    def _add_given(self, ranking: Ranking, among: Rows, audience: Audience, request: Request, caps: Caps) -> None:
        """Adds the eligible items of `among`, best first. Those that the user does not want come after the others."""
        items = among[self.scopes.eligibility.passes(among, request.filters, request.now)]
        ordered = new_top(len(audience.users), len(items))
        is_unwanted = np.empty(len(items), np.bool_)
        own = own_items(self.model, audience, request) if request.rules.picks_own_items else None
        for row, user in enumerate(audience.users.tolist() if len(items) else ()):
            scores = self.scorer.scores_of(items, audience.at(np.array([row])), request._replace(boosts=None))
            scores = self.scorer.boosted(scores, items, request)
            if own is None:
                mark_unwanted(audience.history, user, items, request.rules.repeats, is_unwanted)
            else:
                is_unwanted = ~np.isin(items, own[row])
                scores = recency_scores(items, own[row]) if request.rules.is_recent else scores
            if audience.fatigued:
                is_unwanted |= np.isin(items, audience.fatigued.resting[row])
            order = nearer_given_order(np.lexsort((-scores, is_unwanted)), request.keep_order)
            ordered.items[row] = items[order]
            ordered.scores[row] = scores[order]
        extend_lists(ranking.top, np.arange(len(audience.users)), ordered, caps, False)
        ranking.placements["stage"] = GIVEN

    def _add_rest(self, ranking: Ranking, audience: Audience, request: Request, caps: Caps) -> None:
        top = ranking.top
        wanted = min(request.n, top.items.shape[1])
        last = top.items[:, wanted - 1]
        if NO_ROW in last.tolist():
            short = np.flatnonzero(last == NO_ROW)
            ranking.placements["stage"][top.items == NO_ROW] = REST
            self.scorer.add_rest(Unfinished(top, short, wanted), audience.at(short), request, caps)

    def _add_explored(self, ranking: Ranking, audience: Audience, request: Request, caps: Caps) -> None:
        """Reserve slots of these full lists for little-known items, which come first under the caps."""
        rules = request.rules
        top, placements = ranking
        slots = explored_slots(rules, min(request.n, top.items.shape[1]))
        if not (len(slots) and audience.fatigued):
            return
        users = audience.users
        salts = np.zeros_like(users) if audience.are_guests else users
        listed = top.items[:, : slots[-1]].copy()
        explorers = Explorers(audience.history, users, salts, rules.repeats, listed, audience.fatigued.unexplorable)
        chosen = Ranking.empty(len(users), CAPPED_SEARCH * (1 + len(slots)))
        chosen.placements["stage"] = EXPLORED
        choose_explored(self.model, self.scopes.get(request.filters, request.now), explorers, chosen.top)

        plain = Ranking(Top(top.items.copy(), top.scores.copy()), placements.copy())
        is_unreserved = placements["slot"] == 0
        top.items[is_unreserved] = NO_ROW
        top.scores[is_unreserved] = -np.inf
        reserve_items(ranking, chosen, slots, caps)
        extend_lists(top, np.arange(len(users)), plain.top, caps, False)
        copy_stages(plain, ranking)
        if rules.max_per:
            self._add_rest(ranking, audience, request, caps)
