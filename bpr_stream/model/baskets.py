"""What is bought together. A *line* is one item of one basket, and the clock here counts lines, not events.

Lines come one at a time, so a ring of the latest ones holds the baskets that may still grow. Each line points to its
user's line before it. Each item has trends of its own here, and a row of *partners*, which works as its neighbours do.
"""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.lanes import prefetch
from bpr_stream.model.eviction import flags_of, unlink_items
from bpr_stream.model.influence import repeat_influence
from bpr_stream.model.leaders import LEADERS, promote
from bpr_stream.model.neighbours import LINKS, MEMORY, link
from bpr_stream.model.table import (
    CHANGED,
    Choice,
    Part,
    SmallTable,
    SparseTable,
    Table,
    View,
    dump_parts,
    restore_parts,
)
from bpr_stream.model.trend import ITEM, count_event
from bpr_stream.records import NO_BASKET, NO_ROW, Arrays, Longs, Records, Rows

CART_ITEMS = 64  # a line is paired with at most this many lines before it
_RING_LINES = 2**16
_LINE = np.dtype([("user", np.int32), ("item", np.int32), ("basket", np.int64), ("before", np.int64)], align=True)
_PAIR_SHARES = (np.arange(CART_ITEMS + 1).clip(1)[:, None] ** -0.5 * (1 + np.arange(CART_ITEMS)) ** -0.25).astype(
    np.float32
)


class BasketsView(NamedTuple):
    """The baskets, as kernels see them."""

    clock: Longs  # one value; lines are numbered from 1
    lines: View
    latest: View  # by user: the number of their last line
    items: View
    partners: View
    leaders: Records
    cart: Rows  # scratch


class Baskets:
    """Its tables stay empty until the first line comes."""

    def __init__(self) -> None:
        self._clock = SmallTable(np.int64, 1)
        self._lines = SparseTable(_LINE)
        self._latest = Table(np.int64)
        self.items = SparseTable(ITEM)
        self.partners = SparseTable(LINKS)
        self.leaders = SmallTable(LEADERS)
        self._cart = np.zeros(CART_ITEMS, np.int32)
        self._parts: dict[str, Part] = {
            "clock": self._clock,
            "lines": self._lines,
            "latest": self._latest,
            "items": self.items,
            "partners": self.partners,
            "leaders": self.leaders,
        }

    @property
    def clock(self) -> int:
        return int(self._clock.view.data[0])

    @property
    def view(self) -> BasketsView:
        tables = self._lines.view, self._latest.view, self.items.view, self.partners.view
        return BasketsView(self._clock.data, *tables, self.leaders.data, self._cart)

    def grow(self, users: int, items: int) -> None:
        self._lines.grow(_RING_LINES)
        self._latest.grow(users)
        self.items.grow(items)
        self.partners.grow(items)
        self.leaders.grow(1)

    def add(self, events: Records, keys: Longs) -> None:
        """`keys` has each event's basket, or NO_BASKET. The tables must have grown to their rows."""
        _add_lines(self.view, events, keys)

    def counts(self, items: Rows) -> Longs:
        """How many baskets each of these items has been in."""
        counts = np.zeros(len(items), np.int64)
        is_inside = items < self.items.size
        counts[is_inside] = self.items.data["count"][items[is_inside]]
        return counts

    def forget_users(self, users: Rows) -> None:
        """What their baskets added to the counts stays, and names nobody."""
        users = users[users < self._latest.size]
        if self._latest.data[users].any():
            self._lines.clear(self._lines_of("user", users))
            self._latest.clear(users)

    def forget_items(self, items: Rows) -> None:
        places = self._lines_of("item", items)
        self._lines.data["item"][places] = NO_ROW
        self._lines.view.changed[places] = CHANGED
        items = items[items < self.items.size]
        self.items.clear(items)
        unlink_items(self.leaders.data, self.partners.view, flags_of(items, self.items.size))

    def _lines_of(self, role: str, rows: Rows) -> Longs:
        lines = self._lines.data
        return np.flatnonzero(np.isin(lines[role], rows) & (lines["basket"] != NO_BASKET))

    def dump(self, choice: Choice) -> Arrays:
        return dump_parts(self._parts, choice)

    def restore(self, arrays: Arrays) -> None:
        restore_parts(self._parts, arrays)


@kernel
def _add_lines(baskets: BasketsView, events: Records, keys: Longs) -> None:
    for k, basket in enumerate(keys):
        if basket != NO_BASKET:
            size, influence = _read_cart(baskets, events[k], basket)
            if influence:
                _add_line(baskets, events[k], basket, size, influence)


@step
def _read_cart(baskets: BasketsView, event: Any, basket: int) -> tuple[int, float]:
    """Fill `cart` with the basket's items so far, the latest first. Returns how many, and the influence of this line.

    It has none if the basket has the item already, and less the more often the user's last baskets had it.
    """
    number = baskets.latest.data[event.user]
    size = 0
    repeats = 0
    for _ in range(CART_ITEMS):
        if number <= max(0, baskets.clock[0] - _RING_LINES):
            break
        line = baskets.lines.data[number % _RING_LINES]
        if line.basket != basket:
            repeats += line.item == event.item
        elif line.item == event.item:
            return size, 0.0
        elif line.item != NO_ROW:
            prefetch(baskets.partners.data, line.item)
            baskets.cart[size] = line.item
            size += 1
        number = line.before
    return size, repeat_influence(repeats)


@step
def _add_line(baskets: BasketsView, event: Any, basket: int, size: int, influence: float) -> None:
    """The k-th latest of n earlier lines is paired with this one at influence / (n^0.5 k^0.25)."""
    u = event.user
    i = event.item
    items = baskets.items
    partners = baskets.partners
    baskets.clock[0] += 1
    number = baskets.clock[0]
    line = baskets.lines.data[number % _RING_LINES]
    line.user = u
    line.item = i
    line.basket = basket
    line.before = baskets.latest.data[u]
    baskets.latest.data[u] = number
    count_event(items.data[i], 1.0, influence, number, size, False)
    promote(baskets.leaders[0], i, items.data[i], 0.0)
    baskets.lines.changed[number % _RING_LINES] = CHANGED
    baskets.latest.changed[u] = CHANGED
    items.changed[i] = CHANGED
    for k, other in enumerate(baskets.cart[:size]):
        increment = influence * _PAIR_SHARES[size, k]
        link(partners.data[other], i, increment, 1 / MEMORY)
        link(partners.data[i], other, increment, 1 / MEMORY)
        partners.changed[other] = CHANGED
        partners.changed[i] = CHANGED
