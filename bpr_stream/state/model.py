"""All that a list is made from: ids, facts and factors. Events go in as batches of rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bpr_stream.records import LINE_VALUES, Arrays, Events, Records, Rows, row_type
from bpr_stream.settings import Settings
from bpr_stream.state.eviction import choose, flags_of, forget_items, forget_users
from bpr_stream.state.facts import EVENT, TOTALS, Facts, observe_all
from bpr_stream.state.history import History
from bpr_stream.state.ids import Ids
from bpr_stream.state.leaders import LEADERS
from bpr_stream.state.neighbours import NEIGHBOURS
from bpr_stream.state.table import Part, SmallTable, Table, named, within
from bpr_stream.state.trend import ITEM
from bpr_stream.state.weights import FEATURES, GATES, first_weights

_BATCH_EVENTS = 8192
_NONE = np.empty(0, np.int32)


@dataclass(frozen=True, slots=True)
class Batch:
    """Events as rows, the rows that were made for them, and the rows that were freed just before."""

    events: Records
    new_users: list[int]
    new_items: list[int]
    gone_users: Rows
    gone_items: Rows


class Model:
    def __init__(self, settings: Settings) -> None:
        self.kind, self.dimensions = settings.model.kind, settings.model.factors
        self._limits = settings.limits
        width = -(-self.dimensions // LINE_VALUES) * LINE_VALUES
        self.user_ids, self.item_ids = Ids(), Ids()
        self.history = History(settings.history.capacity)
        self.items = Table(ITEM)
        self.totals = SmallTable(TOTALS, 1)
        self.leaders = SmallTable(LEADERS, int(self.kind == "context"))
        self.neighbours = Table(NEIGHBOURS)  # stays empty for `mf`
        self.consumed_at = Table(np.uint32)  # by user, in Unix seconds; only a list's expiry depends on it
        self.item_factors = Table(row_type(width))
        self.user_factors = Table(row_type(width))  # stays empty for `context`
        self.blend_weights = Table(FEATURES, len(GATES))
        self.blend_weights.data[:] = first_weights()

        self.fact_parts: dict[str, Part] = {
            "user_ids": self.user_ids,
            "item_ids": self.item_ids,
            "history": self.history,
            "items": self.items,
            "totals": self.totals,
            "leaders": self.leaders,
            "neighbours": self.neighbours,
            "consumed_at": self.consumed_at,
        }
        self.factor_parts = {
            "item_factors": self.item_factors,
            "user_factors": self.user_factors,
            "blend_weights": self.blend_weights,
        }

    @property
    def facts(self) -> Facts:
        return Facts(self.history.view, self.items.view, self.totals.view.data, self.leaders.data, self.neighbours.view)

    @property
    def clock(self) -> int:
        return int(self.totals.view.data["clock"][0])

    def admit(self, events: Events, consumed_at: int) -> Iterator[Batch]:
        """Give ids their rows. The caller must observe each batch before it takes the next.

        A batch ends before an event for which there is no room, so who is evicted never depends on batch sizes.
        """
        start, gone, limits = 0, (_NONE, _NONE), self._limits
        size = min(_BATCH_EVENTS, 64 + min(limits.max_users, limits.max_items))  # spares lookups that are cut off
        while start < len(events):
            part = events[start : start + size]
            users, items = self.user_ids.find(part.users), self.item_ids.find(part.items)
            fitting_users = self.user_ids.fitting(part.users, users, limits.max_users)
            fitting_items = self.item_ids.fitting(part.items, items, limits.max_items)
            count = min(fitting_users, fitting_items)
            if not count:
                gone = self._make_room(not fitting_users, not fitting_items)
                continue
            new = self.user_ids.admit(part.users, users[:count]), self.item_ids.admit(part.items, items[:count])
            rows = np.empty(count, EVENT)
            rows["user"], rows["item"] = users[:count], items[:count]
            rows["weight"], rows["repeatable"] = part.weights[:count], part.repeatable[:count]
            self._prepare(rows, consumed_at)
            yield Batch(rows, *new, *gone)
            start, gone = start + count, (_NONE, _NONE)

    def describe(self, batch: Batch, consumed_at: int) -> Arrays:
        """What a copy of this model needs in order to `follow` the batch."""
        return (
            named("events", {field: batch.events[field] for field in EVENT.names or ()})
            | named("user_ids", self.user_ids.dump_rows(batch.new_users))
            | named("item_ids", self.item_ids.dump_rows(batch.new_items))
            | {"consumed_at": np.array(consumed_at), "gone_users": batch.gone_users, "gone_items": batch.gone_items}
        )

    def follow(self, arrays: Arrays) -> tuple[Records, list[str]]:
        """Observe a batch that another model has described. Returns its events, and the ids of the users who left."""
        gone = self._evict(arrays["gone_users"].copy(), arrays["gone_items"].copy())
        self.user_ids.restore(within("user_ids", arrays))
        self.item_ids.restore(within("item_ids", arrays))
        events = np.empty(len(arrays["events.user"]), EVENT)
        for field, column in within("events", arrays).items():
            events[field] = column
        self._prepare(events, int(arrays["consumed_at"]))
        observe_all(self.facts, events)
        return events, gone

    def _make_room(self, for_user: bool, for_item: bool) -> tuple[Rows, Rows]:
        users, items, limits = self.history.users.data, self.items.data, self._limits
        gone_users = gone_items = _NONE
        if for_user:
            gone_users = choose(self.user_ids.used_rows(), users["last_seen"], users["total"], limits.max_users)
        if for_item:
            gone_items = choose(self.item_ids.used_rows(), items["last_seen"], items["count"], limits.max_items)
        self._evict(gone_users, gone_items)
        return gone_users, gone_items

    def _evict(self, users: Rows, items: Rows) -> list[str]:
        if len(items):
            forget_items(self.facts, self.history.users.size, flags_of(items, self.items.size))
            self.item_ids.release(items)
            self.items.clear(items)
            self.item_factors.clear(items)
        if not len(users):
            return []
        forget_users(self.facts, users)
        self.user_factors.clear(users if self.kind == "mf" else _NONE)
        self.totals.data["user_left_at"] = self.clock
        return self.user_ids.release(users)

    def _prepare(self, events: Records, consumed_at: int) -> None:
        users, items = len(self.user_ids.texts), len(self.item_ids.texts)
        self.history.users.grow(users)
        self.consumed_at.grow(users)
        self.user_factors.grow(users if self.kind == "mf" else 0)
        self.items.grow(items)
        self.neighbours.grow(items if self.kind == "context" else 0)
        self.item_factors.grow(items)
        self.history.reserve(events["user"])
        self.consumed_at.put(events["user"], consumed_at)
