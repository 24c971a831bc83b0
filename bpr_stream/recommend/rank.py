"""Ranks a model's items for its users, for newcomers and for histories from elsewhere. Ranking changes no state."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from bpr_stream.blend.candidates import open_head
from bpr_stream.blend.features import features_of, fill_features, gated_weights
from bpr_stream.blend.workspace import ScoringBuffers, ScoringView
from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.lanes import store
from bpr_stream.compiled.top import Top, new_top, offer, sort_best_first
from bpr_stream.compiled.vectors import dot
from bpr_stream.recommend.exact import search
from bpr_stream.records import NO_ROW, Floats, Longs, Records, Rows, Vectors, as_vectors
from bpr_stream.state.history import DISLIKED, FLAG_BITS, History, HistoryView, recent_items, repeat_rule
from bpr_stream.state.model import Model
from bpr_stream.state.trend import trend_prior
from bpr_stream.state.user_vector import CONTEXT_ITEMS, context_vector

_NOBODY = np.array([NO_ROW], np.int32)


class Ranker(ABC):
    def __init__(self, model: Model) -> None:
        self.model, self._repeats = model, repeat_rule(model.settings.lists.repeats)
        self._guests = History(max(2, model.history.capacity))

    @abstractmethod
    def personal(self, users: Rows, n: int) -> Top: ...

    @abstractmethod
    def similar(self, items: Rows, n: int) -> Top: ...

    @abstractmethod
    def _from_history(self, history: HistoryView, users: Rows, n: int) -> Top:
        """Lists that follow from the histories alone."""

    def trending(self, n: int) -> Top:
        """The list for a user of whom nothing is known."""
        return self._from_history(self.model.history.view, _NOBODY, n)

    def for_guests(self, lengths: Rows, entries: Rows, n: int) -> Top:
        """Lists for guests: histories that are not in the model, given as `History.read` gives them, and just ended."""
        return self._from_history(*self._as_guests(lengths, entries), n)

    def _as_guests(self, lengths: Rows, entries: Rows, idle_events: int = 0) -> tuple[HistoryView, Rows]:
        guests, rows = self._guests, np.arange(len(lengths), dtype=np.int32)
        guests.users.grow(len(rows))
        guests.write(rows, lengths, entries)
        guests.users.data["total"][rows] = lengths
        guests.users.data["last_seen"][rows] = self.model.clock - idle_events
        return guests.view, rows

    def _guests_of_items(self, items: Rows) -> tuple[HistoryView, Rows]:
        """For each item, a guest who has had just that item."""
        # A dislike keeps the item itself out, whatever `lists.repeats` says.
        entries = (items[:, None] << FLAG_BITS | np.array([DISLIKED, 0], np.int32)).ravel()
        # Where users seldom act twice in a row, the blend has learned little of such a moment.
        wait_events = int(self.model.totals.data["median_wait"][0])
        return self._as_guests(np.full(len(items), 2, np.int32), entries, wait_events)

    def _by_context(self, history: HistoryView, users: Rows, n: int) -> Top:
        """Every item, ranked by x . v plus its trend prior, where x sums the vectors of the user's latest items."""
        model = self.model
        queries, priors = np.zeros(len(users), model.item_factors.data.dtype), np.empty(model.items.size, np.float32)
        _context_queries(history, model.item_factors.view.data, users, np.zeros(CONTEXT_ITEMS, np.int32), queries)
        _trend_priors(model.items.view.data, model.clock, priors)
        return self._search(queries, history, users, priors, n, model.item_factors.view.data)

    def _search(self, queries: Vectors, history: HistoryView, users: Rows, bias: Floats, n: int, v: Vectors) -> Top:
        top = new_top(len(users), min(n, len(bias)))
        if top.items.size:
            bias[self.model.hidden.flags] = -np.inf
            search(queries, users, v, bias, history, self._repeats, top)
        return top


class ContextRanker(Ranker):
    """Lists hold the candidates in the blend's order and, where those run out, go on in the factor model's."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._buffers, self._hidden_version = ScoringBuffers(model, self._repeats), 0

    def personal(self, users: Rows, n: int) -> Top:
        return self._from_history(self.model.history.view, users, n)

    def similar(self, items: Rows, n: int) -> Top:
        return self._from_history(*self._guests_of_items(items), n)

    def _from_history(self, history: HistoryView, users: Rows, n: int) -> Top:
        model = self.model
        top = new_top(len(users), min(n, model.items.size))
        if self._hidden_version != model.hidden.version:
            self._buffers.hide(model.hidden.flags)
            self._hidden_version = model.hidden.version
        if top.items.size:
            scoring = self._buffers.view()
            scoring = scoring._replace(facts=scoring.facts._replace(history=history))
            rank_candidates(scoring, model.blend_weights.data, users, top)
            if len(short := np.flatnonzero(top.items[:, -1] == NO_ROW)):
                continue_lists(top, short, self._by_context(history, users[short], n))
        return top


class MfRanker(Ranker):
    """A user's list is by p . q, and similar items are by cosine. Guests have no p, so they go by their history."""

    def personal(self, users: Rows, n: int) -> Top:
        model = self.model
        queries = model.user_factors.data[users]
        return self._search(queries, model.history.view, users, self._no_bias(), n, model.item_factors.view.data)

    def similar(self, items: Rows, n: int) -> Top:
        v = self.model.item_factors.data["values"]
        directions = as_vectors(v / np.maximum(np.sqrt(np.einsum("ij,ij->i", v, v)), np.float32(1e-18))[:, None])
        return self._search(directions[items], *self._guests_of_items(items), self._no_bias(), n, directions)

    def _from_history(self, history: HistoryView, users: Rows, n: int) -> Top:
        return self._by_context(history, users, n)

    def _no_bias(self) -> Floats:
        return np.where(self.model.items.data["count"] > 0, np.float32(0), np.float32(-np.inf))


@kernel
def _context_queries(history: HistoryView, v: Vectors, users: Rows, context: Rows, queries: Vectors) -> None:
    for row, u in enumerate(users):
        if u != NO_ROW:
            store(queries, row, context_vector(v, context, recent_items(history, u, history.users[u].total, context)))


@kernel
def _trend_priors(items: Records, clock: int, priors: Floats) -> None:
    for i in range(len(priors)):
        priors[i] = trend_prior(items[i], clock)


@kernel
def rank_candidates(scoring: ScoringView, weights: Records, users: Rows, top: Top) -> None:
    """Fill `top`, one row a user."""
    open_head(scoring)
    for row in range(len(users)):
        count = fill_features(scoring, np.int64(users[row]))
        mixed = gated_weights(weights, scoring.candidates)
        for n in range(count):
            offer(top, row, scoring.candidates.items[n], dot(mixed, features_of(scoring.candidates, n)))
        sort_best_first(top, row)


@kernel
def continue_lists(top: Top, rows: Longs, more: Top) -> None:
    """Fill up `top[rows[k]]` from `more[k]`. The scores are moved down, to go on from the last candidate's."""
    for k, row in enumerate(rows):
        items, scores, candidates = top.items[row], top.scores[row], 0
        while items[candidates] != NO_ROW:
            candidates += 1
        count, shift = candidates, 0.0
        for place, item in enumerate(more.items[k]):
            is_listed = False
            for n in range(candidates):
                is_listed |= items[n] == item
            if count < len(items) and item != NO_ROW and not is_listed:
                if count == candidates > 0:
                    shift = float(scores[count - 1]) - more.scores[k, place]
                items[count], scores[count] = item, more.scores[k, place] + shift
                scores[count] = min(scores[count], scores[max(count - 1, 0)])  # against rounding
                count += 1


def lists_of_ids(
    top: Top, item_ids: Sequence[str], decimals: int | None = None
) -> Iterator[tuple[list[str], list[float]]]:
    """Each list's item ids and scores, without its unused places."""
    scores = top.scores if decimals is None else top.scores.astype(float).round(decimals)
    lengths = (top.items != NO_ROW).sum(axis=1).tolist()
    for rows, values, length in zip(top.items.tolist(), scores.tolist(), lengths, strict=True):
        yield [item_ids[row] for row in rows[:length]], values[:length]
