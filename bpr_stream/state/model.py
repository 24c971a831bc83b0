"""All that a list is made from: ids, facts and factors. Events go in as batches of rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bpr_stream.records import LINE_VALUES, Arrays, Events, Records, row_type
from bpr_stream.settings import Settings
from bpr_stream.state.facts import EVENT, TOTALS, Facts, observe_all
from bpr_stream.state.history import History
from bpr_stream.state.ids import Ids
from bpr_stream.state.leaders import LEADERS
from bpr_stream.state.neighbours import NEIGHBOURS
from bpr_stream.state.table import Part, SmallTable, Table, named, within
from bpr_stream.state.trend import ITEM
from bpr_stream.state.weights import FEATURES, GATES, first_weights

_BATCH_EVENTS = 8192


@dataclass(frozen=True, slots=True)
class Batch:
    """Events as rows, and the rows that were made for them."""

    events: Records
    new_users: list[int]
    new_items: list[int]


class Model:
    def __init__(self, settings: Settings) -> None:
        self.kind, self.dimensions = settings.model.kind, settings.model.factors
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
        """Give ids their rows. The caller must observe each batch before it takes the next."""
        for start in range(0, len(events), _BATCH_EVENTS):
            part = events[start : start + _BATCH_EVENTS]
            rows = np.empty(len(part), EVENT)
            rows["user"], new_users = self.user_ids.admit(part.users)
            rows["item"], new_items = self.item_ids.admit(part.items)
            rows["weight"], rows["repeatable"] = part.weights, part.repeatable
            self._prepare(rows, consumed_at)
            yield Batch(rows, new_users, new_items)

    def describe(self, batch: Batch, consumed_at: int) -> Arrays:
        """What a copy of this model needs in order to `follow` the batch."""
        return (
            named("events", {field: batch.events[field] for field in EVENT.names or ()})
            | named("user_ids", self.user_ids.dump_rows(batch.new_users))
            | named("item_ids", self.item_ids.dump_rows(batch.new_items))
            | {"consumed_at": np.array(consumed_at)}
        )

    def follow(self, arrays: Arrays) -> Records:
        """Observe a batch that another model has described, and return its events."""
        self.user_ids.restore(within("user_ids", arrays))
        self.item_ids.restore(within("item_ids", arrays))
        events = np.empty(len(arrays["events.user"]), EVENT)
        for field, column in within("events", arrays).items():
            events[field] = column
        self._prepare(events, int(arrays["consumed_at"]))
        observe_all(self.facts, events)
        return events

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
