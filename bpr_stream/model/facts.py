"""All that follows from the events alone, with no learning. Trainer and reader each keep it up with `observe`."""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, large_step, step
from bpr_stream.compiled.lanes import prefetch
from bpr_stream.model.attributes import AttributesView, count_attributes
from bpr_stream.model.history import (
    DISLIKED,
    FLAG_BITS,
    REPEATABLE,
    HistoryView,
    append,
    prefetch_latest,
    times_had,
)
from bpr_stream.model.influence import LONGEST_STREAK, add_load, add_stranger, add_wait, influence, stranger_influence
from bpr_stream.model.leaders import promote
from bpr_stream.model.neighbours import link_event
from bpr_stream.model.table import CHANGED, View
from bpr_stream.model.trend import count_event
from bpr_stream.records import Records

EVENT = np.dtype([("user", np.int32), ("item", np.int32), ("weight", np.float32), ("repeatable", np.bool_)])
TOTALS = np.dtype(
    [
        ("clock", np.int64),  # events so far
        ("item_rows", np.int64),  # rows that those events have used; the tables may be ahead by a batch
        ("user_left_at", np.int64),  # the clock when a user was last evicted or erased
        ("item_left_at", np.int64),
        ("median_load", np.float64),
        ("median_wait", np.float64),
        ("known_recently", np.float64),  # the share of users' steps that went to a neighbour
        ("known_usually", np.float64),
        ("usual_strangers", np.float64),  # see `influence`
        ("usual_events", np.float64),
    ],
    align=True,
)


class Facts(NamedTuple):
    """The facts, as kernels see them."""

    history: HistoryView
    items: View
    totals: Records
    leaders: Records  # empty in a model with no blend, as are the neighbours
    neighbours: View
    attributes: AttributesView
    streaks: View  # by item: how many of its latest events in a row were strangers'


@step
def influence_of(facts: Facts, event: Any) -> float:
    """The influence of an event that is about to be observed. A dislike has none."""
    if event.weight <= 0:
        return 0.0
    user = facts.history.users[event.user]
    repeats = times_had(facts.history, event.user, event.item)
    share = influence(user, facts.totals[0], repeats)
    if _is_stranger(facts.history, event.user, repeats):
        share *= stranger_influence(facts.totals[0], facts.streaks.data[event.item])
    return share


@large_step
def observe(facts: Facts, event: Any, share: float) -> None:
    """Add an event to the facts. `share` is `influence_of` it."""
    history = facts.history
    totals = facts.totals[0]
    u = event.user
    i = event.item
    user = history.users[u]
    add_load(user, totals)
    add_wait(user, totals)
    totals.clock += 1
    totals.item_rows = max(totals.item_rows, i + 1)
    if event.weight > 0:
        repeats = times_had(history, u, i)
        _count_streak(facts, i, _is_stranger(history, u, repeats))
        count_event(facts.items.data[i], event.weight, share, totals.clock, user.total, repeats > 0)
        facts.items.changed[i] = CHANGED
        if len(facts.leaders):
            promote(facts.leaders[0], i, facts.items.data[i], 0.0)
            link_event(facts.neighbours, history, totals, u, i, share)
        count_attributes(facts.attributes, i, facts.items.data[i], share, totals.clock)
    append(history, u, i << FLAG_BITS | (DISLIKED if event.weight < 0 else REPEATABLE * event.repeatable))
    user.last_seen = totals.clock


@step
def _is_stranger(history: HistoryView, u: int, repeats: int) -> bool:
    """`repeats` is how often the user's history holds the event's item."""
    return bool(repeats == min(history.users[u].total, history.capacity))


@step
def _count_streak(facts: Facts, i: int, is_stranger: bool) -> None:
    add_stranger(facts.totals[0], is_stranger)
    streak = min(facts.streaks.data[i] + 1, LONGEST_STREAK) if is_stranger else 0
    if streak != facts.streaks.data[i]:
        facts.streaks.data[i] = streak
        facts.streaks.changed[i] = CHANGED


@step
def look_ahead(facts: Facts, events: Records, k: int) -> None:
    """Start fetching what the events after `events[k]` will need."""
    later = events[min(k + 2, len(events) - 1)]
    following = events[min(k + 1, len(events) - 1)]
    prefetch(facts.history.users, later.user)
    prefetch(facts.items.data, later.item)
    prefetch_latest(facts.history, following.user)
    prefetch(facts.neighbours.data, following.item)


@kernel
def observe_all(facts: Facts, events: Records) -> None:
    for k in range(len(events)):
        look_ahead(facts, events, k)
        observe(facts, events[k], influence_of(facts, events[k]))
