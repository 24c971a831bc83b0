"""Keeps each person's recent clicks, which a sale may follow, and their recent orders, which a late click may precede.

People are kept by id and not by the model's rows, so one who is evicted keeps their clicks.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from bpr_stream.model.ids import Ids
from bpr_stream.model.table import Choice, Part, Table, dump_parts, packed, restore_parts, unpacked
from bpr_stream.records import NO_ROW, Arrays, Longs, Rows

MOST_ENTRIES = 1_000_000  # clicks and lines of orders
MOST_OWN_CLICKS = 500
MOST_OWN_LINES = 500
_FREED_PART = 16  # of the limit, at a time

Moment = tuple[int, int]  # a time in Unix microseconds, and a number that keeps the order of arrival at one time

_PERSON = np.dtype([("clicks", np.int32), ("lines", np.int32), ("last_number", np.int64), ("last_day", np.int64)])


class Click(msgspec.Struct, array_like=True, gc=False):
    """A click on an item in a row."""

    at: Moment
    last_day: int  # on which it is kept
    item: str
    list_id: str
    type: str | None


class SoldLine(msgspec.Struct, array_like=True, gc=False):
    """An item of an order, and the click that has the credit for it, if any has."""

    item: str
    revenue: float
    list_id: str = ""
    clicked_at: Moment = (0, 0)


class Order(msgspec.Struct, array_like=True, gc=False):
    """A sale of some items."""

    at: Moment
    last_day: int  # on which it is kept
    id: str | None
    lines: list[SoldLine]


class Person(msgspec.Struct, array_like=True, gc=False):
    """One person's clicks and orders, in the order of their arrival."""

    clicks: list[Click] = []
    orders: list[Order] = []


class _Totals(msgspec.Struct):
    last_number: int = 0
    today: int = 0
    entries: int = 0


_decode = msgspec.msgpack.Decoder(Person).decode
_encode = msgspec.msgpack.Encoder().encode


class OpenClicks:
    """One shard's people. Each is one string of MessagePack, which takes far less memory than its objects."""

    def __init__(self, most_entries: int = MOST_ENTRIES) -> None:
        self._most_entries = most_entries
        self.ids = Ids()
        self._people = _People()
        self._totals = _Totals()
        self._parts: dict[str, Part] = {"ids": self.ids, "people": self._people}

    @property
    def today(self) -> int:
        """The latest day that `begin_day` was given."""
        return self._totals.today

    @property
    def click_count(self) -> int:
        return int(self._people.sizes.data["clicks"].sum())

    def take_numbers(self, count: int) -> range:
        """For the moments of the next acts."""
        first = self._totals.last_number + 1
        self._totals.last_number += count
        return range(first, first + count)

    def stored(self, person_id: str) -> Person:
        """A copy of all that is kept of them."""
        row = self.ids.row(person_id)
        return Person() if row == NO_ROW else _decode(self._people.encoded[row])

    def get(self, person_id: str) -> Person:
        """A copy, without what has run out."""
        person = self.stored(person_id)
        today = self.today
        clicks = [click for click in person.clicks if click.last_day >= today]
        return Person(clicks, [order for order in person.orders if order.last_day >= today])

    def put(self, person_id: str, person: Person) -> int:
        """Returns how many clicks, of anyone, the limits have closed for it."""
        clicks = person.clicks[-MOST_OWN_CLICKS:]
        orders = _latest_orders(person.orders) if person.orders else []
        newest: list[Click | Order] = [*clicks[-1:], *orders[-1:]]
        if not newest:
            self.erase([person_id])
            return 0
        row = self.ids.row(person_id)
        if row == NO_ROW:
            (row,) = self.ids.admit([person_id], np.array([NO_ROW], np.int32))
            self._people.grow(row + 1)
        sizes = self._people.sizes
        lines = sum(len(order.lines) for order in orders)
        earlier_clicks, earlier_lines, _, _ = sizes.view.data[row].item()
        last_number = max(newest[0].at[1], newest[-1].at[1])
        last_day = max(newest[0].last_day, newest[-1].last_day)
        sizes.put(row, (len(clicks), lines, last_number, last_day))
        self._people.encoded[row] = _encode(Person(clicks, orders))
        self._totals.entries += len(clicks) + lines - earlier_clicks - earlier_lines
        dropped = len(person.clicks) - len(clicks)
        return dropped + self._make_room() if self._totals.entries > self._most_entries else dropped

    def begin_day(self, day: int) -> None:
        """Forget the people of whom nothing is to be kept so long."""
        self._totals.today = day
        rows = self.ids.used_rows()
        self._release(rows[self._people.sizes.data["last_day"][rows] < day])

    def erase(self, person_ids: Sequence[str]) -> None:
        rows = np.unique(self.ids.find(person_ids))
        self._release(rows[rows != NO_ROW])

    def dump(self, choice: Choice) -> Arrays:
        return {"totals": packed(self._totals)} | dump_parts(self._parts, choice) if self.today else {}

    def restore(self, arrays: Arrays) -> None:
        if arrays:  # there are none until a message has named a row
            self._totals = unpacked(arrays["totals"], _Totals)
            restore_parts(self._parts, arrays)

    def _make_room(self) -> int:
        """Forget those who have been idle longest. Returns how many clicks they had."""
        sizes = self._people.sizes.data
        rows = self.ids.used_rows()
        rows = rows[np.argsort(sizes["last_number"][rows])]
        excess = self._totals.entries - self._most_entries + self._most_entries // _FREED_PART
        rows = rows[: self._entries(rows).cumsum().searchsorted(excess) + 1]
        clicks = int(sizes["clicks"][rows].sum())
        self._release(rows)
        return clicks

    def _entries(self, rows: Rows) -> Longs:
        sizes = self._people.sizes.data[rows]
        entries: Longs = sizes["clicks"].astype(np.int64) + sizes["lines"]
        return entries

    def _release(self, rows: Rows) -> None:
        if len(rows):
            self._totals.entries -= int(self._entries(rows).sum())
            self.ids.release(rows)
            self._people.clear(rows)


class _People:
    """By row: an encoded `Person`, and the sizes that the limits go by. A row of `sizes` marks a change to both."""

    def __init__(self) -> None:
        self.sizes = Table(_PERSON)
        self.encoded: list[bytes] = []

    def grow(self, size: int) -> None:
        self.sizes.grow(size)
        self.encoded += [b""] * (size - len(self.encoded))

    def clear(self, rows: Rows) -> None:
        self.sizes.clear(rows)
        for row in rows.tolist():
            self.encoded[row] = b""

    def dump(self, choice: Choice) -> Arrays:
        rows = self.sizes.take(choice, lambda some: np.array([len(self.encoded[row]) for row in some.tolist()]))
        return self.sizes.dump_rows(rows) | {"encoded": packed([self.encoded[row] for row in rows.tolist()])}

    def restore(self, arrays: Arrays) -> None:
        self.sizes.restore(arrays)
        self.grow(self.sizes.size)
        for row, encoded in zip(arrays["rows"].tolist(), unpacked(arrays["encoded"], list[bytes]), strict=True):
            self.encoded[row] = encoded


def _latest_orders(orders: list[Order]) -> list[Order]:
    """As many as have MOST_OWN_LINES in all."""
    lines = 0
    for place in reversed(range(len(orders))):
        lines += len(orders[place].lines)
        if lines > MOST_OWN_LINES:
            return orders[place + 1 :]
    return orders
