"""Writes `bpr:trending` and its named lists: the list for a newcomer or, with several shards, that of all together."""

import math

from bpr_stream.lists.query import Query
from bpr_stream.services.reader.agenda import Priority, Task
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.rule_watch import RuleWatch
from bpr_stream.store.lists import PublishedList, published

_SECONDS = 0.25
_JOINED_SECONDS = 1.0  # also with no event here, as other shards nominate items that we have to count


class TrendingLists(Task):
    """Writes one key for each list. Every shard's reader does, so the keys stay fresh while one is down."""

    PRIORITY = Priority.URGENT

    def __init__(self, context: ListContext) -> None:
        self._context = context
        self._model = context.model
        every = [
            rules.of_target("trending")
            for rules in context.settings.lists.rules.values()
            if "trending" in rules.targets and not context.keys.part.number
        ]
        self.watches = [RuleWatch(context, rules, "trending") for rules in every]
        self._is_joint = bool(context.exchange and every)
        self._next_at = 0.0
        self.is_stale = True
        self._ops = 0

    @property
    def due_at(self) -> float:
        return self._next_at if self.is_stale or self._is_joint else math.inf

    @property
    def ops(self) -> int:
        return self._ops

    def work(self) -> None:
        context = self._context
        model = self._model
        now = self._context.clock.monotonic()
        names = [watch.rules.name for watch in self.watches if not watch.problem]
        lists = [(context.keys.trending_of(name), self._value(name), None) for name in names]
        # A model that is being rebuilt leaves the old list until it has one.
        bars_some = model.hidden or any(watch.campaigns.bars for watch in self.watches)
        if not (len(model.catalogue) or (model.clock and bars_some)):
            lists = [each for each in lists if each[1].items]
        context.store.write(lists)
        context.metrics.published.inc(len(lists))
        self._next_at = now + (_JOINED_SECONDS if self._is_joint and model.clock else _SECONDS)
        self.is_stale = False
        self._ops = model.ops

    def _value(self, name: str) -> PublishedList:
        context = self._context
        (answer,) = context.lists.answer(Query(kind="trending", list_name=name, now=context.clock.time()))
        context.gauges.note_listed(self._model.item_ids.find(answer.items))
        return published(answer, context.clock.time())
