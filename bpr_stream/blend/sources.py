"""Where candidates come from. Each source adds to `desk.sheet.items[count:]`, and returns the new count."""

import numpy as np

from bpr_stream.blend.query import HABIT_CANDIDATES, HEAD_CANDIDATES, NEIGHBOUR_CANDIDATES, Desk, Query, note_of
from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import load, prefetch
from bpr_stream.compiled.top import Top, offer
from bpr_stream.compiled.vectors import dot
from bpr_stream.records import NO_ROW
from bpr_stream.state.history import REPEAT_NONE, liked_item, span
from bpr_stream.state.leaders import HEAD_START, HEAD_STOP
from bpr_stream.state.trend import trend_prior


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
    best, (start, stop) = _open_best(desk, HABIT_CANDIDATES), span(desk.facts.history, query.user)
    for place in range(start, stop):
        item = liked_item(desk.facts.history.entries[place])
        if item != NO_ROW and not desk.notes[item].is_taken and desk.notes[item].own_age == stop - place:
            offer(best, 0, item, desk.notes[item].own_events + 25 / (10 + stop - place))
    return _take_best(desk, best, count)


@step
def neighbours(desk: Desk, query: Query, count: int) -> int:
    """The heaviest neighbours of the user's latest items. They reach the whole catalogue."""
    best = _open_best(desk, NEIGHBOUR_CANDIDATES)
    for item in desk.neighbours[: query.neighbours]:
        note = desk.notes[item]
        if not note.is_taken:
            offer(best, 0, item, note.near + note.far)
    return _take_best(desk, best, count)


@step
def head(desk: Desk, query: Query, count: int) -> int:
    """The best by the factor model's score, among the 1,024 highest by T30k."""
    members, best = desk.facts.leaders[0].members, _open_best(desk, HEAD_CANDIDATES)
    for place in range(HEAD_START, HEAD_STOP):
        if members[place]:
            item = members[place] - 1
            score = dot(query.x, load(desk.v, item)) + desk.head_priors[place]
            if score >= best.scores[0, 0] and not note_of(desk, item).is_taken:
                offer(best, 0, item, score)
    return _take_best(desk, best, count)


@step
def open_head(desk: Desk) -> None:
    """Work out the head's trends, which all queries share until the next event."""
    members, clock = desk.facts.leaders[0].members, desk.facts.totals[0].clock
    for place in range(HEAD_START, HEAD_STOP):
        if members[place]:
            desk.head_priors[place] = trend_prior(desk.facts.items.data[members[place] - 1], clock)


@step
def _open_best(desk: Desk, size: int) -> Top:
    best = Top(desk.best.items[:, :size], desk.best.scores[:, :size])
    for k in range(size):
        best.items[0, k], best.scores[0, k] = NO_ROW, -np.inf
    return best


@step
def _take_best(desk: Desk, best: Top, count: int) -> int:
    for k in range(best.items.shape[1]):
        count = _take(desk, best.items[0, k], count)
    return count


@step
def _take(desk: Desk, item: int, count: int) -> int:
    if item == NO_ROW or note_of(desk, item).is_taken:
        return count
    desk.notes[item].is_taken, desk.sheet.items[count] = True, item
    prefetch(desk.v, item)
    prefetch(desk.facts.items.data, item)
    return count + 1
