"""Holds a whole log of events as compact arrays."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bpr_stream.errors import InputError
from bpr_stream.events.selection import Selection, left_out_message
from bpr_stream.records import Events, Flags, Floats, Longs, RawEvents, Rows
from bpr_stream.settings import Settings
from bpr_stream.state.ids import Ids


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

    def __len__(self) -> int:
        return len(self.users)

    def events(self, start: int, stop: int) -> Events:
        users = [self.user_ids[row] for row in self.users[start:stop].tolist()]
        items = [self.item_ids[row] for row in self.items[start:stop].tolist()]
        return Events(users, items, self.weights[start:stop], self.repeatable[start:stop], self.times_us[start:stop])

    def excluding(self, settings: Settings) -> Flags:
        """For each event, whether it keeps its item out of its user's later lists."""
        result: Flags = (self.weights < 0) | ~(self.repeatable | (settings.lists.repeats is True))
        return result


def read_log(batches: Iterable[RawEvents], has_times: bool, settings: Settings, ignored: int = 0) -> Log:
    selection, users, items = Selection(settings), Ids(), Ids()
    parts, types, seen = [], Counter[str | None](), Counter[str | None]()
    for raw in batches:
        events, kept = selection.apply(raw)
        rows = users.find(events.users), items.find(events.items)
        users.admit(events.users, rows[0])
        items.admit(events.items, rows[1])
        parts.append((*rows, events.weights, events.repeatable, events.times_us))
        ignored += len(raw) - len(events)
        types.update(np.array(raw.types, object)[kept][events.weights > 0].tolist())
        if not types:
            seen.update(raw.types)
    if not types:
        raise InputError(left_out_message(seen, settings))
    user_rows, item_rows, weights, repeatable, times_us = map(np.concatenate, zip(*parts, strict=True))
    return Log(users.texts, items.texts, user_rows, item_rows, weights, repeatable, times_us, has_times, ignored, types)
