"""The exact top n of every item by query . v_i + bias_i, without the items that a user may not get."""

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.lanes import load
from bpr_stream.compiled.top import Top, offer, sort_best_first
from bpr_stream.compiled.vectors import dot
from bpr_stream.records import NO_ROW, Floats, Rows, Vectors
from bpr_stream.state.history import FLAG_BITS, HistoryView, excludes, has_had, span

_BLOCK_ITEMS = 256  # their vectors stay in the cache while every query passes over them


@kernel
def search(
    queries: Vectors, users: Rows, v: Vectors, bias: Floats, history: HistoryView, repeats: int, top: Top
) -> None:
    """Fill `top`, one row a query. A bias of minus infinity leaves an item out; NO_ROW has no history."""
    for first in range(0, len(bias), _BLOCK_ITEMS):
        for row in range(len(users)):
            query = load(queries, row)
            for i in range(first, min(first + _BLOCK_ITEMS, len(bias))):
                score = dot(query, load(v, i)) + bias[i]
                if score > top.scores[row, 0] and not is_excluded(history, users[row], i, repeats):
                    offer(top, row, i, score)
    for row in range(len(users)):
        sort_best_first(top, row)


@step
def is_excluded(history: HistoryView, u: int, item: int, repeats: int) -> bool:
    if u == NO_ROW or not has_had(history, u, item):
        return False
    start, stop = span(history, u)
    for place in range(start, stop):
        if history.entries[place] >> FLAG_BITS == item and excludes(history.entries[place], repeats):
            return True
    return False
