"""Reads a user's history, their aliases and the items that are kept out of their list."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import row_with_history
from bpr_stream.lists.shards import history_part, joined_history, joined_impressions
from bpr_stream.model.history import DISLIKED, FLAG_BITS, FORGOTTEN, History, excludes, span
from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW, HistoryPart, Records, Rows


@dataclass(frozen=True, slots=True)
class PastEvent:
    """One entry of a user's history."""

    item: str | None  # None where the item has been evicted since
    disliked: bool


def account_of(model: Model, user_id: str) -> int:
    """The row that holds this id's history, which for a merged id is its account's; or NO_ROW."""
    return int(model.aliases.accounts(model.user_ids.find([user_id]))[0])


def aliases_of(model: Model, user: int) -> list[str]:
    return sorted(model.user_ids.texts[row] for row in model.aliases.of(user))


class Person(NamedTuple):
    """One user, with the history and the impressions by which a model ranks their list."""

    model: Model  # for a merged user with history on other shards, a view of it that has their whole history alone
    row: int  # NO_ROW if it does not know them
    impressions: Records
    parts: Sequence[HistoryPart] = ()  # those that the history was joined from

    @property
    def events(self) -> int:
        """How many they have ever had."""
        return 0 if self.row == NO_ROW else int(self.model.history.users.data["total"][self.row])

    @property
    def last_event_at(self) -> int:
        """When it was consumed, in Unix seconds. They must have had one."""
        if self.parts:
            return max(part.consumed_at for part in self.parts)
        return int(self.model.consumed_at.data[self.row])


def person_in(model: Model, published: Lists, user_id: str | None) -> Person:
    """`model` is the published one, or that of the user's arm."""
    row = NO_ROW if user_id is None else account_of(model, user_id)
    account = row_with_history(published.model, user_id)
    others = published.others_parts(np.array([account], np.int32)).get(0)
    if not others:
        return Person(model, row, model.exposure.impression_counts(np.array([row], np.int32)))
    parts = [*others, history_part(published.model, account)]
    entries = joined_history(model, parts)
    row = max(row, 0)
    view = copy.copy(model)
    view.history = History(model.history.capacity)
    view.history.users.grow(row + 1)
    view.history.write(np.array([row], np.int32), np.array([len(entries)], np.int32), entries)
    view.history.users.data["total"][row] = len(entries)
    view.history.users.data["last_seen"][row] = model.guests_seen_at
    return Person(view, row, joined_impressions(model, parts), parts)


def entries_of(model: Model, user: int) -> Rows:
    """All that the user's history holds, newest first: the latest entries, and then the old dislikes."""
    _, entries = model.history.read(np.array([] if user == NO_ROW else [user], np.int32))
    return entries[::-1]


def latest_entries_of(model: Model, user: int) -> Rows:
    """The entries that scores depend on, newest first. It is a view of the history's pool, not a copy."""
    history = model.history.view
    start, stop = (0, 0) if user == NO_ROW else span(history._replace(users=history.users.view(np.recarray)), user)
    return history.entries[start:stop][::-1]


def history_of(model: Model, user: int) -> list[PastEvent]:
    """Newest first."""
    return [
        PastEvent(None, False)
        if entry == FORGOTTEN
        else PastEvent(model.item_ids.texts[entry >> FLAG_BITS], bool(entry & DISLIKED))
        for entry in entries_of(model, user).tolist()
    ]


def times_had(model: Model, user: int) -> Counter[str]:
    """How many events of each item the stored history has, without dislikes."""
    return Counter(event.item for event in history_of(model, user) if event.item and not event.disliked)


def exclusions_of(model: Model, user: int, repeats: int) -> dict[str, str]:
    """Each item that the user may not get, with one word for why."""
    causes: dict[str, str] = {}
    for entry in entries_of(model, user).tolist():
        if entry != FORGOTTEN and excludes(entry, repeats):
            item = model.item_ids.texts[entry >> FLAG_BITS]
            causes[item] = "disliked" if entry & DISLIKED else causes.get(item, "had")
    return causes


def hidden_of(model: Model) -> list[str]:
    """The items that nobody may get, also those that the model has not met."""
    return sorted(filter(None, model.hidden.ids.texts))
