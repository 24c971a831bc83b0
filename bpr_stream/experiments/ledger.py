"""Counts each person's events in each experiment. It is saved with the Kafka offsets, so each event counts once.

People are kept by id and not by the model's rows, so one who is evicted keeps their arm and their figures.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from bpr_stream.experiments.outcomes import NO_TYPE, OTHER_TYPES, Outcomes
from bpr_stream.model.enrolment import NO_ARM
from bpr_stream.model.ids import Ids
from bpr_stream.model.plans import VALUE, Plan
from bpr_stream.model.table import (
    Choice,
    Part,
    Table,
    dump_parts,
    named,
    packed,
    restore_parts,
    unpacked,
    within,
)
from bpr_stream.records import NO_ROW, Arrays, Doubles, Flags, Longs, Records, Rows

_MOST_TYPES = 16  # besides the goal; further ones share a column
_TYPE_CHARACTERS = 200
_PERSON = np.dtype([("joined_ms", np.int64), ("positives", np.uint32), ("arm", np.int8)])
_OF_TYPE = np.dtype([("events", np.uint32), ("value", np.float64)])
_ORDERS = np.dtype([("count", np.uint32), ("last_us", np.int64)])  # the time is 0 unless values are those of lines


class Acts(NamedTuple):
    """Events as an experiment sees them, in the order in which they were learned."""

    people: Sequence[str]  # an alias's events are under its account's id
    times_ms: Longs  # of their records
    is_positive: Flags
    types: Sequence[str | None]
    values: Doubles  # NaN for what is no number
    payments: Sequence[int] = ()  # the places of those that were not learned: only their values count
    # Where a value is that of an order's line, each event's own time: a person's lines with one time are one order.
    line_times_us: Longs | None = None


@dataclass(frozen=True, slots=True)
class Participation:
    """All that one shard's ledger keeps of one person."""

    experiment: str
    arm: str
    joined_at: float  # in Unix seconds
    events: dict[str, int]  # by type
    values: dict[str, float]
    orders: int
    last_line_at: float | None  # in Unix seconds: the time of the last order, if it was counted by its lines


class _Header(msgspec.Struct):
    plan: Plan
    types: list[str] = []  # of the columns
    counted_until_ms: int = 0
    unreadable_values: int = 0
    is_full: bool = False
    counts_orders: bool = False  # false in an experiment that was started before format 6


class Ledger:
    """One shard's part of one experiment."""

    def __init__(self, plan: Plan) -> None:
        self._header = _Header(plan, counts_orders=True)
        self.ids = Ids()
        self._people = Table(_PERSON)
        self._columns: defaultdict[str, Table] = defaultdict(lambda: Table(_OF_TYPE))  # by type
        self._orders = Table(_ORDERS)

    @property
    def plan(self) -> Plan:
        return self._header.plan

    def arms_of(self, people: Sequence[str]) -> Rows:
        rows = self.ids.find(people)
        arms = np.full(len(people), NO_ARM, np.int32)
        arms[rows != NO_ROW] = self._people.data["arm"][rows[rows != NO_ROW]]
        return arms

    def participation(self, person: str) -> Participation | None:
        row = self.ids.row(person)
        if row == NO_ROW:
            return None
        joined_ms, _, arm = self._people.data[row].item()
        cells = {name: self._column(name).data[row].item() for name in self._header.types}
        events, values = ({name: cell[k] for name, cell in cells.items() if cell[k]} for k in range(2))
        orders, last_us = self._orders.data[row].item()
        arm_name = self.plan.arms[arm].name
        return Participation(self.plan.name, arm_name, joined_ms / 1000, events, values, orders, last_us / 1e6 or None)

    def count(self, acts: Acts, most_people: int) -> None:
        """A person's first event makes them join, and is not counted, as no arm's list has led to it."""
        plan = self.plan
        header = self._header
        is_inside = acts.times_ms >= plan.started_ms
        if plan.stopped_ms is not None:
            is_inside &= acts.times_ms < plan.stopped_ms
        places = np.flatnonzero(is_inside)
        if not len(places):
            return
        header.counted_until_ms = max(header.counted_until_ms, int(acts.times_ms[places].max()))
        people = [acts.people[place] for place in places.tolist()]
        rows = self.ids.find(people)
        is_event = ~np.isin(places, acts.payments)
        for k in np.flatnonzero(rows == NO_ROW).tolist():
            row = self.ids.row(people[k])
            if row != NO_ROW:
                rows[k] = row
            elif not is_event[k]:
                continue
            elif len(self.ids) < most_people:
                self._join(people[k], int(acts.times_ms[places[k]]), plan.arm_of(people[k]))
            else:
                header.is_full = True
        has_joined = rows != NO_ROW
        self._add(rows[has_joined], acts, places[has_joined], is_event[has_joined])

    def merge(self, account: str, alias: str, keeps_arm: bool) -> None:
        """The account gets the alias's figures. With `keeps_arm`, one that had not joined also takes its arm."""
        source = self.ids.row(alias)
        if source == NO_ROW:
            return
        theirs = self._people.data[source].copy()
        row = self.ids.row(account)
        if row == NO_ROW:
            row = self._join(account, theirs["joined_ms"], theirs["arm"] if keeps_arm else self.plan.arm_of(account))
        joined_ms, positives, arm = self._people.data[row].item()
        self._people.put(row, (min(joined_ms, theirs["joined_ms"]), positives + theirs["positives"], arm))
        for column in map(self._column, self._header.types):
            column.put(row, tuple(column.data[name][[row, source]].sum() for name in ("events", "value")))
        both = self._orders.data[[row, source]]
        self._orders.put(row, (both["count"].sum(), both["last_us"].max()))
        self.erase([alias])

    def erase(self, people: Sequence[str]) -> None:
        rows = np.unique(self.ids.find(people))
        rows = rows[rows != NO_ROW]
        self.ids.release(rows)
        for table in self._people, self._orders, *map(self._column, self._header.types):
            table.clear(rows)

    def of_goal(self) -> tuple[Rows, Doubles]:
        """Each person's arm, and their events or value of the plan's goal. It is much quicker than `outcomes_of`."""
        people = self._people.data
        goal = self.plan.goal
        types = self._header.types
        figures = people["positives"].astype(float) if goal is None else np.zeros(len(people))
        for name in types if goal == VALUE else set(types) & {goal}:
            figures += self._column(name).data["value" if goal == VALUE else "events"]
        is_used = people["joined_ms"] > 0
        return people["arm"][is_used].astype(np.int32), figures[is_used]

    def dump(self, choice: Choice) -> Arrays:
        return {"header": packed(self._header)} | dump_parts(self._parts(), choice)

    def restore(self, arrays: Arrays) -> None:
        self._header = unpacked(arrays["header"], _Header)
        restore_parts(self._parts(), arrays)
        self._orders.grow(self._people.size)

    def _parts(self) -> dict[str, Part]:
        columns = {f"type{number}": self._columns[name] for number, name in enumerate(self._header.types)}
        orders = {"orders": self._orders} if self._header.counts_orders else {}
        return {"ids": self.ids, "people": self._people, **columns, **orders}

    def _join(self, person: str, joined_ms: int, arm: int) -> int:
        (row,) = self.ids.admit([person], np.array([NO_ROW], np.int32))
        self._people.grow(row + 1)
        self._orders.grow(row + 1)
        self._people.put(row, (joined_ms, 0, arm))
        return row

    def _add(self, rows: Rows, acts: Acts, places: Longs, is_event: Flags) -> None:
        _add_at(self._people, "positives", rows, acts.is_positive[places])
        values = acts.values[places]
        by_type = defaultdict(list)
        self._header.unreadable_values += int(np.isnan(values).sum())
        for k, place in enumerate(places.tolist()):
            by_type[acts.types[place]].append(k)
        for name, some in by_type.items():
            column = self._column(self._column_name(name))
            _add_at(column, "events", rows[some], is_event[some])
            _add_at(column, "value", rows[some], np.nan_to_num(values[some]))
        is_sale = values > 0
        if self._header.counts_orders and is_sale.any():
            self._add_orders(rows[is_sale], acts, places[is_sale])

    def _add_orders(self, rows: Rows, acts: Acts, places: Longs) -> None:
        if acts.line_times_us is None:
            _add_at(self._orders, "count", rows, np.ones(len(rows), bool))
            return
        for row, time_us in zip(rows.tolist(), acts.line_times_us[places].tolist(), strict=True):
            count, last_us = self._orders.data[row].item()
            if not count or time_us != last_us:
                self._orders.put(row, (count + 1, time_us))

    def _column_name(self, type_: str | None) -> str:
        name = (type_ or NO_TYPE)[:_TYPE_CHARACTERS]
        types = self._header.types
        if name not in types and name != self.plan.goal and len(types) >= _MOST_TYPES:
            name = OTHER_TYPES
        if name not in types:
            types.append(name)
        return name

    def _column(self, name: str) -> Table:
        self._columns[name].grow(self._people.size)
        return self._columns[name]


class Ledgers:
    """One shard's part of every experiment, by name."""

    def __init__(self) -> None:
        self.by_name: dict[str, Ledger] = {}

    def follow(self, plans: Iterable[Plan]) -> None:
        """Have a ledger for just these plans."""
        self.by_name = {plan.name: self._ledger_for(plan) for plan in plans}

    def dump(self, choice: Choice) -> Arrays:
        arrays: Arrays = {"plans": packed([ledger.plan for ledger in self.by_name.values()])}
        for number, ledger in enumerate(self.by_name.values()):
            arrays |= named(str(number), ledger.dump(choice))
        return arrays

    def restore(self, arrays: Arrays) -> None:
        self.follow(unpacked(arrays["plans"], list[Plan]))
        for number, ledger in enumerate(self.by_name.values()):
            ledger.restore(within(str(number), arrays))

    def _ledger_for(self, plan: Plan) -> Ledger:
        """A name that was deleted and used again has another start."""
        ledger = self.by_name.get(plan.name)
        if ledger is None or ledger.plan.started_ms != plan.started_ms:
            return Ledger(plan)
        ledger._header.plan = plan
        return ledger


def outcomes_of(shards: Sequence[Ledger]) -> Outcomes:
    """A merged person may have figures on several shards, and counts once. The last ledger's plan is taken."""
    everyone = Ids()
    used = [ledger.ids.used_rows() for ledger in shards]
    if len(shards) == 1:
        places = np.arange(len(used[0]), dtype=np.int32)
    else:
        ids = [person for ledger, rows in zip(shards, used, strict=True) for person in ledger.ids.at(rows.tolist())]
        places = everyone.find(ids)
        everyone.admit(ids, places)
    people: Records = np.concatenate([ledger._people.data[rows] for ledger, rows in zip(shards, used, strict=True)])
    by_time = np.argsort(people["joined_ms"], kind="stable")
    firsts = by_time[np.sort(np.unique(places[by_time], return_index=True)[1])]

    def summed(figures: Doubles) -> Doubles:
        return np.bincount(places, figures).astype(float)[places[firsts]]

    events = {}
    values = {}
    headers = [ledger._header for ledger in shards]
    for name in dict.fromkeys(name for header in headers for name in header.types):
        cells = np.concatenate([ledger._column(name).data[rows] for ledger, rows in zip(shards, used, strict=True)])
        if cells["events"].any():
            events[name] = summed(cells["events"])
        if cells["value"].any():
            values[name] = summed(cells["value"])
    orders = np.concatenate([ledger._orders.data["count"][rows] for ledger, rows in zip(shards, used, strict=True)])
    return Outcomes(
        shards[-1].plan,
        people["arm"][firsts].astype(np.int32),
        people["joined_ms"][firsts],
        summed(people["positives"]),
        events,
        values,
        max(header.counted_until_ms for header in headers),
        sum(header.unreadable_values for header in headers),
        any(header.is_full for header in headers),
        summed(orders) if all(header.counts_orders for header in headers) else None,
    )


def _add_at(table: Table, field: str, rows: Rows, amounts: Flags | Doubles) -> None:
    np.add.at(table.data[field], rows, np.asarray(amounts, table.data[field].dtype))
    table.put(rows, table.data[rows])
