"""Writes `bpr:trending`: the model's list for a newcomer or, with several shards, that of their summed counts."""

import math

from bpr_stream.persist.lists import PublishedList
from bpr_stream.persist.shard_exchange import FencedShardExchange
from bpr_stream.recommend.cross_shard import joint_trending, trend_report
from bpr_stream.services.reader.context import SCORE_DECIMALS, ListContext

_SECONDS = 0.25
_JOINED_SECONDS = 1.0  # also with no event here, as other shards nominate items that we have to count


class TrendingList:
    def __init__(self, context: ListContext) -> None:
        self._context, self._model, self._size = context, context.model, context.settings.lists.size
        self._allowed_at, self.is_stale = 0.0, True
        self.ops = 0  # how many control messages the list reflects

    @property
    def due_at(self) -> float:
        return self._allowed_at if self.is_stale or self._context.exchange else math.inf

    def work(self) -> None:
        context, model, now = self._context, self._model, self._context.clock.monotonic()
        if now < self.due_at:
            return
        value = self._joined(context.exchange) if context.exchange else self._own()
        # A model that is being rebuilt leaves the old list until it has one.
        if value.items or (model.clock and len(model.hidden.ids)):
            context.store.write([(context.keys.trending, value, None)])
            context.metrics.published.inc()
        self._allowed_at = now + (_JOINED_SECONDS if context.exchange and model.clock else _SECONDS)
        self.is_stale, self.ops = False, model.ops

    def _own(self) -> PublishedList:
        top = self._context.ranker.trending(self._size)
        self._context.gauges.note_listed(top.items)
        return self._context.values(top, "trending")[0]

    def _joined(self, exchange: FencedShardExchange) -> PublishedList:
        context, others = self._context, exchange.others_trends()
        exchange.put_trends(own := trend_report(context.ranker, self._size, others))
        items, scores = joint_trending(context.ranker, [own, *others], self._size)
        rounded, now = [round(score, SCORE_DECIMALS) for score in scores], round(context.clock.time(), 3)
        return PublishedList(items, rounded, "trending", context.settings.model.name, now)
