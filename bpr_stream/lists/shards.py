"""Holds all that lists need from other shards: parts of a merged user's history, and the counts behind trending.

Items go by id here, as their rows differ between shards. A merged user's parts are joined, and ranked as a guest's.
A trending list is a newcomer's list from a small model that holds every shard's counts. That model is ranked like any
other, so nothing here knows a feature or a gate.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter, itemgetter
from typing import Protocol

import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.lists.query import Query
from bpr_stream.lists.ranker import Ranker
from bpr_stream.lists.request import NO_ROWS
from bpr_stream.lists.scopes import digest_of
from bpr_stream.model.batch import ControlEffects
from bpr_stream.model.blend_schema import FEATURES
from bpr_stream.model.catalogue import CatalogueChange
from bpr_stream.model.exposure import IMPRESSION_COUNT
from bpr_stream.model.history import FLAG_BITS, FORGOTTEN
from bpr_stream.model.leaders import fill_boards
from bpr_stream.model.model import Model
from bpr_stream.model.trend import ITEM, as_of, pooled
from bpr_stream.model.typed_history import Entry
from bpr_stream.records import NO_ROW, HistoryPart, Records, Rows, TrendReport

_SPARE_NOMINEES = 20


class TrendSurvey:
    """Asks the shards about one trending list. Each nominates its best items, and reports on every shard's nominees."""

    def __init__(self, ranker: Ranker, query: Query, rules: Rules) -> None:
        self._ranker = ranker
        self._query = query
        self._rules = rules

    @property
    def name(self) -> str:
        """It is the same on every shard, for one list and one market or value."""
        return f"{self._rules.name}:{digest_of(self._query.filters).hex()}"

    def nominees(self, ranker: Ranker) -> list[str]:
        if self._query.among is not None:
            return list(map(ranker.model.product_of, self._query.among))
        request = self._query.request(self._rules, ranker.model)
        # A later page has the nominees of one list that is as long as all the pages, so that it goes on in that order.
        wanted = max(request.n + len(request.exclude), self._rules.size)
        request = request._replace(n=wanted + _SPARE_NOMINEES, spare=0, exclude=NO_ROWS)
        (best,) = ranker.trending(request).top.items
        return ranker.model.item_ids.at(best[best != NO_ROW].tolist())

    def own_report(self, others: Iterable[TrendReport]) -> TrendReport:
        """The report of the shard that asks."""
        others_nominees = [item for other in others for item in other.nominees]
        return report_on(self._ranker.model, self.nominees(self._ranker), others_nominees)


class OtherShards(Protocol):
    """All that one shard needs of the others to make its lists."""

    def others_parts(self, user_ids: Sequence[str]) -> list[list[HistoryPart]]:
        """For each account, the parts of its history that other shards have."""

    def trend_reports(self, survey: TrendSurvey) -> list[TrendReport]:
        """Every shard's report, with this one's, in the shards' order. With none, the shard goes by its own counts."""


def history_part(model: Model, user: int) -> HistoryPart:
    users = np.array([user], np.int32)
    _, entries = model.history.read(users)
    entries = entries[entries != FORGOTTEN]
    texts = model.item_ids.texts
    flags = (entries % (1 << FLAG_BITS)).astype(np.uint8).tobytes()
    impressions = model.exposure.impression_counts(users).tolist()
    shown = [(tally, texts[item], count, time) for _, tally, item, count, time in impressions]
    items = [texts[i] for i in (entries >> FLAG_BITS).tolist()]
    typed = [(texts[item], name, time) for item, name, time in model.typed.of(user)]
    return HistoryPart(int(model.consumed_at.data[user]), items, flags, tuple(shown), tuple(typed))


def joined_history(model: Model, parts: Iterable[HistoryPart]) -> Rows:
    """The entries of one history. The part that was active last goes last; items that the model lacks are left out."""
    ordered = sorted(parts, key=attrgetter("consumed_at"))
    items = model.catalogue.variants.products(model.item_ids.find([item for part in ordered for item in part.items]))
    flags = np.frombuffer(b"".join(part.flags for part in ordered), np.uint8)
    entries: Rows = (items << FLAG_BITS | flags)[items != NO_ROW]
    return entries


def joined_impressions(model: Model, parts: Iterable[HistoryPart]) -> Records:
    """An item rests for a person if it does on any shard."""
    shown = [each for part in parts for each in part.shown if each[1] in model.item_ids]
    return np.array(
        [(0, tally, model.item_ids.row(item), count, time) for tally, item, count, time in shown], IMPRESSION_COUNT
    )


def joined_typed(model: Model, parts: Iterable[HistoryPart]) -> list[Entry]:
    """The parts' entries by type, in the order of their times. Items that the model lacks are left out."""
    entries = [each for part in sorted(parts, key=attrgetter("consumed_at")) for each in part.typed]
    rows = model.catalogue.variants.products(model.item_ids.find([item for item, _, _ in entries])).tolist()
    known = [(row, name, time) for row, (_, name, time) in zip(rows, entries, strict=True) if row != NO_ROW]
    return sorted(known, key=itemgetter(2))


def report_on(model: Model, nominees: list[str], others_nominees: Iterable[str]) -> TrendReport:
    known = sorted(item for item in {*nominees, *others_nominees} if item in model.item_ids)
    items = as_of(model.items.data[model.item_ids.find(known)], model.clock)
    return TrendReport(nominees, known, items.tobytes(), model.blend.linear.data.tobytes())


def joint_model(model: Model, reports: Sequence[TrendReport]) -> Model:
    """The reported items with their pooled counts, and the shards' mean weights. It has no users and no vectors.

    All else is as in `model`: settings, totals, hidden items and the catalogue's fields. There must be a report.
    """
    joint = Model(model.settings)
    # A shard whose catalogue lags may still report a variant, whose counts then go to its product.
    known = [model.product_of(item) for report in reports for item in report.known]
    ids = sorted(set(known))
    variants, products = model.catalogue.variants.of_all(model.item_ids.find(ids))
    ids_with_variants = ids + model.item_ids.at(variants.tolist())
    joint.item_ids.admit(ids_with_variants, joint.item_ids.find(ids_with_variants))
    joint.apply_effects(ControlEffects(hidden=[item for item in ids_with_variants if item in model.hidden]))
    entries = model.catalogue.entries(model.item_ids.find(ids_with_variants).tolist())
    rows = list(range(len(entries)))
    links = [NO_ROW] * len(ids) + products.tolist() if len(variants) else []
    joint.change_catalogue(CatalogueChange(rows, entries, model.catalogue.fields, links), rows)
    joint.totals.data[:] = model.totals.data
    joint.had_blends = model.had_blends

    counts = np.frombuffer(bytearray().join(report.items for report in reports), ITEM)
    items = joint.items.data[: len(ids)]
    items[:] = pooled(counts, joint.item_ids.find(known), len(ids), joint.clock)
    fill_boards(joint.leaders.data, items, np.flatnonzero(items["count"]).astype(np.int32))

    weights = np.array([np.frombuffer(report.weights, np.float32) for report in reports])
    joint.blend.linear.data[:] = weights.mean(axis=0).view(FEATURES)
    return joint
