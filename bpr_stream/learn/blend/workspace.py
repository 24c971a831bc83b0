"""The buffers that scoring works in, and what is worked out once for a user before any candidate is looked at."""

from typing import NamedTuple

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, load, prefetch, read, total, zeros
from bpr_stream.compiled.select_best import Pool, new_pool
from bpr_stream.learn.blend.taste import Taste, close_taste, new_taste, open_taste
from bpr_stream.model.blend_schema import FEATURES, GATES
from bpr_stream.model.facts import Facts
from bpr_stream.model.history import FLAG_BITS, FORGOTTEN, excludes, liked_item, old_dislikes_span, recent_items, span
from bpr_stream.model.leaders import HEAD_START, HEAD_STOP
from bpr_stream.model.model import Model
from bpr_stream.model.neighbours import SLOTS
from bpr_stream.model.table import SmallTable, Table
from bpr_stream.model.user_vector import CONTEXT_ITEMS, user_vector
from bpr_stream.records import NO_ROW, REPEAT_NONE, Flags, Floats, Records, Rows, Vectors, row_type

NEIGHBOUR_CANDIDATES = 32
HEAD_CANDIDATES = 40
HABIT_CANDIDATES = 48
ALIKE_CANDIDATES = 16
MOST_CANDIDATES = HEAD_START + NEIGHBOUR_CANDIDATES + HEAD_CANDIDATES + HABIT_CANDIDATES + ALIKE_CANDIDATES

EVERY_ITEM = np.zeros(0, np.bool_)

_NEIGHBOURED_ITEMS = 20
_LIFELONG_ITEMS = 128
_RECENT_DECAY = np.float32(0.5 ** (1 / 60))
_REGULAR_DECAY = np.float32(0.5 ** (1 / 300))
_NEGLIGIBLE = np.float32(1e-9)
_ROW_PRIOR = np.float32(3)  # added to a row's sum, so that a row of few events says little


def _shares(decay: float) -> Floats:
    """[n, k] is the share of the k-th latest of n items."""
    weights = decay ** np.arange(_NEIGHBOURED_ITEMS)
    shares: Floats = (weights / np.append(1.0, weights.cumsum())[:, None]).astype(np.float32)
    return shares


_NEAR_SHARES = _shares(0.7)
_FAR_SHARES = _shares(0.97)

# What the present user has to do with an item. It is blank between queries.
ITEM_SCRATCH = np.dtype(
    [
        ("near", np.float32),  # its weight as a neighbour of the user's latest items
        ("far", np.float32),  # the same, reaching further back
        ("own_events", np.int32),
        ("own_age", np.int32),  # 1 if it was the user's last event, 2 if the one before, and so on
        ("own_recent", np.float32),  # its events, each halving as the user has 60 others
        ("own_regular", np.float32),  # the same, with 300
        ("is_taken", np.bool_),  # excluded, or a candidate already
    ],
    align=True,
)


class Candidates(NamedTuple):
    """One user's candidates, their features, and the user's gates."""

    items: Rows
    features: Records
    gates: Floats


class ScoringView(NamedTuple):
    """The model as the blend reads it, the candidates that it fills in, and scratch space."""

    facts: Facts
    v: Vectors
    network: Vectors
    repeats: int
    allowed: Flags  # by item, or empty if all are. The leader boards in `facts` must hold only allowed items.
    candidates: Candidates
    scratch: Records
    neighbours: Rows
    context: Rows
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
    neighbours: int  # how many of `scoring.neighbours` are filled in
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
        self.candidate_parts = {
            "candidates": SmallTable(np.int32, MOST_CANDIDATES),
            "features": SmallTable(FEATURES, MOST_CANDIDATES),
            "gates": SmallTable(np.float32, len(GATES)),
        }
        self._candidates = Candidates(*(part.data for part in self.candidate_parts.values()))
        self._scratch = (
            np.zeros(_NEIGHBOURED_ITEMS * SLOTS + 1, np.int32),
            np.zeros(CONTEXT_ITEMS, np.int32),
            np.zeros(2, row_type(HEAD_STOP - HEAD_START)),
            new_pool(max(_NEIGHBOURED_ITEMS * SLOTS, HEAD_STOP, model.history.capacity)),
            new_taste(_NEIGHBOURED_ITEMS),
        )

    def view(self, facts: Facts, repeats: int, allowed: Flags = EVERY_ITEM) -> ScoringView:
        self._item_scratch.grow(self._model.items.size)
        v = self._model.item_factors.view.data
        scratch = self._item_scratch.view.data
        return ScoringView(
            facts, v, self._model.network.data, repeats, allowed, self._candidates, scratch, *self._scratch
        )


@step
def open_query(scoring: ScoringView, u: int) -> UserSummary:
    """NO_ROW is a user of whom nothing is known."""
    history = scoring.facts.history
    clock = scoring.facts.totals[0].clock
    none = zeros(scoring.v)
    if u == NO_ROW:
        return UserSummary(u, clock, 0, 0, 0, 0, 0, none, none, none, none, none)
    user = history.users[u]
    size = recent_items(history, u, user.total, scoring.context)
    for k in range(size):
        prefetch(scoring.v, scoring.context[k])
    _mark_history(scoring, u)
    nearest = min(size, _NEIGHBOURED_ITEMS)
    neighbours = _mark_neighbours(scoring, nearest)
    attributes = open_taste(
        scoring.taste, scoring.facts.attributes, scoring.context[:nearest], _FAR_SHARES[nearest], clock
    )
    x_lasting = none
    for k in range(size):
        x_lasting += load(scoring.v, scoring.context[k])
    x = user_vector(scoring.v, scoring.network, scoring.context, size)
    x_latest = load(scoring.v, scoring.context[0]) if size else none
    x_lasting *= 1 / np.sqrt(max(size, 1))
    x_lifelong = _lifelong_vector(scoring, u)
    x_previous = load(scoring.v, scoring.context[1]) if size > 1 else none
    idle_events = clock - user.last_seen
    return UserSummary(
        u, clock, user.total, idle_events, size, neighbours, attributes, x, x_lasting, x_lifelong, x_latest, x_previous
    )


@step
def close_query(scoring: ScoringView, query: UserSummary) -> None:
    """The candidates must have been released."""
    close_taste(scoring.taste, query.attributes)
    for item in scoring.neighbours[: query.neighbours]:
        scoring.scratch[np.uint32(item)].near = 0.0
        scoring.scratch[np.uint32(item)].far = 0.0
    if query.user != NO_ROW:
        _unmark_history(scoring, query.user)


@step
def release_candidates(scoring: ScoringView, count: int) -> None:
    """Let the user's next list take these candidates too."""
    for item in scoring.candidates.items[:count]:
        scoring.scratch[np.uint32(item)].is_taken = False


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
def _mark_history(scoring: ScoringView, u: int) -> None:
    history = scoring.facts.history
    start, stop = span(history, u)
    recent = np.float32(1)
    regular = recent
    for place in range(stop - 1, start - 1, -1):
        entry = history.entries[place]
        if entry != FORGOTTEN:
            scratch = scoring.scratch[np.uint32(entry >> FLAG_BITS)]
            scratch.is_taken |= excludes(entry, scoring.repeats)
            scratch.own_events += 1
            if scoring.repeats != REPEAT_NONE:
                scratch.own_age = scratch.own_age or stop - place
                scratch.own_recent = scratch.own_recent + recent
                scratch.own_regular = scratch.own_regular + regular
        recent = max(recent * _RECENT_DECAY, _NEGLIGIBLE)
        regular = max(regular * _REGULAR_DECAY, _NEGLIGIBLE)
    _mark_old_dislikes(scoring, u, True)


@step
def _mark_old_dislikes(scoring: ScoringView, u: int, is_taken: bool) -> None:
    start, stop = old_dislikes_span(scoring.facts.history, u)
    for place in range(start, stop):
        scoring.scratch[scoring.facts.history.entries[place] >> FLAG_BITS].is_taken = is_taken


@step
def _mark_neighbours(scoring: ScoringView, size: int) -> int:
    """near and far are sums over k of share_k C[h_k, j] / sqrt(3 + the sum of C[h_k]). Returns how many j have any."""
    rows = scoring.facts.neighbours.data
    count = 0
    for k in range(size):
        prefetch(rows, scoring.context[k])
    for k in range(size):
        row = rows[scoring.context[k]]
        scale = np.float32(1) / np.sqrt(_ROW_PRIOR + total(read(row.weights)))
        near = scale * _NEAR_SHARES[size, k]
        far = scale * _FAR_SHARES[size, k]
        for slot in range(SLOTS):
            if far * row.weights[slot] > 0:
                item = np.uint32(row.members[slot] - 1)
                scratch = scoring.scratch[item]
                scoring.neighbours[np.uint32(count)] = item
                count += scratch.far == 0
                scratch.near += near * row.weights[slot]
                scratch.far += far * row.weights[slot]
    return count
