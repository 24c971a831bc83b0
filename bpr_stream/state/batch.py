"""One step of a model's life, as rows; and the named arrays by which a copy of the model follows it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import msgspec
import numpy as np

from bpr_stream.records import Arrays, Records, Rows
from bpr_stream.state.facts import EVENT
from bpr_stream.state.table import named, within


def no_rows() -> Rows:
    return np.empty(0, np.int32)


class ControlEffects(msgspec.Struct, frozen=True):
    """What some orders do, besides freeing rows."""

    ops: int = msgspec.field(default=0, name="orders")
    hidden: Sequence[str] = ()
    shown: Sequence[str] = ()
    merged: Sequence[tuple[int, int]] = ()  # the rows of an account and of its new alias


class Join(NamedTuple):
    """An account was given an alias's history. The positions of each one's events rose by its shift."""

    account: int
    alias: int
    account_shift: int
    alias_shift: int


@dataclass(frozen=True, slots=True)
class Batch:
    """Events or orders, the rows that were made for them, and the rows that were freed just before."""

    events: Records = field(default_factory=lambda: np.empty(0, EVENT))
    new_users: Sequence[int] = ()
    new_items: Sequence[int] = ()
    gone_users: Rows = field(default_factory=no_rows)
    gone_items: Rows = field(default_factory=no_rows)
    effects: ControlEffects | None = None
    joins: Sequence[Join] = ()  # for the learner only, so they are not dumped

    def dump(self) -> Arrays:
        """All but the new rows, which travel with their ids."""
        arrays = named("events", {name: self.events[name] for name in EVENT.names or ()})
        if self.effects:
            arrays["steering"] = np.frombuffer(msgspec.msgpack.encode(self.effects), np.uint8)
        return arrays | {"gone_users": self.gone_users, "gone_items": self.gone_items}

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        events = np.empty(len(arrays["events.user"]), EVENT)
        for name, column in within("events", arrays).items():
            events[name] = column
        effects = msgspec.msgpack.decode(arrays["steering"].data, type=ControlEffects) if "steering" in arrays else None
        new = arrays["user_ids.rows"].tolist(), arrays["item_ids.rows"].tolist()
        return cls(events, *new, arrays["gone_users"].copy(), arrays["gone_items"].copy(), effects)


class Change(NamedTuple):
    """A batch that a copy has followed, and the ids that had its freed rows."""

    batch: Batch
    gone_users: list[str]
    gone_items: list[str]
