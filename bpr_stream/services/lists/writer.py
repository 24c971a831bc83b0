"""What every kind of list needs: the model, its ranker, and the way from ranked rows to Redis."""

from collections.abc import Sequence
from typing import Protocol

from bpr_stream.compiled.top import Top
from bpr_stream.metrics import ReaderMetrics
from bpr_stream.persist.exchange import FencedExchange
from bpr_stream.persist.lists import ListStore, PublishedList
from bpr_stream.recommend.lists import named_lists
from bpr_stream.recommend.rank import Ranker
from bpr_stream.records import Rows
from bpr_stream.services.follower import Follower
from bpr_stream.services.service import Clock
from bpr_stream.services.survey import Survey
from bpr_stream.state.ids import Ids

SCORE_DECIMALS = 4


class Lists(Protocol):
    """A list for each user, or for each item."""

    ids: Ids

    def key(self, owner_id: str, /) -> str: ...

    def publish(self, rows: Rows, /) -> int:
        """Returns how many lists were written."""

    def delete(self, owner_ids: Sequence[str], /) -> None:
        """Those of these ids that should have no list."""


class ListWriter:
    def __init__(self, follower: Follower, store: ListStore, metrics: ReaderMetrics, clock: Clock) -> None:
        self.model, self.settings, self.keys = follower.model, follower.settings, follower.checkpoints.keys
        self.store, self.metrics, self.clock = store, metrics, clock
        self.ranker, self.survey = Ranker(self.model, self.settings), Survey(self.model, metrics, clock)
        is_sharded = self.settings.scale.shards > 1
        self.exchange = FencedExchange(follower.checkpoints.client, self.keys, store.ownership) if is_sharded else None

    def values(self, top: Top, source: str) -> list[PublishedList]:
        name, now = self.settings.model.name, round(self.clock.time(), 3)
        lists = named_lists(top, self.model.item_ids.texts, SCORE_DECIMALS)
        return [PublishedList(items, scores, source, name, now, self.keys.shard) for items, scores in lists]
