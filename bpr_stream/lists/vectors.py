"""Copies a model's vectors out, with their ids and without their padding."""

from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.lanes import store
from bpr_stream.model.history import HistoryView, recent_items
from bpr_stream.model.model import Model
from bpr_stream.model.user_vector import CONTEXT_ITEMS, user_vector
from bpr_stream.records import NO_ROW, Floats, Rows, Vectors


class IdsAndVectors(NamedTuple):
    """Some users or items, and a copy of their vectors."""

    ids: list[str]
    vectors: Floats  # a row for each id, and `model.factors` columns


def item_vectors(model: Model) -> IdsAndVectors:
    """An item that has had no positive event has zeros. Variants are left out, as their products have the vectors."""
    rows = model.item_ids.used_rows()
    rows = rows[model.catalogue.variants.links(rows) == NO_ROW]
    return IdsAndVectors(model.item_ids.at(rows.tolist()), model.item_factors.data["values"][rows, : model.dimensions])


def known_users(model: Model) -> Rows:
    """Those who have a past, which leaves out aliases. A placeholder is no user."""
    rows = np.flatnonzero(model.has_past(np.arange(model.history.users.size, dtype=np.int32))).astype(np.int32)
    return rows[~model.placeholders.flags(model.user_ids.at(rows.tolist()))]


def user_vectors(model: Model) -> IdsAndVectors:
    """The vectors that lists multiply with the items'. A model that stores none derives them from the histories."""
    rows = known_users(model)
    rows = rows[model.history.users.data["total"][rows] > 0]
    v = model.item_factors.view.data
    if model.tables.user_factors:
        vectors = model.user_factors.data[rows]
    else:
        vectors = np.zeros(len(rows), v.dtype)
        _from_histories(model.history.view, v, model.network.data, rows, np.zeros(CONTEXT_ITEMS, np.int32), vectors)
    matrix = np.ascontiguousarray(vectors["values"][:, : model.dimensions])
    return IdsAndVectors(model.user_ids.at(rows.tolist()), matrix)


@kernel
def _from_histories(
    history: HistoryView, v: Vectors, network: Vectors, users: Rows, context: Rows, out: Vectors
) -> None:
    for row, u in enumerate(users):
        count = recent_items(history, u, history.users[u].total, context)
        store(out, row, user_vector(v, network, context, count))
