"""What every kind of list needs: the model, its `Lists`, the way to Redis, and the gauges that describe the lists."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager

import numpy as np

from bpr_stream.compiled.top import Top
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query, Source
from bpr_stream.model.blend_schema import FEATURES, GATES
from bpr_stream.model.model import Model
from bpr_stream.model.table import Table
from bpr_stream.model.trend import HALF_LIVES
from bpr_stream.records import NO_ROW, Flags, Records, Rows
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.erasure_guard import ErasureGuard
from bpr_stream.services.service import Clock, Timer
from bpr_stream.store.list_encoder import ListEncoder
from bpr_stream.store.lists import ListStore, PublishedList
from bpr_stream.store.replica import Replica
from bpr_stream.store.shard_exchange import FencedShardExchange

_REPORT_SECONDS = 2.0
_COVERAGE_SECONDS = 3600


class ListContext:
    """What a reader's sets of lists share. It is made anew when the replica, the rules or the arms change."""

    def __init__(
        self,
        replica: Replica,
        store: ListStore,
        metrics: ReaderMetrics,
        clock: Clock,
        challengers: Mapping[str, Model],
    ) -> None:
        self.model = replica.model
        self.settings = replica.settings
        self.keys = replica.checkpoints.keys
        self.store = store
        self.metrics = metrics
        self.clock = clock
        self._encoder = ListEncoder(self.model)
        self.gauges = ListGauges(self.model, metrics, clock)
        store.ownership.use_guard(None)  # that of an earlier replica must not take an alert in this one's place
        self.list_names = store.register(self.settings.lists.rules)
        self.guard = ErasureGuard(replica.erasures, self.keys, self.list_names)
        store.ownership.use_guard(self.guard)
        self.exchange = None
        if self.settings.scale.shards > 1:
            ttl_seconds = self.settings.lists.ttl_seconds
            self.exchange = FencedShardExchange(replica.checkpoints.client, self.keys, store.ownership, ttl_seconds)
        self.lists = Lists(self.model, challengers, self.exchange)
        # By the name of a list for users. When they change, the reader makes a new context.
        self.served_arms = {name: self.lists.arms.sources(name) for name in self._user_list_names()}

    def _user_list_names(self) -> list[str]:
        return [name for name, rules in self.settings.lists.rules.items() if "user" in rules.targets]

    def in_part(self, users: Rows) -> Flags:
        """Which of these accounts have a key that this reader writes: their own, or an alias's."""
        part = self.keys.part
        texts = self.model.user_ids.texts
        aliases = self.model.aliases
        if part.of == 1:
            return np.ones(len(users), np.bool_)
        is_ours = [part.holds(texts[user]) for user in users.tolist()]
        if aliases:
            is_ours = [
                flag or any(part.holds(texts[each]) for each in aliases.of(user))
                for flag, user in zip(is_ours, users.tolist(), strict=True)
            ]
        return np.array(is_ours, np.bool_)

    def sharing_histories(self, users: Rows, session: float = 1.0) -> AbstractContextManager[None]:
        """Publish all the lists of these users within it, so that each history is read once."""
        query = Query(users, now=self.clock.time(), session=session)
        return self.lists.sharing_histories(query, self._user_list_names())

    def is_ours(self, value: PublishedList) -> bool:
        """Whether this shard answers for the list. An earlier model may have had more shards."""
        return value.shard % self.settings.scale.shards == self.keys.shard

    def encode(self, top: Top, source: str | Source) -> list[str]:
        """These lists as `ListStore.write_encoded` takes them. `source` is a kind of list, or an experiment's arm."""
        now = round(self.clock.time(), 3)
        if isinstance(source, str):
            shared = PublishedList((), (), source, self.settings.model.name, now, self.keys.shard)
        else:
            name = source.model.settings.model.name
            shared = PublishedList((), (), source.name, name, now, self.keys.shard, source.experiment, source.arm)
        return self._encoder.encode(top, shared)


class ListGauges:
    """Reports how much of the catalogue the lists cover, and the weights that they are ranked by."""

    def __init__(self, model: Model, metrics: ReaderMetrics, clock: Clock) -> None:
        self._model = model
        self._metrics = metrics
        self._clock = clock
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
        if self._model.tables.blend:
            for feature, weights in _by_feature(self._model.blend.linear.data):
                for gate, weight in zip(GATES, weights, strict=True):
                    self._metrics.blend_weight.labels(feature, gate).set(weight)


def _by_feature(weights: Records) -> Iterator[tuple[str, list[float]]]:
    for name in FEATURES.names or ():
        if name == "trends":
            yield from zip((f"trend_{events:.0f}" for events in HALF_LIVES), weights[name].T.tolist(), strict=True)
        else:
            yield name, weights[name].tolist()
