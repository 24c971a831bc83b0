"""Reads what one shard of one model holds of a person."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from bpr_stream.attribution.open_clicks import Click, Order
from bpr_stream.experiments.ledger import Participation
from bpr_stream.explain.history import account_of, aliases_of, entries_of, history_of
from bpr_stream.learn.reservoir import Reservoir
from bpr_stream.lists.columns import Columns
from bpr_stream.model.enrolment import NO_ARM
from bpr_stream.model.history import FORGOTTEN, REPEATABLE
from bpr_stream.model.ids import Ids
from bpr_stream.model.model import Model
from bpr_stream.model.table import Choice, Part, named
from bpr_stream.records import NO_BASKET, NO_ROW, Arrays, RawEvents
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.manifest import FACTS, LEARNER, Manifest
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.store.trainer_parts import TrainerParts

Entries = list[dict[str, Any]]


@dataclass(slots=True)
class ShardData:
    """Of one account, or of an id that the model has no row for. An item that was evicted is None."""

    model: str
    shard: int
    ids: list[str]  # the account's, and then its aliases
    events: int = 0
    last_event_at: int | None = None
    clock_at_last_event: int = 0  # how many of everyone's events the shard had then
    load: float = 0.0  # see `model.influence`
    history: Entries = field(default_factory=list)  # newest first
    events_by_type: Entries = field(default_factory=list)  # of the types that `had` names, newest first
    market: dict[str, Any] | None = None  # only a hash is kept, so its text is known only if an item has it
    baskets: Entries = field(default_factory=list)  # newest first
    vector: list[float] | None = None  # only in an `mf` model
    impressions: Entries = field(default_factory=list)
    arm: str | None = None  # of the running experiment
    # Only the trainer has the rest, so they are as of its last checkpoint.
    experiments: list[Participation] = field(default_factory=list)
    open_clicks: Entries = field(default_factory=list)  # in rows of the site, for `report`
    recent_orders: Entries = field(default_factory=list)  # the same
    reservoir: Entries = field(default_factory=list)
    example_candidates: list[list[str | None]] = field(default_factory=list)  # while the blend learns from their run
    backfill_end_items: list[str] = field(default_factory=list)  # those of their events at a backfill's last moment
    merges: Entries = field(default_factory=list)  # of the aliases, and those that wait for earlier events
    erased_at: dict[str, float] = field(default_factory=dict)


def shard_data(stored: StoredModel, shard: int, ids: Sequence[str], notes: list[str]) -> list[ShardData]:
    """One for each account that these ids have here, as another model may have merged ids that this one has not."""
    store = stored.shard(shard)
    if not store.head().manifest:
        return []
    model = stored.load(shard, notes, as_stored=True).model
    saved = store.read_latest(partial(_Saved, store, model))
    found = dict[str, ShardData]()
    for id_ in ids:
        user = account_of(model, id_)
        account = id_ if user == NO_ROW else model.user_ids.texts[user]
        if account not in found:
            data, empty = (ShardData(store.keys.model, store.keys.shard, [account]) for _ in range(2))
            if user != NO_ROW:
                _add_facts(data, model, user)
            saved.add_to(data)
            if user != NO_ROW or data != empty:
                found[account] = data
    return list(found.values())


def _add_facts(data: ShardData, model: Model, user: int) -> None:
    users = np.array([user], np.int32)
    record = model.history.users.data[user]
    data.ids += aliases_of(model, user)
    data.events, data.clock_at_last_event, data.load = (record[name].item() for name in ("total", "last_seen", "load"))
    data.last_event_at = int(model.consumed_at.data[user]) or None
    data.history = [
        {"item": event.item, "disliked": event.disliked, "repeatable": entry != FORGOTTEN and bool(entry & REPEATABLE)}
        for event, entry in zip(history_of(model, user), entries_of(model, user).tolist(), strict=True)
    ]
    data.events_by_type = [
        {"item": _text(model.item_ids, item), "type": name, "at": time}
        for item, name, time in model.typed.of(user)[::-1]
    ]
    market = int(model.markets.of(users)[0])
    if market:
        fields = model.catalogue.fields
        text = Columns(model.catalogue).tags(*fields).text_of_market(market) if fields else None
        data.market = {"hash": f"{market:016x}", "text": text}
    data.baskets = _baskets(model, user)
    if model.tables.user_factors:
        data.vector = model.user_factors.data["values"][user, : model.dimensions].tolist()
    data.impressions = [
        {"item": _text(model.item_ids, item), "count": count, "last_counted_at": time, "rule": tally}
        for _, tally, item, count, time in model.exposure.impression_counts(users).tolist()
    ]
    plan = model.enrolment.running
    if plan and (arm := int(model.enrolment.arms_of(users)[0])) != NO_ARM:
        data.arm = plan.arms[arm].name


def _baskets(model: Model, user: int) -> Entries:
    """A basket's number is its time in Unix microseconds or, from Python, a hash of its order id."""
    lines = model.baskets.view.lines.data
    baskets = dict[int, list[str | None]]()
    own = lines[(lines["user"] == user) & (lines["basket"] != NO_BASKET)]
    for line in own[np.argsort(-own["before"])]:
        baskets.setdefault(int(line["basket"]), []).append(_text(model.item_ids, int(line["item"])))
    return [{"basket": number, "items": items} for number, items in baskets.items()]


def _click_entry(click: Click) -> dict[str, Any]:
    return {"item": click.item, "row": click.list_id, "type": click.type, "at": click.at[0] / 1e6}


def _order_entry(order: Order) -> dict[str, Any]:
    lines = [{"item": line.item, "revenue": line.revenue, "row": line.list_id or None} for line in order.lines]
    return {"order": order.id, "at": order.at[0] / 1e6, "lines": lines}


def _text(ids: Ids, row: int) -> str | None:
    return None if row == NO_ROW else ids.texts[row] or None


class _Whole:
    """Takes the arrays of a part that each layer holds whole. A kind of model that lacks the part gives none."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}

    def dump(self, choice: Choice) -> Arrays:
        return self.arrays

    def restore(self, arrays: Arrays) -> None:
        self.arrays = arrays


class _Saved:
    """The trainer's own parts, with the ids of the same checkpoint, since rows may have passed to others by now."""

    def __init__(self, store: Checkpoints, model: Model, manifest: Manifest) -> None:
        self._users = Ids()
        self._items = Ids()
        self._reservoir = Reservoir(1)  # a capacity matters only to learning
        own = TrainerParts.empty(model)
        self._ledgers = own.ledgers
        self._open_clicks = own.open_clicks
        self._erasures = own.erasures
        self._overlap = own.overlap
        self._merges = own.merges
        blends = {name: _Whole() for name in ("lesson", "candidates", "had_blends")}
        learner: dict[str, Part] = {**own._asdict(), "reservoir": self._reservoir, **blends}
        ids = {"user_ids": self._users, "item_ids": self._items}
        store.load(manifest, {FACTS: ids, LEARNER: learner})
        self._blends = {key: array for name, part in blends.items() for key, array in named(name, part.arrays).items()}

    def add_to(self, data: ShardData) -> None:
        rows = self._users.find(data.ids)
        entries = self._reservoir.entries.data[: len(self._reservoir)]
        rows = rows[rows != NO_ROW]
        data.reservoir = [
            {"item": _text(self._items, item), "weight": weight, "position": position}
            for _, item, weight, position in entries[np.isin(entries["user"], rows)].tolist()
        ]
        ledgers = self._ledgers.by_name.values()
        data.experiments = [found for each in ledgers for id_ in data.ids if (found := each.participation(id_))]
        for person in map(self._open_clicks.stored, data.ids):
            data.open_clicks += map(_click_entry, person.clicks)
            data.recent_orders += map(_order_entry, person.orders)
        data.example_candidates = list(self._candidates(rows.tolist()))
        data.merges = list(self._merges_of(data.ids))
        data.erased_at = {id_: self._erasures.time_us(id_) / 1e6 for id_ in self._erasures.among(data.ids)}
        end_us = self._overlap.newest_us
        if end_us is not None:
            items = list(dict.fromkeys(each["item"] for each in data.history if each["item"]))
            for id_ in data.ids:
                raw = RawEvents([id_] * len(items), items, [None] * len(items), np.full(len(items), end_us))
                data.backfill_end_items += [items[k] for k in np.flatnonzero(~self._overlap.is_new(raw))]

    def _merges_of(self, ids: list[str]) -> Iterator[dict[str, Any]]:
        for alias in ids[1:]:
            time_us = self._merges.merged_us(self._users.row(alias))
            if time_us:
                yield {"user": ids[0], "from": alias, "at": time_us / 1e6, "waits": False}
        for op in self._merges.waiting_for(ids):
            yield {"user": op.id or None, "from": op.alias or None, "at": op.time_us / 1e6, "waits": True}

    def _candidates(self, users: list[int]) -> Iterator[list[str | None]]:
        for key, array in self._blends.items():
            blend = key.removesuffix("lesson.user")
            if blend != key and array[0] - 1 in users and (count := self._blends[f"{blend}lesson.candidates"][0]):
                yield [_text(self._items, row) for row in self._blends[f"{blend}candidates.values"][:count].tolist()]
