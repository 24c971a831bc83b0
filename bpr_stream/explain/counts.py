"""The shards' reports in; the reason for each item of their joint trending list out."""

from collections.abc import Sequence

import numpy as np

from bpr_stream.explain.reasons import Reason
from bpr_stream.recommend.joined import joined_trending
from bpr_stream.records import TrendReport
from bpr_stream.state.model import Model
from bpr_stream.state.trend import HALF_LIVES, T3K, T30K, T300

_NAMES = [f"trend_{HALF_LIVES[trend]:.0f}" for trend in (T300, T3K, T30K)]


def reasons_by_counts(model: Model, reports: Sequence[TrendReport], listed: Sequence[str]) -> list[Reason]:
    places = {item: place for place, item in enumerate(joined_trending(model, reports, len(listed))[0], 1)}
    return [_reason(model, reports, item, places.get(item)) for item in listed]


def _reason(model: Model, reports: Sequence[TrendReport], item: str, place: int | None) -> Reason:
    if item in model.hidden.ids:
        return Reason("hidden")
    if not (counts := [report.counts[item] for report in reports if item in report.counts]):
        return Reason("unknown")
    shares = np.log1p(np.sum(counts, axis=0)).tolist()
    return Reason("counts", place, sum(shares), dict(zip(_NAMES, shares, strict=True)))
