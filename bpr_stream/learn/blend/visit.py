"""Counts a guest's visit in copies of its items' records, as ranking changes no state.

The blend has learned from users whose events were already in the trends and the neighbours. A visit has to look the
same, or its own items would seem less popular and less related than any user's do.
"""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.scan import SCAN_OVERRUN, find
from bpr_stream.model.facts import Facts
from bpr_stream.model.influence import repeat_influence
from bpr_stream.model.neighbours import MEMORY, NEIGHBOURS, WINDOW_ITEMS, link_pair
from bpr_stream.model.trend import ITEM, count_event, decay_over
from bpr_stream.records import Records, Rows

_COUNTED_EVENTS = 20


class Visit(NamedTuple):
    """The distinct items of a visit, with a copy of each one's record and of its row of neighbours."""

    items: Rows  # it has room for a scan
    records: Records
    neighbours: Records


def new_visit(size: int) -> Visit:
    return Visit(np.zeros(size + SCAN_OVERRUN, np.int32), np.zeros(size, ITEM), np.zeros(size, NEIGHBOURS))


NO_VISIT = new_visit(0)


class VisitCounter:
    """Owns the copies. Each visit takes the place of the one before."""

    def __init__(self) -> None:
        self._space = new_visit(_COUNTED_EVENTS)

    def counted(self, facts: Facts, events: Rows) -> Visit:
        """`events` are the visit's items, oldest first. They count as if they had come at the usual intervals."""
        if not len(events):
            return NO_VISIT
        space = self._space
        size = _count(facts.items.data, facts.neighbours.data, facts.totals, events[-_COUNTED_EVENTS:].copy(), space)
        return Visit(space.items, space.records[:size], space.neighbours[:size])


@step
def record_of(facts: Facts, visit: Visit, item: Any) -> Any:
    place = find(visit.items, 0, len(visit.records), item, -1)
    return facts.items.data[item] if place < 0 else visit.records[place]


@step
def neighbours_of(facts: Facts, visit: Visit, item: Any) -> Any:
    place = find(visit.items, 0, len(visit.records), item, -1)
    return facts.neighbours.data[item] if place < 0 else visit.neighbours[place]


@kernel
def _count(items: Records, neighbours: Records, totals: Records, events: Rows, visit: Visit) -> int:
    """Returns how many distinct items there are."""
    size = 0
    wait = int(totals[0].median_wait)
    for position, i in enumerate(events):
        place = find(visit.items, 0, size, i, -1)
        if place < 0:
            place = size
            size += 1
            visit.items[place] = i
            visit.records[place] = items[i]
            visit.neighbours[place] = neighbours[i]
        repeats = 0
        for earlier in events[:position]:
            repeats += earlier == i
        influence = repeat_influence(repeats)
        record = visit.records[place]
        happened_at = totals[0].clock - wait - (len(events) - 1 - position) * (wait + 1)
        counted_at = max(happened_at, record.last_seen)
        count_event(record, decay_over(counted_at - happened_at), influence, counted_at, position, repeats > 0)
        for k in range(min(position, WINDOW_ITEMS)):
            h = events[position - 1 - k]
            if h != i or k == 0:
                earlier_row = visit.neighbours[find(visit.items, 0, size, h, -1)]
                link_pair(earlier_row, visit.neighbours[place], h, i, k, influence, 1 / MEMORY)
    return size
