"""Writes the trending lists of slices of the catalogue: of each market, of each value of `per`, and of each pair."""

import itertools
import logging
import math
from collections.abc import Sequence

import numpy as np

from bpr_stream.compiled.top import Top
from bpr_stream.config.rules import Rules
from bpr_stream.lists.conditions import Filter, any_of
from bpr_stream.lists.query import Query
from bpr_stream.lists.request import Ranking, stacked
from bpr_stream.model.ids import Ids
from bpr_stream.records import MAX_ID_BYTES, Flags, Rows
from bpr_stream.services.reader.agenda import Priority, Task
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.list_set import ListSet, Select

log = logging.getLogger(__name__)

MAX_SLICES = 20_000  # of one list
_CPU_SHARE = 0.1
_ROUND_SECONDS = 1.0  # at least, from the start of one round to the next
_DELETED_KEYS = 2000


class SlicedLists(ListSet, Task):
    """The trending lists of one list's slices, whose ids are their keys. They are written in rounds.

    With several shards, every shard goes round to report its counts, and shard 0 writes the keys.
    """

    PRIORITY = Priority.REPAIRS
    BATCH = 8
    KIND = "trending"

    def __init__(self, context: ListContext, rules: Rules) -> None:
        super().__init__(context, rules.of_target("trending"), Ids())
        self._filters: dict[str, tuple[Filter, ...]] = {}
        self._catalogue_seen: int | None = None
        self._waiting = np.empty(0, np.int32)
        self._new_count = 0  # the first `_new_count` have no list yet
        self._round_at = -math.inf
        self.is_stale = True
        self._has_warned = False
        self._is_writer = not context.keys.shard
        self._news_seen: object = None  # of the other shards

    def key(self, owner_id: str) -> str:
        return owner_id

    @property
    def due_at(self) -> float:
        if self.watch.problem:
            return math.inf
        if len(self._waiting):
            return 0.0
        may_be_stale = self.is_stale or self._context.exchange
        return self._round_at + _ROUND_SECONDS if may_be_stale else math.inf

    @property
    def cpu_share(self) -> float:
        return 1.0 if self._new_count > 0 else _CPU_SHARE

    def work(self) -> None:
        start = self._context.clock.monotonic()
        if not len(self._waiting):
            self._follow_other_shards()
            if not self.is_stale:
                self._round_at = start
                return
            new = self._follow_catalogue()
            self._waiting = np.concatenate([new, np.setdiff1d(self.ids.used_rows(), new)])
            self._new_count = len(new)
            self._round_at = start
            self.is_stale = False
        self.publish(self._waiting[: self.BATCH])
        self._waiting = self._waiting[self.BATCH :]
        self._new_count = self._new_count - self.BATCH

    def publish(self, owners: Rows, *, select: Select | None = None, session: float = 1.0) -> int:
        """Its own rounds write every list in any case, so none needs to be written for being improved."""
        return 0 if select else super().publish(owners)

    def _has_plain_list(self, owners: Rows) -> Flags:
        return np.array([bool(key) for key in self.ids.at(owners.tolist())], np.bool_)

    def _rank(self, query: Query) -> Top:
        keys = self.ids.at(np.asarray(query.owners).tolist())
        ranked = [self._context.lists.make(query._replace(owners=(None,), filters=self._filters[key])) for key in keys]
        return stacked([Ranking(each.top, each.placements) for each in ranked]).top

    def _write(self, owners: Rows, top: Top) -> None:
        context = self._context
        if self._is_writer:
            keys = self.ids.at(owners.tolist())
            context.store.write_encoded(zip(keys, context.encode(top, "trending"), itertools.repeat(None)))
            context.metrics.published.inc(len(owners))

    def _follow_other_shards(self) -> None:
        news = self._context.exchange.others_news() if self._context.exchange else None
        self.is_stale |= news != self._news_seen
        self._news_seen = news

    def _follow_catalogue(self) -> Rows:
        """Delete the lists of slices that no item is in any more. Returns the rows of new slices."""
        store = self._context.store
        name = self.rules.name
        position = self._model.catalogue.changes.position
        if position == self._catalogue_seen:
            return np.empty(0, np.int32)
        filters = self._slices()
        known = store.slices(name) if self._catalogue_seen is None else self._filters
        gone = [key for key in known if key not in filters]
        new = [key for key in filters if key not in self._filters]
        if self._is_writer:
            delete_slices(self._context, name, gone)
            store.note_slices(name, added=new)
        rows = self.ids.find([key for key in gone if key in self.ids])
        self.forget(rows)
        self.ids.release(rows)
        self._filters = filters
        self._catalogue_seen = position
        return np.array(self.ids.admit(new, self.ids.find(new)), np.int32)

    def _slices(self) -> dict[str, tuple[Filter, ...]]:
        """The largest come first, so that they are the ones to stay within the limit."""
        rules = self.rules
        trending_of = self._context.keys.trending_of
        markets, values = ([None, *self._values_of(field)] for field in (rules.match, rules.per))
        count = len(markets) * len(values) - 1
        if count > MAX_SLICES and not self._has_warned:
            log.warning(
                "%s would have %s trending lists. Only the %s largest are written.",
                rules.title,
                f"{count:,}",
                f"{MAX_SLICES:,}",
            )
            self._has_warned = True
        pairs = itertools.islice(itertools.product(values, markets), 1, MAX_SLICES + 1)
        return {
            trending_of(rules.name, market, value): tuple(
                any_of(field, [text]) for field, text in ((rules.match, market), (rules.per, value)) if field and text
            )
            for value, market in pairs
        }

    def _values_of(self, field: str | None) -> list[str]:
        if field is None:
            return []
        column = self._context.lists.scopes.columns.tags(field)
        counts = column.counts(np.flatnonzero(self._model.catalogue.flags).astype(np.int32))
        numbers = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), 2 * MAX_SLICES)]
        return [text for text in map(column.texts.__getitem__, numbers.tolist()) if len(text.encode()) <= MAX_ID_BYTES]


def delete_slices(context: ListContext, name: str, keys: Sequence[str]) -> None:
    for start in range(0, len(keys), _DELETED_KEYS):
        some = keys[start : start + _DELETED_KEYS]
        context.store.delete(some)
        context.store.note_slices(name, removed=some)
