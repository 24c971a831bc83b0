"""Makes the lists of every baseline, at each of its settings, for a log's trials.

The kernel scores many settings at once, one in each SIMD lane.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.lanes import Lanes, larger, load, store, total
from bpr_stream.compiled.maths import exp
from bpr_stream.compiled.top import Top, new_top, offer, sort_best_first
from bpr_stream.evaluate.item_knn import KNN_SETTINGS, LANES, Knn, knn_score, new_knn, sum_neighbours
from bpr_stream.evaluate.log import Log
from bpr_stream.evaluate.sequences import Sequences, new_sequences
from bpr_stream.evaluate.trials import LIST_ITEMS, Trials
from bpr_stream.records import Flags, Floats, Longs, Rows, Vectors, as_vectors, row_type

MEANINGS = {
    "popular": "The all-time bestsellers, or the items with the most events so far.",
    "trending": "The items with the most events lately.",
    "item-knn": '"People who chose this also chose that", from the user\'s latest items.',
    "own-items": "The items that this user has chosen most often.",
}

_HALF_LIVES = (math.inf, 100, 300, 1000, 3000, 10_000, 30_000, 100_000)
_CHUNK_MOMENTS = 200
# Multiplied by an item's trend count and added to its score, so that trending items fill up a short list.
_TIE_BREAK = 1e-12
_OWN_TIE_BREAK = np.float32(1e-7)


class Counts(NamedTuple):
    """Each item's decayed counts: `trends` at the `_HALF_LIVES`, and `knn_trends` at those of the KNN_SETTINGS."""

    trends: Vectors
    knn_trends: Vectors
    last_seen: Longs
    rates: Vectors  # the decay rates of `trends`, then those of `knn_trends`


class Scratch(NamedTuple):
    """The buffers that the baselines' kernels work in."""

    excluded_at: Longs  # by item, the last moment at which it was excluded
    own: Floats  # by item, the weight of the user's own events
    lanes: Vectors
    only_had: bool  # whether lists hold only the user's own items


_SCORES, _TREND_FLOOR, _KNN_FLOOR = range(3)
_OWN = 2 * LANES
_LISTS = _OWN + 1


def baseline_lists(
    log: Log,
    trials: Trials,
    excluding: Flags,
    capacity: int,
    advance: Callable[[int], None],
    occurrences: int = 100,
    only_had: bool = False,
) -> dict[str, dict[str, Rows]]:
    """By baseline and by setting, one list for each moment. A user's latest `capacity` events can exclude an item."""
    sequences = new_sequences(log, excluding)
    knn = new_knn(len(log.item_ids), occurrences)
    items = len(log.item_ids)
    half_lives = [_HALF_LIVES, [each.trend_half_life for each in KNN_SETTINGS]]
    rates = as_vectors((-math.log(2) / np.array(half_lives)).astype(np.float32))
    trends, knn_trends = np.zeros((2, items), row_type(LANES))
    counts = Counts(trends, knn_trends, np.zeros(items, np.int64), rates)
    scratch = Scratch(np.full(items, -1), np.zeros(items, np.float32), np.zeros(3, row_type(LANES)), only_had)

    lists = np.empty((len(trials.moments), _LISTS, LIST_ITEMS), np.int32)
    learned = 0
    for first in range(0, len(trials.moments), _CHUNK_MOMENTS):
        moments = trials.moments[first : first + _CHUNK_MOMENTS]
        top = new_top(len(moments) * _LISTS, LIST_ITEMS)
        _replay(sequences, counts, knn, scratch, learned, moments, capacity, top)
        lists[first : first + len(moments)] = top.items.reshape(-1, _LISTS, LIST_ITEMS)
        learned = int(moments[-1])
        advance(learned)
    advance(len(log))

    methods = {
        "popular": {"all time": lists[:, 0]},
        "trending": {f"half-life {events:,} events": lists[:, k] for k, events in enumerate(_HALF_LIVES) if k},
        "item-knn": {str(setting): lists[:, LANES + k] for k, setting in enumerate(KNN_SETTINGS)},
    }
    return methods if excluding.all() else methods | {"own-items": {"most frequent first": lists[:, _OWN]}}


@kernel
def _replay(
    log: Sequences, counts: Counts, knn: Knn, scratch: Scratch, learned: int, moments: Longs, capacity: int, top: Top
) -> None:
    for number, moment in enumerate(moments):
        for event in range(learned, moment):
            _count(log, counts, event)
        learned = moment
        stop = log.position_of[moment]
        start = max(log.user_starts[log.users[moment]], stop - capacity)
        for position in range(start, stop):
            scratch.own[log.items[position]] += max(log.weights[position], 0.0)
            if log.excluding[position]:
                scratch.excluded_at[log.items[position]] = moment
        sum_neighbours(knn, log, start, stop, moment)
        _rank(log, counts, knn, scratch, moment, top, number * _LISTS)


@step
def _count(log: Sequences, counts: Counts, event: int) -> None:
    position = log.position_of[event]
    item = log.items[position]
    weight = log.weights[position]
    if weight > 0:
        age = event - counts.last_seen[item]
        for k, table in enumerate((counts.trends, counts.knn_trends)):
            store(table, item, load(table, item) * exp(age * load(counts.rates, k)) + weight)
        counts.last_seen[item] = event
        log.occurred[item] += 1


@step
def _rank(log: Sequences, counts: Counts, knn: Knn, scratch: Scratch, moment: int, top: Top, first: int) -> None:
    """Offer every item that has been seen to every list, and clear the user's scratch."""
    store(scratch.lanes, _TREND_FLOOR, -1.0)
    store(scratch.lanes, _KNN_FLOOR, -1.0)
    for item in range(len(counts.last_seen) - 1, -1, -1):  # newest first, as those soon raise the floors
        if (
            log.occurred[item]
            and scratch.excluded_at[item] != moment
            and (scratch.own[item] > 0 or not scratch.only_had)
        ):
            age = moment - counts.last_seen[item]
            trends = load(counts.trends, item) * exp(age * load(counts.rates, 0))
            _offer_lanes(top, first, item, trends, scratch.lanes, _TREND_FLOOR)
            trend = load(counts.knn_trends, item) * exp(age * load(counts.rates, 1))
            scores = _TIE_BREAK * trend + knn_score(knn, item, log.occurred[item], trend)
            _offer_lanes(top, first + LANES, item, scores, scratch.lanes, _KNN_FLOOR)
            offer(top, first + _OWN, item, scratch.own[item] + _OWN_TIE_BREAK * total(trends))
        scratch.own[item] = 0.0
        store(knn.sums, item, 0.0)
    for row in range(first, first + _LISTS):
        sort_best_first(top, row)


@step
def _offer_lanes(top: Top, first: int, item: int, scores: Lanes, lanes: Vectors, floor: int) -> None:
    if total(larger(scores - load(lanes, floor), 0.0)) > 0:
        store(lanes, _SCORES, scores)
        for lane in range(LANES):
            offer(top, first + lane, item, lanes[_SCORES].values[lane])
            lanes[floor].values[lane] = max(top.scores[first + lane, 0], -1.0)
