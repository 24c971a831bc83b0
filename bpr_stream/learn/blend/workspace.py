"""The buffers that scoring works in, and what is worked out once for a user before any candidate is looked at."""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, load, prefetch, store, zeros
from bpr_stream.compiled.select_best import Pool, new_pool
from bpr_stream.compiled.vectors import dot
from bpr_stream.learn.blend.reach import (
    FAR_SHARES,
    MOST_REACHED,
    NEIGHBOURED_ITEMS,
    Reach,
    mark_reach,
    no_reach,
    unmark_reach,
)
from bpr_stream.learn.blend.taste import Taste, close_taste, new_taste, open_taste
from bpr_stream.learn.blend.visit import NO_VISIT, Visit
from bpr_stream.model.blend_schema import DETAILS, FEATURES, GATES, TRAITS
from bpr_stream.model.facts import Facts
from bpr_stream.model.history import (
    DISLIKED,
    FLAG_BITS,
    FORGOTTEN,
    excludes,
    liked_item,
    old_dislikes_span,
    recent_items,
    span,
)
from bpr_stream.model.leaders import HEAD_START, HEAD_STOP, NO_BOOSTS
from bpr_stream.model.model import Model
from bpr_stream.model.table import SmallTable, Table
from bpr_stream.model.trend import HALF_LIVES
from bpr_stream.model.user_vector import CONTEXT_ITEMS, user_vector
from bpr_stream.records import NO_ROW, REPEAT_NONE, Flags, Floats, Records, Rows, Vectors, row_type

NEIGHBOUR_CANDIDATES = 32
HEAD_CANDIDATES = 32
HOP_CANDIDATES = 32
HABIT_CANDIDATES = 48
ALIKE_CANDIDATES = 16
MOST_CANDIDATES = (
    HEAD_START + NEIGHBOUR_CANDIDATES + HEAD_CANDIDATES + HOP_CANDIDATES + HABIT_CANDIDATES + ALIKE_CANDIDATES
)

EVERY_ITEM = np.zeros(0, np.bool_)

_COMPARED_ITEMS = 5
_LIFELONG_ITEMS = 128
_RECENT_DECAY = np.float32(0.5 ** (1 / 60))
_REGULAR_DECAY = np.float32(0.5 ** (1 / 300))
_NEGLIGIBLE = np.float32(1e-9)

# What the present user has to do with an item. It is blank between queries.
ITEM_SCRATCH = np.dtype(
    [
        ("near", np.float32),  # its weight as a neighbour of the user's latest items
        ("far", np.float32),  # the same, reaching further back
        ("hop", np.float32),  # its weight as a neighbour of their neighbours
        ("own_events", np.int32),
        ("own_age", np.int32),  # 1 if it was the user's last event, 2 if the one before, and so on
        ("own_recent", np.float32),  # its events, each halving as the user has 60 others
        ("own_regular", np.float32),  # the same, with 300
        ("is_taken", np.bool_),  # excluded, or a candidate already
    ],
    align=True,
)


class Candidates(NamedTuple):
    """One user's candidates, and all that the blend knows of them and of the user."""

    items: Rows
    features: Records
    details: Records
    gates: Floats
    traits: Records  # one row


def candidate_tables() -> dict[str, SmallTable]:
    """The fields of Candidates, by their stored names."""
    return {
        "candidates": SmallTable(np.int32, MOST_CANDIDATES),
        "features": SmallTable(FEATURES, MOST_CANDIDATES),
        "details": SmallTable(DETAILS, MOST_CANDIDATES),
        "gates": SmallTable(np.float32, len(GATES)),
        "traits": SmallTable(TRAITS, 1),
    }


def new_counts(candidates: int) -> Vectors:
    return np.zeros(candidates, row_type(len(HALF_LIVES)))


class Boosted(NamedTuple):
    """What campaigns add to the items' scores. Learning never sees it."""

    logs: Floats  # by item, or empty if none is boosted
    raised: Rows  # the most boosted items


NONE_BOOSTED = Boosted(NO_BOOSTS, np.zeros(0, np.int32))


class ScoringView(NamedTuple):
    """The model as the blend reads it, the candidates that it fills in, and scratch space."""

    facts: Facts
    site_leaders: Records  # the model's own boards, whatever is allowed
    v: Vectors
    network: Vectors
    repeats: int
    allowed: Flags  # by item, or empty if all are. The leader boards in `facts` must hold only allowed items.
    boosted: Boosted
    wait: float  # how many more events of others will pass until the list is read
    visit: Visit
    are_given: bool  # whether the candidates are filled in already, and not to be gathered
    candidates: Candidates
    counts: Vectors  # by candidate: its trend counts, as of now
    scratch: Records
    reached: Rows
    context: Rows
    directions: Vectors  # the vectors of the user's latest distinct items, at a length of 1
    head_trends: Vectors  # see `open_head`
    pool: Pool
    taste: Taste


class UserSummary(NamedTuple):
    """What is worked out once for a user, and shared by all their candidates."""

    user: int
    clock: int
    events: int  # the user's, ever
    idle_events: int  # everyone's, since the user's last
    context_size: int
    last: Any  # h_0, or else any item
    before_last: Any  # the same for h_1
    repeat_share: float  # of the user's latest events
    reach: Reach
    directions: int  # how many of `scoring.directions` are filled in
    attributes: int  # how many of `scoring.taste.used` are
    x: Lanes
    x_lasting: Lanes
    x_lifelong: Lanes
    x_latest: Lanes
    x_previous: Lanes


class ScoringBuffers:
    """Owns the arrays behind a ScoringView."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._item_scratch = Table(ITEM_SCRATCH)
        self._candidates = Candidates(*(table.data for table in candidate_tables().values()))
        self._counts = new_counts(MOST_CANDIDATES)
        self._scratch = (
            np.zeros(MOST_REACHED + 1, np.int32),
            np.zeros(CONTEXT_ITEMS, np.int32),
            np.zeros(_COMPARED_ITEMS, model.item_factors.data.dtype),
            np.zeros(2, row_type(HEAD_STOP - HEAD_START)),
            new_pool(max(MOST_REACHED, HEAD_STOP, model.history.capacity)),
            new_taste(NEIGHBOURED_ITEMS),
        )

    def view(
        self,
        facts: Facts,
        repeats: int,
        allowed: Flags = EVERY_ITEM,
        wait: float = 0.0,
        visit: Visit = NO_VISIT,
        boosted: Boosted = NONE_BOOSTED,
    ) -> ScoringView:
        self._item_scratch.grow(self._model.items.size)
        v = self._model.item_factors.view.data
        scratch = self._item_scratch.view.data
        return ScoringView(
            facts,
            self._model.leaders.data,
            v,
            self._model.network.data,
            repeats,
            allowed,
            boosted,
            wait,
            visit,
            False,
            self._candidates,
            self._counts,
            scratch,
            *self._scratch,
        )


@step
def log_boost(logs: Floats, item: int) -> Any:
    return logs[np.uint32(item)] if len(logs) else np.float32(0)


@step
def open_query(scoring: ScoringView, u: int) -> UserSummary:
    """NO_ROW is a user of whom nothing is known."""
    history = scoring.facts.history
    clock = scoring.facts.totals[0].clock
    none = zeros(scoring.v)
    if u == NO_ROW:
        return UserSummary(u, clock, 0, 0, 0, 0, 0, 0.0, no_reach(), 0, 0, none, none, none, none, none)
    user = history.users[u]
    size = recent_items(history, u, user.total, scoring.context)
    for k in range(size):
        prefetch(scoring.v, scoring.context[k])
    repeat_share = _mark_history(scoring, u)
    nearest = scoring.context[: min(size, NEIGHBOURED_ITEMS)]
    reach = no_reach()
    if size:
        reach = mark_reach(scoring.facts, scoring.visit, nearest, scoring.scratch, scoring.reached, scoring.pool)
    attributes = open_taste(scoring.taste, scoring.facts.attributes, nearest, FAR_SHARES[len(nearest)], clock)
    x_lasting = none
    for k in range(size):
        x_lasting += load(scoring.v, scoring.context[k])
    x = user_vector(scoring.v, scoring.network, scoring.context, size)
    x_latest = load(scoring.v, scoring.context[0]) if size else none
    x_lasting *= 1 / np.sqrt(max(size, 1))
    x_lifelong = _lifelong_vector(scoring, u)
    x_previous = load(scoring.v, scoring.context[1]) if size > 1 else none
    last = np.int64(scoring.context[0] if size else 0)
    before_last = np.int64(scoring.context[1] if size > 1 else 0)
    return UserSummary(
        user=u,
        clock=clock,
        events=user.total,
        idle_events=clock - user.last_seen,
        context_size=size,
        last=last,
        before_last=before_last,
        repeat_share=repeat_share,
        reach=reach,
        directions=_fill_directions(scoring, nearest),
        attributes=attributes,
        x=x,
        x_lasting=x_lasting,
        x_lifelong=x_lifelong,
        x_latest=x_latest,
        x_previous=x_previous,
    )


@step
def close_query(scoring: ScoringView, query: UserSummary) -> None:
    """The candidates must have been released."""
    close_taste(scoring.taste, query.attributes)
    unmark_reach(scoring.scratch, scoring.reached[: query.reach.reached])
    if query.user != NO_ROW:
        _unmark_history(scoring, query.user)


@step
def release_candidates(scoring: ScoringView, count: int) -> None:
    """Let the user's next list take these candidates too."""
    for item in scoring.candidates.items[:count]:
        scoring.scratch[np.uint32(item)].is_taken = False


@step
def copy_candidates(source: Candidates, count: int, target: Candidates) -> None:
    for n in range(count):
        target.items[n] = source.items[n]
        store(target.features, n, load(source.features, n))
        store(target.details, n, load(source.details, n))
    for gate in range(len(source.gates)):
        target.gates[gate] = source.gates[gate]
    target.traits[0] = source.traits[0]


@step
def change_repeats(scoring: ScoringView, query: UserSummary) -> None:
    """Make an open query follow this view's rule on repeats."""
    if query.user != NO_ROW:
        _unmark_history(scoring, query.user)
        _mark_history(scoring, query.user)


@step
def _unmark_history(scoring: ScoringView, u: int) -> None:
    start, stop = span(scoring.facts.history, u)
    for place in range(start, stop):
        scratch = scoring.scratch[max(0, scoring.facts.history.entries[place]) >> FLAG_BITS]
        scratch.own_events = 0
        scratch.own_age = 0
        scratch.is_taken = False
        scratch.own_recent = 0.0
        scratch.own_regular = 0.0
    _mark_old_dislikes(scoring, u, False)


@step
def _fill_directions(scoring: ScoringView, context: Rows) -> int:
    count = 0
    for k, item in enumerate(context):
        is_new = count < len(scoring.directions)
        for later in context[: k if is_new else 0]:
            is_new &= later != item
        if is_new:
            v = load(scoring.v, item)
            store(scoring.directions, count, v * (1 / np.sqrt(dot(v, v) + 1e-12)))
            count += 1
    return count


@step
def _lifelong_vector(scoring: ScoringView, u: int) -> Lanes:
    """The sum of the vectors of n entries, spread evenly over the user's whole history, over sqrt(n)."""
    start, stop = span(scoring.facts.history, u)
    x = zeros(scoring.v)
    count = min(stop - start, _LIFELONG_ITEMS)
    reach = max(stop - start, _LIFELONG_ITEMS)
    for k in range(count):
        item = liked_item(scoring.facts.history.entries[stop - 1 - k * reach // _LIFELONG_ITEMS])
        if item != NO_ROW:
            x += load(scoring.v, item)
    return x * (1 / np.sqrt(max(count, 1)))


@step
def _mark_history(scoring: ScoringView, u: int) -> float:
    """Returns the share of the entries that repeat an item."""
    history = scoring.facts.history
    start, stop = span(history, u)
    recent = np.float32(1)
    regular = recent
    repeats = 0
    for place in range(stop - 1, start - 1, -1):
        entry = history.entries[place]
        if entry != FORGOTTEN:
            scratch = scoring.scratch[np.uint32(entry >> FLAG_BITS)]
            scratch.is_taken |= excludes(entry, scoring.repeats)
            is_liked = not entry & DISLIKED
            repeats += is_liked and scratch.own_events > 0
            scratch.own_events += is_liked
            if scoring.repeats != REPEAT_NONE:
                scratch.own_age = scratch.own_age or stop - place
                scratch.own_recent = scratch.own_recent + recent
                scratch.own_regular = scratch.own_regular + regular
        recent = max(recent * _RECENT_DECAY, _NEGLIGIBLE)
        regular = max(regular * _REGULAR_DECAY, _NEGLIGIBLE)
    _mark_old_dislikes(scoring, u, True)
    return repeats / max(1, stop - start)


@step
def _mark_old_dislikes(scoring: ScoringView, u: int, is_taken: bool) -> None:
    start, stop = old_dislikes_span(scoring.facts.history, u)
    for place in range(start, stop):
        scoring.scratch[scoring.facts.history.entries[place] >> FLAG_BITS].is_taken = is_taken
