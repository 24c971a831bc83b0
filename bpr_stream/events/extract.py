"""Extracts events and identity merges from decoded messages, by the `events` settings and the preset.

It works on a column at a time, which is much cheaper than a call for each message and field.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.config.presets import PRESETS
from bpr_stream.errors import RejectedError
from bpr_stream.events.list_acts import Found, ListActReader, list_paths
from bpr_stream.events.paths import Column, Paths, Steps, first, parse
from bpr_stream.events.revenue import read_values, refund_paths
from bpr_stream.events.selection import NO_ITEM, Selection
from bpr_stream.events.values import Failures, checked_ids, checked_times, checked_types, each, optional_ids, to_id
from bpr_stream.records import ControlOp, Flags, Longs, RawEvents
from bpr_stream.settings import Settings

ROLES = ("user", "item", "type", "timestamp")
MAX_ITEMS = 10_000
_WRAPPED_TOMBSTONE = {"schema": None, "payload": None}  # from older versions of Kafka Connect


class Join(NamedTuple):
    """A message's statement that the id `former` belongs to `user`."""

    position: int  # of its message in the batch
    user: str
    former: str
    time_us: int

    @property
    def op(self) -> ControlOp:
        return ControlOp("merge", self.user, self.former, self.time_us)


class Extraction(NamedTuple):
    """What some messages hold."""

    raw: RawEvents
    owners: Longs  # for each event, the position of its message
    found: list[Found]  # the views, clicks and sales among the events
    is_only_counted: Flags  # which events are there for those alone


class EventExtractor:
    """Reads messages by the `events` paths."""

    def __init__(self, settings: Settings, has_had_lists: bool = False) -> None:
        """`has_had_lists` says that an earlier message has named a row, so that sales count for `report`."""
        self._events = settings.events
        self._selection = Selection(settings)
        self._preset = PRESETS[settings.events.preset]
        self._market_paths = tuple(filter(None, [settings.lists.market_path]))
        paths = {role: getattr(settings.events, role) for role in (*ROLES, "value")}
        paths["market"] = self._market_paths
        paths["refund"] = refund_paths(settings.events)
        paths["sale_id"] = settings.events.id
        paths["id"] = self._preset.message_ids(settings.events.id)
        self._has_sale_ids = paths["sale_id"] != paths["id"]
        of_lists = list_paths(settings.events)
        optional = of_lists.keys() - {"list"} if settings.is_explicit("events.list") else of_lists.keys()
        self.paths = Paths(paths | of_lists, settings.events.placeholders, optional)
        self.list_acts = ListActReader(settings, self.paths, self._selection, has_had_lists)

    @property
    def routes(self) -> list[Steps]:
        """The way to each part of a message that it may read."""
        preset = self._preset
        of_identities = [path for rule in preset.identities for path in (rule.when, rule.user, rule.former)]
        others = [parse(path, "events.preset") for path in (*_WRAPPED_TOMBSTONE, *preset.not_events, *of_identities)]
        return [path.route for path in (*self.paths.every, *others)]

    def candidates(self, messages: Column) -> Column:
        """The messages, with None for each that the preset knows to be no event."""
        for path, names in self._preset.not_events.items():
            marks = _at(messages, path)
            if any(marks):
                marks = ["true" if mark is True else mark for mark in marks]
                messages = [None if mark in names else message for message, mark in zip(messages, marks, strict=True)]
        return messages

    def events(
        self, messages: Column, times_us: Longs, failures: Failures, seen_types: set[str | None] | None = None
    ) -> Extraction:
        """The events, and which message each is from. A message that is None, or that fails anywhere, gives none.

        `times_us` is for messages with no time of their own. A type that does not count needs no user or item.
        `seen_types` gains every type, whether it counts or not.
        """
        messages = self.candidates(messages)
        owners, rows = self.paths.rows(messages)
        for position in np.flatnonzero(np.bincount(owners) > MAX_ITEMS).tolist():
            failures[position] = RejectedError("too_many_items", f"The message has more than {MAX_ITEMS:,} items.")
        failed: Failures = {}
        types = checked_types(self.paths.values("type", rows), failed)
        if seen_types is not None:
            seen_types.update(types)
        wanted = self._selection.has_item(types) | self._selection.is_recorded(types)
        if self._events.value:
            wanted |= self._selection.is_order(types)
        list_ids = self.list_acts.list_ids(rows)
        is_only_counted = self.list_acts.is_counted(types, list_ids) & ~wanted
        wanted |= is_only_counted
        wanted &= _fail_messages(failed, owners, failures)
        if None in messages:
            wanted &= np.array([message is not None for message in messages])[owners]
        owners = owners[wanted]
        is_only_counted = is_only_counted[wanted]
        rows, types, list_ids = _kept(wanted, rows, types, list_ids)

        users, items = (self._ids(role, rows, failed) for role in ("user", "item"))
        times = self._times(rows, times_us[owners], failed)
        unreadable = [row for row in failed if is_only_counted[row]]  # these are ignored for their type
        for row in unreadable:
            del failed[row]
        items, empty = self._excuse_missing_items(items, types, failed)
        wanted = _fail_messages(failed, owners, failures)
        wanted[empty + unreadable] = False
        owners = owners[wanted]
        rows, users, items, types, list_ids = _kept(wanted, rows, users, items, types, list_ids)
        markets = optional_ids(self.paths.values("market", rows)) if self._market_paths else ()
        values = read_values(self.paths, self._selection, rows, owners, types, items) if self._events.value else ()
        ids = self._message_ids(rows, types) if self._events.id else ()
        for position in [position for position in failures if messages[position] == _WRAPPED_TOMBSTONE]:
            del failures[position]
        raw = RawEvents(users, items, types, times[wanted], markets, values, ids)
        return Extraction(raw, owners, self.list_acts.find(raw, rows, owners, list_ids), is_only_counted[wanted])

    def types(self, messages: Column) -> Sequence[str | None]:
        """The types that the messages have, whether they count or not."""
        rows = self.paths.rows([message for message in messages if message is not None])[1]
        return checked_types(self.paths.values("type", rows), {})

    def users(self, messages: Column) -> list[str]:
        """The users whom the messages name, whatever else those hold or lack."""
        rows = self.paths.rows([message for message in messages if message is not None])[1]
        return list(filter(None, optional_ids(self.paths.values("user", rows))))

    def joins(self, messages: Column, times_us: Longs, failures: Failures) -> list[Join]:
        joins: list[Join] = []
        for rule in self._preset.identities if self._events.merge_identities else ():
            positions = np.flatnonzero([name in rule.names for name in _at(messages, rule.when)])
            chosen = [messages[position] for position in positions]
            failed = Failures()
            users, formers = (each(_at(chosen, path), _user_id, failed) for path in (rule.user, rule.former))
            owners, rows = self.paths.rows(chosen)
            times = self._times(
                [rows[row] for row in np.unique(owners, return_index=True)[1]], times_us[positions], failed
            )
            found = map(Join, positions.tolist(), users, formers, times.tolist())
            joins += compress(found, _fail_messages(failed, positions, failures))
        is_person = self._selection.is_person
        return sorted(
            join for join in joins if join.user != join.former and is_person(join.user) and is_person(join.former)
        )

    def _excuse_missing_items(
        self, items: Sequence[Any], types: Sequence[str | None], failed: Failures
    ) -> tuple[Sequence[Any], list[int]]:
        """Take the rows that need no item out of `failed`. Returns the items, and the rows that are to be left out.

        A list that was shown empty, as after a search with no results, is no mistake. Nor is an amount alone, in a
        refund or in a sale that is not learned.
        """
        missing = np.array([row for row, error in failed.items() if error.reason == "missing_item"], np.intp)
        if not len(missing):
            return items, []
        names = [types[row] for row in missing.tolist()]
        is_shown = self._selection.is_shown(names)
        is_amount = self._selection.is_refund(names) | ~self._selection.has_item(names)
        items = list(items)
        for row in missing[is_shown | is_amount].tolist():
            del failed[row]
            items[row] = NO_ITEM
        return items, missing[is_shown].tolist()

    def _message_ids(self, rows: Column, types: Sequence[str | None]) -> Sequence[str | None]:
        cells = self.paths.values("id", rows)
        if self._has_sale_ids:
            sales = np.flatnonzero(self._selection.is_sale(types)).tolist()
            for row, cell in zip(sales, self.paths.values("sale_id", [rows[row] for row in sales]), strict=True):
                cells[row] = cell
        return optional_ids(cells, self._events.placeholders)

    def _ids(self, role: str, rows: Column, failed: Failures) -> Sequence[Any]:
        missing = f"The message has no {role} at {' or '.join(getattr(self._events, role))}."
        return checked_ids(self.paths.values(role, rows), role, failed, missing)

    def _times(self, rows: Column, otherwise_us: Longs, failed: Failures) -> Longs:
        return checked_times(self.paths.values("timestamp", rows), otherwise_us, failed)


def _at(messages: Column, path: str) -> Column:
    return first(messages, [parse(path, "events.preset").steps])


def _user_id(value: object) -> str:
    return to_id(value, "user")


def _fail_messages(failed: Failures, owners: Longs, failures: Failures) -> Flags:
    """Move the rows' failures to their messages, and say which rows are from messages that have none."""
    for row in sorted(failed):
        failures.setdefault(int(owners[row]), failed.pop(row))
    return ~np.isin(owners, list(failures)) if failures else np.ones(len(owners), bool)


def _kept(wanted: Flags, *columns: Sequence[Any]) -> Sequence[Any]:
    return columns if wanted.all() else [list(compress(column, wanted.tolist())) for column in columns]
