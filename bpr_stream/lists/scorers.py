"""Scores a model's items for the ranker. Each kind of model has one scorer.

A scorer fills a list in two stages: with its candidates, and then, if the list is still short, with the rest of the
scope by the factors alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.lanes import store
from bpr_stream.compiled.top import Top, new_top
from bpr_stream.learn.blend.candidates import with_given_candidates
from bpr_stream.learn.blend.features import SESSION_EVENTS
from bpr_stream.learn.blend.visit import VisitCounter
from bpr_stream.learn.blend.workspace import (
    EVERY_ITEM,
    MOST_CANDIDATES,
    NONE_BOOSTED,
    Boosted,
    ScoringBuffers,
    ScoringView,
)
from bpr_stream.lists.among import score_candidates, weights_for_any_items
from bpr_stream.lists.blends import Blend, BlendRanker
from bpr_stream.lists.exact import search
from bpr_stream.lists.filling import Caps, FactorScores, Unfinished, extend_lists, scan_into_lists
from bpr_stream.lists.request import NO_ROWS, Audience, Request
from bpr_stream.lists.scopes import Groups, Scope, Scopes, ungrouped
from bpr_stream.model.blend_schema import BlendWeights
from bpr_stream.model.history import HistoryView, recent_items
from bpr_stream.model.leaders import HEAD_START, HEAD_STOP
from bpr_stream.model.trend import trend_prior
from bpr_stream.model.user_vector import CONTEXT_ITEMS, user_vector
from bpr_stream.records import NO_ROW, REPEAT_ONLY, Flags, Floats, Records, Rows, Vectors, as_vectors, distinct_rows

CAPPED_SEARCH = 4  # a capped list is first tried on this many times its length of the best items
_SMALL_SCOPE = 2048  # up to this many items, looking at each is cheaper than any shortcut
_QUICK_SEARCH = 20_000  # up to this many items, a search of all is cheap enough for every long list
_EXPANDED_ITEMS = 32  # in a larger catalogue, a long list goes on with the neighbours of this many of its items
_MEAN_USERS = 512
_RARE_LIKENESS = 4.0  # the weight that `likeness` gains at a rarity of 1


class Scorer(ABC):
    """Decides the order of the items. The ranker applies the rules around it. Requests must be checked."""

    def __init__(self, scopes: Scopes) -> None:
        self.scopes = scopes
        self.model = scopes.model

    def audience_of(self, users: Rows, request: Request) -> Audience:
        return Audience(self.model.history.view, users)

    def audience_like(self, guests: Audience, items: Rows) -> Audience:
        """The audience for the items that are similar to these. Each guest has had just that item."""
        return guests

    @contextmanager
    def sharing(self, audience: Audience, requests: Sequence[Request]) -> Iterator[None]:
        """Within it, the lists of these requests for this audience may share work."""
        yield

    @abstractmethod
    def add_candidates(self, top: Top, audience: Audience, request: Request, caps: Caps) -> None:
        """Extend the lists, which hold only their reserved items so far."""

    @abstractmethod
    def scores_of(self, items: Rows, one: Audience, request: Request) -> Floats:
        """The scores of any given items, for an audience of one. The request has no boosts."""

    def boosted(self, scores: Floats, items: Rows, request: Request) -> Floats:
        """These items' scores under the request's boosts."""
        return scores + request.boosts.logs[items] if request.boosts else scores

    def scope_of(self, request: Request) -> Scope:
        return self.scopes.get(request.filters, request.now, request.boosts)

    def add_rest(self, lists: Unfinished, audience: Audience, request: Request, caps: Caps) -> None:
        """Fill the lists that the candidates have left short."""
        rules = request.rules
        scope = self.scope_of(request)
        scores = self._factor_scores(audience, request, scope.allowed)
        if rules.repeats == REPEAT_ONLY:
            self._scan(lists, scores, ungrouped(NO_ROWS), caps)
            return
        if request.filters and len(scope.rows) <= _SMALL_SCOPE:
            self._scan(lists, scores, ungrouped(scope.rows), caps)
            return
        has_shortcut = self.model.tables.blend or len(request.exclude) or caps.resting.size
        if rules.max_per or (has_shortcut and self.model.items.size > _QUICK_SEARCH):
            self._add_likeliest(lists, scores, scope, caps)
            if (lists.top.items[lists.rows, lists.wanted - 1] != NO_ROW).all():
                return
        if rules.max_per:
            self._scan(lists, scores, scope.groups(self.scopes.columns.tags(*dict(rules.max_per))), caps)
        else:
            self._search(lists, scores, lists.top.items.shape[1], caps)

    def _add_likeliest(self, lists: Unfinished, scores: FactorScores, scope: Scope, caps: Caps) -> None:  # noqa: B027
        """Try to fill the lists from a few likely items of a large scope, if the scorer knows any."""

    def _factor_scores(self, audience: Audience, request: Request, allowed: Flags) -> FactorScores:
        model = self.model
        rules = request.rules
        history = audience.history
        users = audience.users
        queries = audience.queries
        v = model.item_factors.view.data if audience.v is None else audience.v
        popularity = 0.0
        if queries is None:
            queries = np.zeros(len(users), v.dtype)
            popularity = 1 - rules.novelty
            _context_queries(history, v, model.network.data, users, np.zeros(CONTEXT_ITEMS, np.int32), queries)
        items = model.items.view.data
        boosts = _boosted(request).logs
        return FactorScores(
            queries, v, np.float32(popularity), items, model.clock, history, users, rules.repeats, allowed, boosts
        )

    def _scan(self, lists: Unfinished, scores: FactorScores, groups: Groups, caps: Caps) -> None:
        best = new_top(1, lists.top.items.shape[1] * (2 if len(caps.limits) else 1))
        scan_into_lists(lists, scores, groups, caps, best, self.model.tables.blend)

    def _search(self, lists: Unfinished, scores: FactorScores, n: int, caps: Caps) -> None:
        bias = np.where(scores.allowed, np.float32(0), np.float32(-np.inf))
        more = new_top(len(lists.rows), n + caps.resting.shape[1])
        bias[caps.excluded] = -np.inf
        if len(scores.boosts):
            bias += scores.boosts
        if scores.popularity:
            _add_trend_priors(scores.items, scores.clock, scores.popularity, bias)
        search(scores.queries, scores.users, scores.v, bias, scores.history, scores.repeats, more)
        extend_lists(lists.top, lists.rows, more, caps, self.model.tables.blend)


class ContextScorer(Scorer):
    """Orders a `context` model's candidates by the blend."""

    def __init__(self, scopes: Scopes) -> None:
        super().__init__(scopes)
        self._buffers = ScoringBuffers(self.model)
        self._visits = VisitCounter()
        self._ranker = BlendRanker(self.model.item_factors.view.data)
        self._shared: dict[Hashable, tuple[Rows, Top]] = {}  # some users in ascending order, and their candidates

    @contextmanager
    def sharing(self, audience: Audience, requests: Sequence[Request]) -> Iterator[None]:
        """It ranks every request's candidates now, with one read of each user's history for each set of boosts."""
        before = self._shared
        by_repeats = sorted(requests, key=lambda each: each.rules.repeats)
        distinct = {key: each for each in by_repeats if (key := _blend_key(audience, each)) not in before}
        if len(distinct) > 1:
            self._shared = before | self._rank_together(audience, distinct)
        try:
            yield
        finally:
            self._shared = before

    def _rank_together(
        self, audience: Audience, requests: Mapping[Hashable, Request]
    ) -> dict[Hashable, tuple[Rows, Top]]:
        users = np.unique(audience.users) if len(audience.users) > 1 else audience.users
        ranked = {}
        for boosts in {each.boosts for each in requests.values()}:
            alike = {key: each for key, each in requests.items() if each.boosts is boosts}
            top = new_top(len(alike) * len(users), MOST_CANDIDATES)
            self._ranker.rank([self._blend(audience.history, each) for each in alike.values()], users, top)
            for number, key in enumerate(alike):
                own = slice(number * len(users), (number + 1) * len(users))
                ranked[key] = users, Top(top.items[own], top.scores[own])
        return ranked

    def blend_of(self, history: HistoryView, request: Request) -> tuple[ScoringView, BlendWeights]:
        """What the blend reads for this request, and its weights."""
        model = self.model
        repeats = request.rules.repeats
        weights = model.weights_for(repeats)
        if request.rarity:
            weights = weights._replace(linear=weights.linear.copy())
            weights.linear["likeness"][0] += _RARE_LIKENESS * request.rarity
        bars_some = model.hidden or model.settings.catalogue.complete or model.catalogue.variants.is_used
        boards = model.leaders.data
        allowed = EVERY_ITEM
        if request.among is None and (request.filters or bars_some or request.boosts):
            scope = self.scope_of(request)
            boards = scope.boards()
            allowed = scope.allowed
        facts = model.facts_with(history, boards)
        wait = SESSION_EVENTS * (1 / request.session - 1)
        visit = self._visits.counted(facts, request.visit)
        return self._buffers.view(facts, repeats, allowed, wait, visit, _boosted(request)), weights

    def add_candidates(self, top: Top, audience: Audience, request: Request, caps: Caps) -> None:
        rules = request.rules
        count = len(audience.users)
        is_direct = not (rules.max_per or rules.reserve or len(request.exclude) or caps.resting.size)
        ranked = top if is_direct else new_top(count, MOST_CANDIDATES)
        if not self._copy_shared(ranked, audience, request):
            self._ranker.rank([self._blend(audience.history, request)], audience.users, ranked)
        if not is_direct:
            extend_lists(top, np.arange(count), ranked, caps, False)

    def scores_of(self, items: Rows, one: Audience, request: Request) -> Floats:
        """Items that would be candidates anyway keep the scores that they have in a list, and the others follow."""
        blend = self._blend(one.history, request)
        scoring, weights, novelty = blend
        usual = new_top(1, MOST_CANDIDATES)
        scores = np.empty(len(items), np.float32)
        self._ranker.rank([blend], one.users, usual)
        given = with_given_candidates(scoring, items)
        score_candidates(given, weights_for_any_items(weights), novelty, int(one.users[0]), scores)
        _, among, places = np.intersect1d(items, usual.items[0], return_indices=True)
        if len(among):
            scores += usual.scores[0, places].min() - scores.max() - 1
            scores[among] = usual.scores[0, places]
        return scores

    def _blend(self, history: HistoryView, request: Request) -> Blend:
        return Blend(*self.blend_of(history, request), float(request.rules.novelty))

    def _copy_shared(self, top: Top, audience: Audience, request: Request) -> bool:
        """Fill `top` from what `sharing` has ranked. Returns False if that lacks the request or one of the users."""
        found = self._shared.get(_blend_key(audience, request)) if self._shared else None
        if found is None:
            return False
        users, shared = found
        rows = users[:-1].searchsorted(audience.users)
        if (users[rows] != audience.users).any():
            return False
        width = min(top.items.shape[1], MOST_CANDIDATES)
        top.items[:, :width] = shared.items[rows, :width]
        top.scores[:, :width] = shared.scores[rows, :width]
        return True

    def _add_likeliest(self, lists: Unfinished, scores: FactorScores, scope: Scope, caps: Caps) -> None:
        """They are the head and the neighbours of each list's first items. Caps would turn most neighbours away."""
        head = scope.boards()["members"][0, HEAD_START:HEAD_STOP]
        if len(caps.limits):
            self._scan(lists, scores, ungrouped(head[head > 0] - 1), caps)
            return
        neighbours = self.model.neighbours.data["members"]
        for k, row in enumerate(lists.rows.tolist()):
            first = lists.top.items[row, :_EXPANDED_ITEMS]
            members = np.concatenate([head, neighbours[first[first != NO_ROW]].ravel()])
            items = distinct_rows(members - 1)
            own_scores = scores._replace(queries=scores.queries[k : k + 1], users=scores.users[k : k + 1])
            self._scan(
                lists._replace(rows=lists.rows[k : k + 1]), own_scores, ungrouped(items[scores.allowed[items]]), caps
            )


class MfScorer(Scorer):
    """Scores an `mf` model's users by p . q, and similar items by cosine. Guests have no p, and go by their history."""

    def audience_of(self, users: Rows, request: Request) -> Audience:
        """Popular items have long vectors, and are what the mean user likes. Novelty takes both away."""
        model = self.model
        novelty = np.float32(request.rules.novelty)
        p = model.user_factors.data
        if not (novelty and len(p)):
            return Audience(model.history.view, users, p[users])
        mean = p["values"][:: 1 + len(p) // _MEAN_USERS].mean(axis=0)
        v = self._shortened(novelty) if request.among is None else None  # `scores_of` shortens just those
        return Audience(model.history.view, users, as_vectors(p["values"][users] - novelty * mean), v)

    def audience_like(self, guests: Audience, items: Rows) -> Audience:
        directions = self._shortened(np.float32(1))
        return guests._replace(queries=directions[items], v=directions)

    def add_candidates(self, top: Top, audience: Audience, request: Request, caps: Caps) -> None:
        """`mf` has no candidate stage, so this adds nothing."""

    def scores_of(self, items: Rows, one: Audience, request: Request) -> Floats:
        factors = self._factor_scores(one, request, EVERY_ITEM)
        scores = np.zeros(len(items), np.float32)
        v = self._shortened(np.float32(0 if one.queries is None else request.rules.novelty), items)
        _add_trend_priors(factors.items[items], factors.clock, factors.popularity, scores)
        scores += np.einsum("ij,j->i", v["values"], factors.queries["values"][0])
        return scores

    def _add_likeliest(self, lists: Unfinished, scores: FactorScores, scope: Scope, caps: Caps) -> None:
        self._search(lists, scores, CAPPED_SEARCH * lists.top.items.shape[1], caps)

    def _shortened(self, power: np.float32, items: Rows | slice = slice(None)) -> Vectors:
        """The items' vectors, each divided by that power of its length."""
        v = self.model.item_factors.data["values"][items]
        lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", v, v)), np.float32(1e-18))
        return as_vectors(v / lengths[:, None] ** power)


_SCORERS: dict[str, type[ContextScorer | MfScorer]] = {"context": ContextScorer, "mf": MfScorer}


def own_scorer(scopes: Scopes) -> Scorer:
    """The scorer for the model's kind."""
    return _SCORERS[scopes.model.settings.model.kind](scopes)


def _blend_key(audience: Audience, request: Request) -> Hashable:
    """Requests that are equal in this have the same candidates and scores for a user, at one moment."""
    rules = request.rules
    scores = rules.novelty, request.session, request.rarity, request.boosts
    return audience.are_guests, frozenset(request.filters), rules.repeats, scores


def _boosted(request: Request) -> Boosted:
    return Boosted(request.boosts.logs, request.boosts.raised) if request.boosts else NONE_BOOSTED


@kernel
def _context_queries(
    history: HistoryView, v: Vectors, network: Vectors, users: Rows, context: Rows, queries: Vectors
) -> None:
    for row, u in enumerate(users):
        if u != NO_ROW:
            count = recent_items(history, u, history.users[u].total, context)
            store(queries, row, user_vector(v, network, context, count))


@kernel
def _add_trend_priors(items: Records, clock: int, popularity: float, bias: Floats) -> None:
    for i in range(len(bias)):
        bias[i] += popularity * trend_prior(items[i], clock)
