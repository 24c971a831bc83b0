"""Holds a whole log of events as compact arrays."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from bpr_stream.config.rules import MAIN
from bpr_stream.errors import InputError
from bpr_stream.events.selection import Selection, left_out_message
from bpr_stream.model.ids import Ids
from bpr_stream.records import (
    NO_TYPED_EVENTS,
    REPEAT_BY_TYPE,
    REPEAT_NONE,
    Events,
    Flags,
    Floats,
    Longs,
    RawEvents,
    Rows,
    TypedEvents,
)
from bpr_stream.settings import Settings


@dataclass(frozen=True, slots=True)
class Log:
    """The events that the settings select, oldest first. It numbers its own rows, since a model may reuse rows."""

    user_ids: list[str]
    item_ids: list[str]
    users: Rows
    items: Rows
    weights: Floats
    repeatable: Flags
    times_us: Longs
    has_times: bool
    ignored: int
    positive_types: Counter[str | None]
    types: Sequence[str | None] = ()  # by event; empty in a log that was not read from files
    markets: Sequence[str | None] = ()  # by event; empty if the files have none
    placeholders: Mapping[str, Counter[str]] = field(default_factory=dict)  # the ignored events' ids, by role
    typed: TypedEvents = NO_TYPED_EVENTS  # those of the types that `had` names, learned or not

    def __len__(self) -> int:
        return len(self.users)

    def events(self, start: int, stop: int) -> Events:
        users = [self.user_ids[row] for row in self.users[start:stop].tolist()]
        items = [self.item_ids[row] for row in self.items[start:stop].tolist()]
        part = slice(start, stop)
        return Events(users, items, self.weights[part], self.repeatable[part], self.times_us[part], self.markets[part])

    def typed_events(self, start: int, stop: int) -> TypedEvents:
        """Those that come with `events(start, stop)`, or between its last event and the next."""
        if not self.typed:
            return self.typed
        first, last = self.typed.positions.searchsorted([start, stop], "right").tolist()
        return self.typed.part(first if start else 0, last, start)

    def item_counts(self) -> dict[str, int]:
        return dict(zip(self.item_ids, np.bincount(self.items).tolist(), strict=True))

    def excluding(self, settings: Settings, list_name: str = MAIN) -> Flags:
        """For each event, whether it keeps its item out of its user's later lists of this name."""
        repeats = settings.lists.rules[list_name].repeats
        result: Flags = (self.weights < 0) | (~self.repeatable if repeats == REPEAT_BY_TYPE else repeats == REPEAT_NONE)
        return result


def read_log(
    batches: Iterable[RawEvents],
    has_times: bool,
    settings: Settings,
    ignored: int = 0,
    products: Mapping[str, str] | None = None,
) -> Log:
    """An event on a variant counts for its product in `products`, as it does in the model."""
    selection = Selection(settings)
    users = Ids()
    items = Ids()
    parts = []
    typed_parts = []
    learned = 0
    types = Counter[str | None]()
    event_types: list[str | None] = []
    seen = Counter[str | None]()
    markets: list[str | None] = []
    placeholders = {"user": Counter[str](), "item": Counter[str]()}
    for raw in batches:
        events, kept = selection.apply(raw)
        item_ids = [products.get(item, item) for item in events.items] if products else events.items
        rows = users.find(events.users), items.find(item_ids)
        users.admit(events.users, rows[0])
        items.admit(item_ids, rows[1])
        parts.append((*rows, events.weights, events.repeatable, events.times_us))
        typed, _ = selection.typed(raw, kept, raw.times_us)
        typed_parts.append(_compact(typed, learned))
        learned += len(events)
        markets += (market and sys.intern(market) for market in events.markets)
        if not kept.all():
            lost = np.flatnonzero(selection.with_placeholders(raw, ~kept)).tolist()
            for role, ids in ("user", raw.users), ("item", raw.items):
                placeholders[role].update(filter(settings.events.placeholders.__contains__, map(ids.__getitem__, lost)))
        ignored += len(raw) - len(events)
        names = [name and sys.intern(name) for name in compress(raw.types, kept.tolist())]
        event_types += names
        types.update(compress(names, (events.weights > 0).tolist()))
        if not types:
            seen.update(raw.types)
    if not types:
        raise InputError(left_out_message(seen, settings))
    user_rows, item_rows, weights, repeatable, times_us = map(np.concatenate, zip(*parts, strict=True))
    columns = user_rows, item_rows, weights, repeatable, times_us
    typed = _joined(typed_parts)
    return Log(users.texts, items.texts, *columns, has_times, ignored, types, event_types, markets, placeholders, typed)


def _compact(typed: TypedEvents, learned: int) -> TypedEvents:
    """With one copy of each id, and with positions in a log that has `learned` events before them."""
    users, items = (list(map(sys.intern, ids)) for ids in (typed.users, typed.items))
    return replace(typed, users=users, items=items, positions=typed.positions + learned)


def _joined(parts: Sequence[TypedEvents]) -> TypedEvents:
    return TypedEvents(
        parts[0].names,
        [user for part in parts for user in part.users],
        [item for part in parts for item in part.items],
        np.concatenate([part.types for part in parts]),
        np.concatenate([part.times_us for part in parts]),
        np.concatenate([part.positions for part in parts]),
    )
