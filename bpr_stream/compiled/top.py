"""The best n of a stream of scored items, kept in a heap whose root is the worst. Ties go to the lower row."""

from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.records import NO_ROW, Floats, Rows


class Top(NamedTuple):
    """One list a row. Unused places hold NO_ROW and minus infinity."""

    items: Rows
    scores: Floats


def new_top(lists: int, n: int) -> Top:
    top = Top(np.empty((lists, n), np.int32), np.empty((lists, n), np.float32))
    top.items.fill(NO_ROW)  # `np.full` takes three times as long, which shows in a single list
    top.scores.fill(-np.inf)
    return top


@step
def offer(top: Top, row: int, item: int, score: float) -> None:
    if _is_worse(top.scores[row, 0], top.items[row, 0], score, item):
        _sink(top, row, top.items.shape[1], item, score)


@step
def sort_best_first(top: Top, row: int) -> None:
    for size in range(top.items.shape[1] - 1, 0, -1):
        item = top.items[row, size]
        score = top.scores[row, size]
        top.items[row, size] = top.items[row, 0]
        top.scores[row, size] = top.scores[row, 0]
        _sink(top, row, size, item, score)


@step
def _is_worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return score < other_score or (score == other_score and item > other_item)


@step
def _sink(top: Top, row: int, size: int, item: int, score: float) -> None:
    """Replace the root of a heap of `size` entries."""
    items = top.items[row]
    scores = top.scores[row]
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _is_worse(scores[child + 1], items[child + 1], scores[child], items[child]):
            child += 1
        if not _is_worse(scores[child], items[child], score, item):
            break
        items[place] = items[child]
        scores[place] = scores[child]
        place = child
    items[place] = item
    scores[place] = score
