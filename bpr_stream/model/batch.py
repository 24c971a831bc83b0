"""One step in the life of a model: some events, control messages or catalogue updates, with ids replaced by rows."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from bpr_stream.model.catalogue import CatalogueChange
from bpr_stream.model.enrolment import Joined
from bpr_stream.model.exposure import Shown
from bpr_stream.model.facts import EVENT
from bpr_stream.model.plans import Plan
from bpr_stream.model.typed_history import Typed
from bpr_stream.records import Hashes, Longs, Records, Rows


def no_rows() -> Rows:
    return np.empty(0, np.int32)


class ControlEffects(msgspec.Struct, frozen=True):
    """What some control messages do, besides freeing rows."""

    ops: int = msgspec.field(default=0, name="orders")
    hidden: Sequence[str] = ()
    shown: Sequence[str] = ()
    merged: Sequence[tuple[int, int]] = ()  # the rows of an account and of its new alias
    plans: Sequence[Plan] | None = None  # all that there now are, if they have changed
    strangers: Sequence[str] = ()  # erased ids with no row, which may have lists from events that a crash has undone
    erased: Sequence[tuple[int, int]] = ()  # the hash and the time of each erasure that they apply


class AttributeChange(NamedTuple):
    """The items whose attributes a change of the catalogue has altered, and their new ones."""

    rows: Rows
    attributes: Records


class Join(NamedTuple):
    """An account was given an alias's history. The positions of each one's events rose by its shift."""

    account: int
    alias: int
    account_shift: int
    alias_shift: int


class Batch(NamedTuple):
    """Events, control messages or catalogue updates, with the rows made for them and the rows freed just before."""

    events: Records = np.empty(0, EVENT)
    new_users: Sequence[int] = ()
    new_items: Sequence[int] = ()
    gone_users: Rows = no_rows()
    gone_items: Rows = no_rows()
    effects: ControlEffects | None = None
    markets: Hashes = np.empty(0, np.uint64)  # of the events; empty if none has one
    baskets: Longs = np.empty(0, np.int64)  # the same
    catalogue: CatalogueChange | None = None
    attributes: AttributeChange | None = None
    joined: Joined | None = None
    shown: Shown | None = None  # None while no list has `fatigue` or `explore`
    typed: Typed | None = None  # None if it has no event of a type that a list's `had` names
    woken: Rows = no_rows()  # accounts whose lists are to be refreshed; it changes no state
    joins: Sequence[Join] = ()  # for the learner only, so they are not in the feed


class CatalogueEffects(NamedTuple):
    """What a change of the catalogue has replaced."""

    earlier_entries: Sequence[bytes]  # of the items that it changes
    users: Rows  # whose histories held an item that has become a variant


class Change(NamedTuple):
    """A batch that a replica has followed, and the ids that had its freed rows."""

    batch: Batch
    gone_users: list[str]
    gone_items: list[str]
    of_catalogue: CatalogueEffects | None = None
    joins: Sequence[Join] = ()  # how its merges have moved the histories
