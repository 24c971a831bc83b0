"""The reader's model and lists in, the gauges that describe them out: coverage and the blend's weights."""

from collections.abc import Iterator

import numpy as np

from bpr_stream.metrics import ReaderMetrics
from bpr_stream.records import NO_ROW, Records, Rows
from bpr_stream.services.service import Clock, Timer
from bpr_stream.state.model import Model
from bpr_stream.state.table import Table
from bpr_stream.state.trend import HALF_LIVES
from bpr_stream.state.weights import FEATURES, GATES

_REPORT_SECONDS = 2.0
_COVERAGE_SECONDS = 3600


class Survey:
    def __init__(self, model: Model, metrics: ReaderMetrics, clock: Clock) -> None:
        self._model, self._metrics, self._clock = model, metrics, clock
        self._listed_at = Table(np.uint32)  # by item, in Unix seconds
        self._report = Timer(clock, _REPORT_SECONDS)
        self._report.expire()
        metrics.blend_weight.clear()

    def note_listed(self, items: Rows) -> None:
        self._listed_at.grow(self._model.items.size)
        self._listed_at.data[items[items != NO_ROW]] = int(self._clock.time())

    def work(self) -> None:
        if not self._report.is_due:
            return
        self._report.restart()
        listed = int(np.count_nonzero(self._listed_at.data > self._clock.time() - _COVERAGE_SECONDS))
        self._metrics.coverage.set(min(1, listed / max(1, len(self._model.item_ids))))  # some may have been evicted
        if self._model.kind == "context":
            for feature, weights in _by_feature(self._model.blend_weights.data):
                for gate, weight in zip(GATES, weights, strict=True):
                    self._metrics.blend_weight.labels(feature, gate).set(weight)


def _by_feature(weights: Records) -> Iterator[tuple[str, list[float]]]:
    for name in FEATURES.names or ():
        if name == "trends":
            yield from zip((f"trend_{events:.0f}" for events in HALF_LIVES), weights[name].T.tolist(), strict=True)
        else:
            yield name, weights[name].tolist()
