"""Fills a batch with the events whose ids have just got rows, and tells at which of its events each row was made."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from bpr_stream.model.batch import Batch
from bpr_stream.model.facts import EVENT
from bpr_stream.model.markets import hashes_of
from bpr_stream.model.typed_history import TYPED_EVENT, Typed
from bpr_stream.records import NO_ROW, Events, Flags, Longs, Rows, TypedEvents

Role = Literal["user", "item"]


def interleaved(events: Events, typed: TypedEvents) -> tuple[Sequence[str], Sequence[str], Flags]:
    """The users and the items of both, in the order in which they came, and which are from `typed`."""
    is_typed = np.zeros(len(events) + len(typed), np.bool_)
    if not typed:
        return events.users, events.items, is_typed
    is_typed[typed.positions + np.arange(len(typed))] = True
    order = np.where(is_typed, len(events) + is_typed.cumsum(), (~is_typed).cumsum()) - 1
    users = np.array([*events.users, *typed.users], object)[order].tolist()
    items = np.array([*events.items, *typed.items], object)[order].tolist()
    return users, items, is_typed


def with_events(batch: Batch, events: Events, start: int, users: Rows, items: Rows) -> Batch:
    """The events from `start` on have these rows."""
    part = slice(start, start + len(users))
    rows = np.empty(len(users), EVENT)
    rows["user"] = users
    rows["item"] = items
    rows["weight"] = events.weights[part]
    rows["repeatable"] = events.repeatable[part]
    markets = events.markets[part]
    baskets = events.baskets[part]
    hashes = hashes_of(markets) if any(markets) else batch.markets
    return batch._replace(events=rows, markets=hashes, baskets=baskets if np.count_nonzero(baskets) else batch.baskets)


def with_typed(batch: Batch, typed: TypedEvents, users: Rows, items: Rows) -> Batch:
    """These typed events have those rows. A user's lists are due for one, also if it is not learned."""
    if not typed:
        return batch
    rows = np.empty(len(typed), TYPED_EVENT)
    rows["user"] = users
    rows["item"] = items
    rows["type"] = typed.types
    rows["time"] = (typed.times_us // 10**6).clip(0, 2**32 - 1)
    rows["position"] = typed.positions
    return batch._replace(typed=Typed(typed.names, rows), woken=np.setdiff1d(users, batch.events["user"]))


def first_positions(batch: Batch, role: Role, new: Sequence[int] | Rows) -> Longs:
    """For each of these new rows, how many of the batch's learned events came before the event that made it."""
    rows = batch.events[role]
    positions = np.arange(len(rows))
    if batch.typed:
        positions = np.concatenate([positions, batch.typed.events["position"]])
        order = np.argsort(positions, kind="stable")
        rows = np.concatenate([rows, batch.typed.events[role]])[order]
        positions = positions[order]
    distinct, firsts = np.unique(rows, return_index=True)
    found: Longs = positions[firsts[distinct.searchsorted(new)]]
    return found


def had_rows(batch: Batch, role: Role, rows: Rows, positions: Longs) -> Flags:
    """Which impressions, at these positions among the batch's events, came after their id got its row."""
    had: Flags = rows != NO_ROW
    is_new = np.isin(rows, batch.new_users if role == "user" else batch.new_items)
    if is_new.any():
        had[is_new] = positions[is_new] > first_positions(batch, role, rows[is_new])
    return had
