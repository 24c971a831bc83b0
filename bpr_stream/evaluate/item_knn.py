"""Scores items for the item-kNN baseline, at several settings side by side.

    C[h, j]  = sum over h and j near each other in one user's events, d steps apart, of step_decay^(d - 1),
               halving with age; a pair in which j came first counts `backward` times as much
    score(j) = trend[j]^trend_power sum over the user's latest items h_k of
               context_decay^k C[h_k, j] / (n[h_k]^0.5 n[j]^count_power),   where n is an item's all-time count

C is summed when it is needed, from each item's latest occurrences and an ever thinner sample of its older ones. A
table of pairs could grow with the square of the catalogue.
"""

import math
from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, load, prefetch, store, total
from bpr_stream.compiled.maths import exp, ln
from bpr_stream.evaluate.sequences import Sequences
from bpr_stream.records import Vectors, as_vectors, row_type

LANES = 8
_CONTEXT_ITEMS = 20
_WINDOW_STEPS = 25


class KnnSetting(NamedTuple):
    """One choice of the baseline's parameters."""

    half_life: float
    step_decay: float
    backward: float
    context_decay: float
    count_power: float
    trend_half_life: float
    trend_power: float

    def __str__(self) -> str:
        memory = "never forgets" if self.half_life == math.inf else f"half-life {self.half_life:,}"
        trend = f"trend({self.trend_half_life:,})^{self.trend_power}" if self.trend_power else "no trend"
        return f"{memory}, steps {self.step_decay}, context {self.context_decay}, {trend}"


KNN_SETTINGS = (
    KnnSetting(50_000, 0.9, 1.0, 0.7, 0.6, 3000, 0.5),
    KnnSetting(50_000, 0.9, 1.0, 0.95, 0.6, 3000, 0.5),
    KnnSetting(50_000, 0.7, 0.5, 0.7, 0.8, 1000, 0.8),
    KnnSetting(50_000, 0.9, 1.0, 0.9, 0.8, 1000, 1.0),
    KnnSetting(50_000, 0.9, 1.0, 0.7, 0.5, 3000, 0.0),
    KnnSetting(math.inf, 0.9, 1.0, 0.9, 0.4, 3000, 0.0),
    KnnSetting(math.inf, 0.7, 0.5, 0.6, 0.3, 3000, 0.0),
    KnnSetting(math.inf, 0.8, 0.5, 0.8, 0.6, 30_000, 0.3),
)


class Knn(NamedTuple):
    """The baseline's state as kernels see it, for all its settings at once."""

    sums: Vectors  # by item; the caller clears them after each user
    step_weights: Vectors  # by distance + _WINDOW_STEPS
    context_weights: Vectors
    constants: Vectors
    exact_occurrences: int  # of the user's last item, and fewer of earlier ones; older occurrences are sampled


_RATE, _COUNT_POWER, _TREND_POWER = range(3)


def new_knn(items: int, occurrences: int) -> Knn:
    half_life, step_decay, backward, context_decay, count_power, _, trend_power = np.array(KNN_SETTINGS).T
    distances = np.arange(-_WINDOW_STEPS, _WINDOW_STEPS + 1)[:, None]
    steps = step_decay ** (abs(distances) - 1) * np.where(distances < 0, backward, distances > 0)
    context = context_decay ** np.arange(_CONTEXT_ITEMS)[:, None]
    constants = np.array([-math.log(2) / half_life, count_power, trend_power])
    steps, context, constants = (as_vectors(each.astype(np.float32, order="C")) for each in (steps, context, constants))
    return Knn(np.zeros(items, row_type(LANES)), steps, context, constants, occurrences)


@step
def sum_neighbours(knn: Knn, log: Sequences, start: int, stop: int, moment: int) -> None:
    """Fill `knn.sums` for the user whose events so far are at the positions from `start` to `stop`."""
    rate = load(knn.constants, _RATE)
    for k in range(min(_CONTEXT_ITEMS, stop - start)):
        if log.weights[stop - 1 - k] <= 0:
            continue
        h = log.items[stop - 1 - k]
        scale = load(knn.context_weights, k) / math.sqrt(log.occurred[h] + 1)
        positions = log.occurrences[log.item_starts[h] : log.item_starts[h] + log.occurred[h]]
        exact = 4 * knn.exact_occurrences // (4 + k)
        done = 0
        while done < len(positions):
            stride = min(1 + done // exact, len(positions) - done)
            done += stride
            prefetch(log.items, positions[max(0, len(positions) - done - 4 * stride)])
            _add_window(knn, log, positions[len(positions) - done], moment, scale * stride, rate)


@step
def _add_window(knn: Knn, log: Sequences, position: int, moment: int, scale: Lanes, rate: Lanes) -> None:
    for direction in -1, 1:
        for other in range(position + direction, position + direction * (_WINDOW_STEPS + 1), direction):
            if (
                not 0 <= other < len(log.items)
                or log.owners[other] != log.owners[position]
                or log.clocks[other] >= moment
            ):
                break
            weight = scale * load(knn.step_weights, other - position + _WINDOW_STEPS)
            weight *= log.weights[position] * max(log.weights[other], np.float32(0))
            weight *= exp((moment - max(log.clocks[position], log.clocks[other])) * rate)
            store(knn.sums, log.items[other], load(knn.sums, log.items[other]) + weight)


@step
def knn_score(knn: Knn, item: int, count: int, trend: Lanes) -> Lanes:
    sums = load(knn.sums, item)
    if total(sums) == 0:
        return sums
    return sums * exp(
        load(knn.constants, _TREND_POWER) * ln(trend + 0.01) - load(knn.constants, _COUNT_POWER) * ln(count + 1)
    )
