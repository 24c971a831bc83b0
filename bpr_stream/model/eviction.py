"""Chooses who leaves a full model, and removes every reference to them, so that their rows can be used again."""

import numpy as np

from bpr_stream.compiled.jit import kernel
from bpr_stream.model.facts import Facts
from bpr_stream.model.history import FLAG_BITS, FORGOTTEN, clear, drop_old_dislike, old_dislikes_span, span
from bpr_stream.model.neighbours import SLOTS
from bpr_stream.model.table import CHANGED, View
from bpr_stream.records import Flags, Longs, Records, Rows

_EVICTED_PART = 16  # many go at once, as removing references takes a pass over the model
_PROBATION_PART = 4


def choose(rows: Rows, last_seen: Longs, events: Longs, limit: int) -> Rows:
    """Of these rows, those to evict so that a sixteenth of the limit is free.

    Ids with one event go first, then the longest inactive. The newest one-event ids, up to a quarter of the
    limit, count as regulars: otherwise nobody could stay long enough to become one.
    """
    count = len(rows) - limit + max(1, limit // _EVICTED_PART)
    singles = rows[events[rows] <= 1]
    first = _oldest(singles, last_seen, min(count, len(singles) - limit // _PROBATION_PART))
    others = rows[~flags_of(first, len(last_seen))[rows]]
    return np.sort(np.concatenate([first, _oldest(others, last_seen, count - len(first))]))


def _oldest(rows: Rows, last_seen: Longs, count: int) -> Rows:
    """Ties go to the lower row. Only the rows that may be chosen are sorted, as learning waits meanwhile."""
    if count <= 0:
        return rows[:0]
    times = last_seen[rows]
    if count < len(times):
        rows = rows[times <= np.partition(times, count)[count]]
    return rows[np.argsort(last_seen[rows], kind="stable")[:count]]


def flags_of(rows: Rows, size: int) -> Flags:
    flags = np.zeros(size, bool)
    flags[rows] = True
    return flags


@kernel
def forget_users(facts: Facts, users: Rows) -> None:
    for u in users:
        clear(facts.history, u)


@kernel
def forget_items(facts: Facts, users: int, is_gone: Flags) -> None:
    """Take the items out of the first `users` histories, the neighbours and the leader boards."""
    history = facts.history
    for u in range(users):
        start, stop = span(history, u)
        for place in range(start, stop):
            if history.entries[place] != FORGOTTEN and is_gone[history.entries[place] >> FLAG_BITS]:
                history.entries[place] = FORGOTTEN
                history.changed[u] = CHANGED
        start, stop = old_dislikes_span(history, u)
        for place in range(stop - 1, start - 1, -1):
            if is_gone[history.entries[place] >> FLAG_BITS]:
                drop_old_dislike(history, u, place)
                history.changed[u] = CHANGED
    unlink_items(facts.leaders, facts.neighbours, is_gone)


@kernel
def unlink_items(boards: Records, neighbours: View, is_gone: Flags) -> None:
    """Where there are no boards, there are no neighbours either."""
    for leaders in boards:
        for place in range(len(leaders.keys)):
            if leaders.members[place] and is_gone[leaders.members[place] - 1]:
                leaders.members[place] = 0
                leaders.keys[place] = 0.0
        for board in range(len(leaders.floors)):
            leaders.floors[board] = 0.0
    for i in range(len(is_gone) if len(boards) else 0):
        row = neighbours.data[i]
        for slot in range(SLOTS):
            if row.members[slot] and (is_gone[i] or is_gone[row.members[slot] - 1]):
                row.members[slot] = 0
                row.weights[slot] = 0.0
                neighbours.changed[i] = CHANGED
