"""The trending list of several shards: the blend's list for a newcomer, on the counts of them all, by item id."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from bpr_stream.blend.features import TREND_SCALES
from bpr_stream.recommend.rank import Ranker
from bpr_stream.records import NO_ROW, Floats, TrendReport
from bpr_stream.state.model import Model
from bpr_stream.state.trend import RATES, T30K

_SPARE_NOMINEES = 20
_NEWCOMER_GATES = np.array([1, 1, -1, 0, 0])


def trend_report(model: Model, ranker: Ranker, n: int, others: Iterable[TrendReport]) -> TrendReport:
    """This shard's best items for a newcomer, and what it knows of every shard's best."""
    (best,), texts = ranker.trending(n + _SPARE_NOMINEES).items, model.item_ids.texts
    nominees = [texts[row] for row in best[best != NO_ROW].tolist()]
    rows = model.item_ids.find([*{*nominees, *chain.from_iterable(other.nominees for other in others)}])
    rows = rows[rows != NO_ROW]
    items, weights = model.items.data[rows], model.blend_weights.data
    counts = items["trends"] * np.exp(np.outer(items["last_seen"] - model.clock, RATES))
    known = zip([texts[row] for row in rows.tolist()], np.column_stack([counts, items["stage"]]).tolist(), strict=True)
    mixed = _NEWCOMER_GATES @ np.column_stack([weights["trends"], weights["stage"]])
    return TrendReport(nominees, dict(known), mixed.tolist())


def joint_shares(reports: Sequence[TrendReport], items: Sequence[str]) -> dict[str, Floats]:
    """The terms of the items' scores: the shards' mean weights, on their summed counts and their mean stage."""
    weights = np.mean([report.weights for report in reports], axis=0)
    none = [0.0] * len(weights)
    known = np.array([[report.known.get(item, none) for item in items] for report in reports])
    counts, stages = known[..., :-1], known[..., -1]
    trends = TREND_SCALES["values"] * np.log1p(2 * counts.sum(axis=0))
    stage = np.average(stages, axis=0, weights=counts[..., T30K] + 1e-30)
    return {"trends": trends @ weights[:-1], "stage": stage * weights[-1]}


def joint_trending(model: Model, reports: Sequence[TrendReport], n: int) -> tuple[list[str], list[float]]:
    nominees = sorted({item for report in reports for item in report.nominees if item not in model.hidden.ids})
    if not nominees:
        return [], []
    scores = np.sum([*joint_shares(reports, nominees).values()], axis=0)
    best = np.argsort(-scores, kind="stable")[:n]
    return [nominees[place] for place in best], scores[best].tolist()
