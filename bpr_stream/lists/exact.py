"""The exact top n of every item by query . v_i + bias_i, without the items that a user may not get.

With m a centre of the items, Cauchy and Schwarz give:  score_i <= query . m + |query| |v_i - m| + bias_i.
Items are taken in blocks, the highest bounds first, and a query skips each block that cannot reach its list.
"""

from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.lanes import load
from bpr_stream.compiled.top import Top, offer, sort_best_first
from bpr_stream.compiled.vectors import dot
from bpr_stream.model.history import FLAG_BITS, HistoryView, excludes, has_had, has_old_dislike, may_have_had, span
from bpr_stream.records import NO_ROW, Floats, Rows, Vectors, as_vectors

_BLOCK_ITEMS = 64  # their vectors stay in the cache while every query passes over them
_CENTRE_ITEMS = 512
_ROUNDING = np.float32(1e-4)  # more than float32 can lose in a score, as a share of the size of its terms


class _Items(NamedTuple):
    v: Vectors
    bias: Floats
    radii: Floats  # |v_i - m|
    order: Rows


class _Queries(NamedTuple):
    vectors: Vectors
    users: Rows
    lengths: Floats
    bases: Floats  # query . m


def search(
    queries: Vectors, users: Rows, v: Vectors, bias: Floats, history: HistoryView, repeats: int, top: Top
) -> None:
    """Fill `top`, one row a query. A bias of minus infinity leaves an item out; NO_ROW has no history."""
    centre = v["values"][: len(bias) : 1 + len(bias) // _CENTRE_ITEMS].mean(axis=0, keepdims=True)
    radii = np.empty_like(bias)
    lengths = np.linalg.norm(queries["values"], axis=1)
    _measure_radii(v, as_vectors(centre), radii)
    bases = (queries["values"] * centre).sum(axis=1) + _ROUNDING * lengths * np.linalg.norm(centre)
    items = _Items(v, bias, radii, _highest_first(lengths.mean() * radii + bias))
    _scan(_Queries(queries, users, lengths, bases), items, history, repeats, top)


def _highest_first(bounds: Floats) -> Rows:
    """Roughly, which lets NumPy sort in linear time. The order affects only the speed."""
    items = np.flatnonzero(bounds > -np.inf).astype(np.int32)
    depths = bounds.max() - bounds[items]
    grades = depths * (np.iinfo(np.int16).max / depths.max(initial=1e-9))
    return items[np.argsort(grades.astype(np.uint16), kind="stable")]


@kernel
def _measure_radii(v: Vectors, centre: Vectors, radii: Floats) -> None:
    for i in range(len(radii)):
        offset = load(v, i) - load(centre, 0)
        radii[i] = np.sqrt(dot(offset, offset))


@kernel
def _scan(queries: _Queries, items: _Items, history: HistoryView, repeats: int, top: Top) -> None:
    for first in range(0, len(items.order), _BLOCK_ITEMS):
        block = items.order[first : first + _BLOCK_ITEMS]
        radius, bias = _ceilings(items, block)
        for row in range(len(queries.users)):
            if queries.bases[row] + queries.lengths[row] * radius + bias >= top.scores[row, 0]:
                _offer_block(queries, row, items, block, history, repeats, top)
    for row in range(len(queries.users)):
        sort_best_first(top, row)


@step
def _ceilings(items: _Items, block: Rows) -> tuple[np.float32, np.float32]:
    radius = np.float32(0)
    bias = np.float32(-np.inf)
    for i in block:
        radius = max(radius, items.radii[i])
        bias = max(bias, items.bias[i])
    return radius + _ROUNDING * radius, bias + _ROUNDING * abs(bias)


@step
def _offer_block(
    queries: _Queries, row: int, items: _Items, block: Rows, history: HistoryView, repeats: int, top: Top
) -> None:
    query = load(queries.vectors, row)
    worst = top.scores[row, 0]
    for i in block:
        score = dot(query, load(items.v, i)) + items.bias[np.uint32(i)]
        if score >= worst and not is_excluded(history, queries.users[row], i, repeats):
            offer(top, row, i, score)
            worst = top.scores[row, 0]


@step
def is_excluded(history: HistoryView, u: int, item: int, repeats: int) -> bool:
    if u == NO_ROW or not may_have_had(history, u, item):
        return False
    if has_old_dislike(history, u, item):
        return True
    if not has_had(history, u, item):
        return False
    start, stop = span(history, u)
    for place in range(start, stop):
        if history.entries[place] >> FLAG_BITS == item and excludes(history.entries[place], repeats):
            return True
    return False
