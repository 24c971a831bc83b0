"""A Prometheus histogram that takes a whole array of values at once."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString


class BulkHistogram(Collector):
    """One thread may observe while others collect. prometheus_client's own takes two locks for each value."""

    def __init__(self, name: str, text: str, buckets: Sequence[float], registry: CollectorRegistry) -> None:
        self._name = name
        self._text = text
        self._bounds = np.array([*buckets, math.inf])
        self._totals = np.zeros(len(self._bounds), np.int64), 0.0  # each bucket's count, and the sum; replaced whole
        registry.register(self)

    def observe(self, values: NDArray[np.float64]) -> None:
        counts, total = self._totals
        added = np.bincount(self._bounds.searchsorted(values), minlength=len(counts))
        self._totals = counts + added, total + float(values.sum())

    @property
    def count_and_sum(self) -> tuple[int, float]:
        counts, total = self._totals
        return int(counts.sum()), total

    def collect(self) -> Iterable[Metric]:
        counts, total = self._totals
        buckets = zip(map(floatToGoString, self._bounds.tolist()), counts.cumsum().tolist(), strict=True)
        return [HistogramMetricFamily(self._name, self._text, list(buckets), total)]
