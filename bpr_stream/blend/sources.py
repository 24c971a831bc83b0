"""Where candidates come from. Each source adds to `desk.sheet.items[count:]`, and returns the new count."""

import numpy as np

from bpr_stream.blend.query import HABIT_CANDIDATES, HEAD_CANDIDATES, NEIGHBOUR_CANDIDATES, Desk, Query
from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import as_lines, load, prefetch, store
from bpr_stream.compiled.pool import keep_best
from bpr_stream.compiled.vectors import dot
from bpr_stream.records import NO_ROW
from bpr_stream.state.history import REPEAT_NONE, liked_item, span
from bpr_stream.state.leaders import HEAD_START, HEAD_STOP
from bpr_stream.state.trend import T3K, prior_of


@step
def gather(desk: Desk, query: Query) -> int:
    """No source offers what is excluded, or what an earlier one has taken."""
    count = leaders(desk, 0)
    count = habits(desk, query, count)
    count = neighbours(desk, query, count)
    return head(desk, query, count)


@step
def leaders(desk: Desk, count: int) -> int:
    """The 16 highest by T300, and by T30k."""
    for place in range(HEAD_START):
        count = _take(desk, desk.facts.leaders[0].members[place] - 1, count)
    return count


@step
def habits(desk: Desk, query: Query, count: int) -> int:
    """The user's own items that may come back, by how often they had them, plus 25 / (10 + how long ago)."""
    if desk.repeats == REPEAT_NONE or query.user == NO_ROW:
        return count
    size, (start, stop) = 0, span(desk.facts.history, query.user)
    for place in range(start, stop):
        item = liked_item(desk.facts.history.entries[place])
        if item != NO_ROW and desk.notes[item].own_age == stop - place:
            size = _offer(desk, size, item, desk.notes[item].own_events + 25 / (10 + stop - place))
    return _take_best(desk, size, HABIT_CANDIDATES, count)


@step
def neighbours(desk: Desk, query: Query, count: int) -> int:
    """The heaviest neighbours of the user's latest items. They reach the whole catalogue."""
    size = 0
    for item in desk.neighbours[: query.neighbours]:
        note = desk.notes[np.uint32(item)]
        size = _offer(desk, size, item, note.near + note.far)
    return _take_best(desk, size, NEIGHBOUR_CANDIDATES, count)


@step
def head(desk: Desk, query: Query, count: int) -> int:
    """The best by the factor model's score, among the 1,024 highest by T30k."""
    members, priors, size = desk.facts.leaders[0].members[HEAD_START:HEAD_STOP], desk.head_trends[0].values, 0
    for place in range(len(members)):
        if members[place]:
            item = members[place] - 1
            size = _offer(desk, size, item, dot(query.x, load(desk.v, item)) + priors[place])
    return _take_best(desk, size, HEAD_CANDIDATES, count)


@step
def open_head(desk: Desk) -> None:
    """Work out the head's trend priors, in `head_trends[0]`, which all queries share until the next event."""
    members, clock = desk.facts.leaders[0].members[HEAD_START:HEAD_STOP], desk.facts.totals[0].clock
    for place in range(len(members)):
        item = desk.facts.items.data[max(0, members[place] - 1)]
        desk.head_trends[0].values[place], desk.head_trends[1].values[place] = item.trends[T3K], clock - item.last_seen
    lines, count = as_lines(desk.head_trends)
    for k in range(count):
        store(lines, k, prior_of(load(lines, k), load(lines, count + k)))


@step
def _offer(desk: Desk, size: int, item: int, score: float) -> int:
    desk.pool.items[np.uint32(size)], desk.pool.scores[np.uint32(size)] = item, score
    return size + (not desk.notes[np.uint32(item)].is_taken)


@step
def _take_best(desk: Desk, size: int, wanted: int, count: int) -> int:
    for k in range(keep_best(desk.pool, size, wanted)):
        count = _take(desk, desk.pool.items[k], count)
    return count


@step
def _take(desk: Desk, item: int, count: int) -> int:
    if item == NO_ROW or desk.notes[item].is_taken:
        return count
    desk.notes[item].is_taken, desk.sheet.items[count] = True, item
    prefetch(desk.v, item)
    prefetch(desk.facts.items.data, item)
    return count + 1
