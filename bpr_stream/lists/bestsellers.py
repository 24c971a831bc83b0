"""Scorers with one order for everyone, as a shop has with no recommender. Experiments compare the model with them.

Their lists obey the same rules as the model's, so a user is spared what they have had.
"""

from abc import abstractmethod

import numpy as np

from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.top import Top, new_top
from bpr_stream.config.rules import Rules
from bpr_stream.lists.exact import is_excluded
from bpr_stream.lists.filling import Caps, extend_lists
from bpr_stream.lists.ranker import NEWCOMER, Ranker
from bpr_stream.lists.request import Audience, Request
from bpr_stream.lists.scopes import Scope
from bpr_stream.lists.scorers import Scorer
from bpr_stream.model.history import HistoryView
from bpr_stream.records import NO_ROW, REPEAT_ONLY, Flags, Floats, Rows

_KEPT_SECONDS = 0.25  # finding an order may read every item
_DEEPER = 8  # how many times as far an order is followed, each time that it leaves some list short


class SharedOrderScorer(Scorer):
    """Gives every user the same order, less what their history excludes."""

    def __init__(self, ranker: Ranker) -> None:
        """`ranker` is the model's own."""
        super().__init__(ranker.scopes)
        self._ranker = ranker
        self._orders: dict[object, Top] = {}
        self._kept_since = 0.0

    @abstractmethod
    def _best(self, n: int, scope: Scope, request: Request) -> Top:
        """The first `n` of the scope's items, as one list."""

    def add_candidates(self, top: Top, audience: Audience, request: Request, caps: Caps) -> None:
        if request.rules.repeats == REPEAT_ONLY:  # the next stage finds those in the user's history
            return
        scope = self.scopes.get(request.filters, request.now)
        short = np.arange(len(top.items))
        depth = top.items.shape[1]
        while len(short):
            depth *= _DEEPER
            order = self._order(depth, scope, request)
            users = audience.users[short]
            more = new_top(len(short), order.items.shape[1])
            _without_excluded(order, scope.allowed, audience.history, users, request.rules.repeats, more)
            extend_lists(top, short, more, caps, False)
            short = short[(top.items[short, -1] == NO_ROW) & (depth < len(scope.rows))]

    def _order(self, n: int, scope: Scope, request: Request) -> Top:
        if abs(request.now - self._kept_since) > _KEPT_SECONDS:
            self._orders = {}
            self._kept_since = request.now
        key = (n, request.filters, request.boosts)
        if key not in self._orders:
            self._orders[key] = self._best(n, scope, request)
        return self._orders[key]


class PopularScorer(SharedOrderScorer):
    """Orders the items by how many positive events each has ever had."""

    def scores_of(self, items: Rows, one: Audience, request: Request) -> Floats:
        return self.model.items.data["count"][items].astype(np.float32)

    def boosted(self, scores: Floats, items: Rows, request: Request) -> Floats:
        """These scores are counts, and no logarithms."""
        return scores * np.exp(request.boosts.logs[items]) if request.boosts else scores

    def _best(self, n: int, scope: Scope, request: Request) -> Top:
        rows = scope.rows
        counts = self.boosted(self.model.items.data["count"][rows].astype(np.float32), rows, request)
        best = np.flatnonzero(counts >= np.partition(counts, -n)[-n]) if n < len(rows) else np.arange(len(rows))
        best = best[np.argsort(-counts[best], kind="stable")[:n]]
        return Top(rows[best][None], counts[best][None])


class TrendingScorer(SharedOrderScorer):
    """Orders the items as in the list that a newcomer gets."""

    def scores_of(self, items: Rows, one: Audience, request: Request) -> Floats:
        return self._ranker.scorer.scores_of(items, Audience(one.history, NEWCOMER), request)

    def _best(self, n: int, scope: Scope, request: Request) -> Top:
        rules = Rules(novelty=request.rules.novelty)
        return self._ranker.trending(Request(n, rules, request.now, request.filters, boosts=request.boosts)).top


@kernel
def _without_excluded(order: Top, allowed: Flags, history: HistoryView, users: Rows, repeats: int, out: Top) -> None:
    """Give each user the order, less the items that are not allowed and those that their history excludes."""
    for row, u in enumerate(users):
        count = 0
        for place, i in enumerate(order.items[0]):
            if i != NO_ROW and allowed[i] and not is_excluded(history, u, i, repeats):
                out.items[row, count] = i
                out.scores[row, count] = order.scores[0, place]
                count += 1
