"""A model in, lists of rows out. Ranking changes no state."""

import numpy as np

from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.lanes import store
from bpr_stream.recommend.exact import REPEAT_ALL, REPEAT_BY_TYPE, REPEAT_NONE, search
from bpr_stream.recommend.top import Top, new_top
from bpr_stream.records import NO_ROW, Floats, Rows, Vectors, as_vectors
from bpr_stream.settings import Settings
from bpr_stream.state.context import CONTEXT_ITEMS, context_vector
from bpr_stream.state.history import HistoryView, recent_items
from bpr_stream.state.model import Model
from bpr_stream.state.trend import HALF_LIFE_EVENTS

_TREND_WEIGHT = 0.9
_NOBODY = np.array([NO_ROW], np.int32)


class Ranker:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._model = model
        repeats = settings.lists.repeats
        self._repeats = REPEAT_ALL if repeats is True else REPEAT_BY_TYPE if repeats else REPEAT_NONE

    def personal(self, users: Rows, n: int) -> Top:
        model = self._model
        if model.kind == "mf":
            return self._search(model.user_factors.data[users], users, self._bias(0.0), n)
        queries = np.zeros(len(users), model.item_factors.data.dtype)
        _context_queries(
            model.history.view,
            model.item_factors.view.data,
            users,
            np.zeros(CONTEXT_ITEMS, np.int32),
            queries,
        )
        return self._search(queries, users, self._bias(_TREND_WEIGHT), n)

    def trending(self, n: int) -> Top:
        query = np.zeros(1, self._model.item_factors.data.dtype)
        return self._search(query, _NOBODY, self._bias(_TREND_WEIGHT), n)

    def similar(self, item: int, n: int) -> Top:
        """By the cosine of the items' vectors."""
        v = self._model.item_factors.data["values"].astype(float)
        directions = as_vectors((v / np.maximum(np.linalg.norm(v, axis=1, keepdims=True), 1e-20)).astype(np.float32))
        bias = self._bias(0.0)
        bias[item] = -np.inf
        return self._search(directions[[item]], _NOBODY, bias, n, directions)

    def _bias(self, trend_weight: float) -> Floats:
        items = self._model.items.data
        trend = items["trend"] * np.exp2((items["last_seen"] - self._model.clock) / HALF_LIFE_EVENTS)
        return np.where(items["count"] > 0, trend_weight * np.log1p(trend), -np.inf).astype(np.float32)

    def _search(self, queries: Vectors, users: Rows, bias: Floats, n: int, v: Vectors | None = None) -> Top:
        top = new_top(len(users), min(n, len(bias)))
        if top.items.size:
            v = self._model.item_factors.view.data if v is None else v
            search(queries, users, v, bias, self._model.history.view, self._repeats, top)
        return top


@kernel
def _context_queries(history: HistoryView, v: Vectors, users: Rows, context: Rows, queries: Vectors) -> None:
    for row, u in enumerate(users):
        store(queries, row, context_vector(v, context, recent_items(history, u, history.users[u].total, context)))
