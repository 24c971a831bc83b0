"""Joins what several shards know. Their rows and vectors cannot be compared, so all of it goes by item id."""

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter

import numpy as np

from bpr_stream.recommend.rank import Ranker
from bpr_stream.records import NO_ROW, HistoryPart, Rows, TrendReport
from bpr_stream.state.history import FLAG_BITS, FORGOTTEN
from bpr_stream.state.model import Model
from bpr_stream.state.trend import RATES, T3K, T30K, T300

_TRENDS = [T300, T3K, T30K]
_SPARE_NOMINEES = 20


def history_part(model: Model, user: int) -> HistoryPart:
    _, entries = model.history.read(np.array([user], np.int32))
    entries, texts = entries[entries != FORGOTTEN], model.item_ids.texts
    flags = (entries % (1 << FLAG_BITS)).astype(np.uint8).tobytes()
    return HistoryPart(int(model.consumed_at.data[user]), [texts[i] for i in (entries >> FLAG_BITS).tolist()], flags)


def joined_histories(model: Model, people: Iterable[Sequence[HistoryPart]]) -> tuple[Rows, Rows]:
    """For `Ranker.for_guests`. The part that was active last goes last; items that the model lacks are left out."""
    histories = []
    for unsorted in people:
        parts = sorted(unsorted, key=attrgetter("consumed_at"))
        items = model.item_ids.find([item for part in parts for item in part.items])
        flags = np.frombuffer(b"".join(part.flags for part in parts), np.uint8)
        histories.append((items << FLAG_BITS | flags)[items != NO_ROW])
    return np.array([len(each) for each in histories], np.int32), np.concatenate(histories)


def trend_report(model: Model, ranker: Ranker, n: int, others: Iterable[TrendReport]) -> TrendReport:
    """This shard's best items for a newcomer, and its counts of every shard's best."""
    (best,), texts = ranker.trending(n + _SPARE_NOMINEES).items, model.item_ids.texts
    nominees = [texts[row] for row in best[best != NO_ROW].tolist()]
    rows = model.item_ids.find([*{*nominees, *chain.from_iterable(other.nominees for other in others)}])
    rows = rows[rows != NO_ROW]
    items = model.items.data[rows]
    counts = items["trends"][:, _TRENDS] * np.exp(np.outer(items["last_seen"] - model.clock, RATES[_TRENDS]))
    return TrendReport(nominees, dict(zip([texts[row] for row in rows.tolist()], counts.tolist(), strict=True)))


def joined_trending(model: Model, reports: Sequence[TrendReport], n: int) -> tuple[list[str], list[float]]:
    """By the sum, over three half-lives, of ln(1 + the count on all shards)."""
    nominees = sorted({item for report in reports for item in report.nominees if item not in model.hidden.ids})
    none = [0.0] * len(_TRENDS)
    counts = np.array([[report.counts.get(item, none) for item in nominees] for report in reports])
    scores = np.log1p(counts.sum(axis=0)).sum(axis=-1) if nominees else np.empty(0)
    best = np.argsort(-scores, kind="stable")[:n]
    return [nominees[place] for place in best], scores[best].tolist()
