"""What the blend knows of a candidate (features) and of a user (gates). Their scales keep each near 1.

CONTRIBUTING.md says how to add one.
"""

from typing import Any

import numpy as np

from bpr_stream.compiled.jit import large_step, step
from bpr_stream.compiled.lanes import Lanes, larger, load, smaller, store, write, zeros
from bpr_stream.compiled.maths import ln
from bpr_stream.compiled.vectors import dot
from bpr_stream.learn.blend.candidates import gather
from bpr_stream.learn.blend.details import fill_details, fill_traits
from bpr_stream.learn.blend.taste import likeness_of
from bpr_stream.learn.blend.visit import record_of
from bpr_stream.learn.blend.workspace import (
    Candidates,
    ScoringView,
    UserSummary,
    close_query,
    open_query,
    release_candidates,
)
from bpr_stream.model.trend import T30K, trend_counts
from bpr_stream.records import REPEAT_NONE, Records, as_vectors

# The slowest trends are alike on all but the longest streams, so they share one say between them.
TREND_SCALES = as_vectors(np.array([[1, 1, 1, 1, 1, 0.3, 0.3, 0.3]], np.float32))
NEWCOMER_GATES = np.array([1, 1, -1, 0, 0], np.float32)  # what `describe` gives a user with no events
SESSION_EVENTS = 30
_LIKENESS_SCALE = np.float32(0.5)
_NEIGHBOUR_SCALE = np.float32(5)
_FEATURE_LIMIT = 50.0  # reached only when the factors have diverged


@large_step
def fill_features(scoring: ScoringView, u: Any) -> int:
    """Gather the user's candidates and describe them. Returns how many there are. `open_head` must have run."""
    query = open_query(scoring, u)
    count = gather(scoring, query, None)
    describe(scoring, query, count)
    release_candidates(scoring, count)
    close_query(scoring, query)
    return count


@step
def describe(scoring: ScoringView, query: UserSummary, count: int) -> None:
    """Fill in all that the blend knows of the user, and of the first `count` candidates."""
    candidates = scoring.candidates
    gates = candidates.gates
    gates[0] = 1
    gates[1] = newcomer(query)
    gates[2] = experience(query)
    gates[3] = session(scoring, query)
    gates[4] = focus(query)
    for n in range(count):  # in a short loop of its own, the CPU overlaps several of these long calculations
        item = record_of(scoring.facts, scoring.visit, candidates.items[n])
        store(scoring.counts, n, trend_counts(item, query.clock))
        write(candidates.features[n].trends, trends(load(scoring.counts, n)))
    for n in range(count):
        i = candidates.items[n]
        out = candidates.features[n]
        item = record_of(scoring.facts, scoring.visit, i)
        scratch = scoring.scratch[i]
        v = load(scoring.v, i)
        out.context = context(query, v)
        out.latest = latest(query, v)
        out.lasting = lasting(query, v)
        out.lifelong = lifelong(query, v)
        out.near = 0
        out.far = 0
        if scratch.far:  # only a neighbour has either
            discount = np.float32(1) / np.sqrt(np.float32(1) + scoring.counts[n].values[T30K])
            out.near = near(scratch, discount)
            out.far = far(scratch, discount)
        out.stage = stage(item)
        out.arrival = arrival(query, item)
        out.likeness = likeness(scoring, query, i)
        out.unseen = unseen(item)
        if scoring.repeats == REPEAT_NONE:
            out.had = 0
            out.often = 0
            out.lately = 0
            out.repeatability = 0
            out.recently = 0
            out.regularly = 0
        else:
            out.had = had(scratch)
            out.often = often(scratch)
            out.lately = lately(scratch)
            out.recently = recently(scratch)
            out.regularly = regularly(scratch)
            out.repeatability = repeatability(item, scratch)
    if query.context_size:
        fill_traits(scoring, query)
        fill_details(scoring, query, count)
    else:  # a newcomer's list has no hidden layer
        store(candidates.traits, 0, 0.0)
        for n in range(count):
            store(candidates.details, n, 0.0)
    for n in range(count):
        store(candidates.features, n, smaller(larger(load(candidates.features, n), -_FEATURE_LIMIT), _FEATURE_LIMIT))


@step
def gated_weights(weights: Records, candidates: Candidates) -> Lanes:
    """One weight for each feature, for this user."""
    mixed = zeros(weights)
    for gate in range(len(candidates.gates)):
        mixed += candidates.gates[gate] * load(weights, gate)
    return mixed


@step
def trends(counts: Lanes) -> Lanes:
    return load(TREND_SCALES, 0) * ln(1.0 + 2.0 * counts)


@step
def context(query: UserSummary, v: Lanes) -> float:
    return dot(query.x, v)


@step
def lasting(query: UserSummary, v: Lanes) -> float:
    """As `context`, with all of the last 50 items weighing the same."""
    return dot(query.x_lasting, v)


@step
def lifelong(query: UserSummary, v: Lanes) -> float:
    """As `lasting`, over the whole history. A long visit fills the context, but is not all of a user's taste."""
    return dot(query.x_lifelong, v)


@step
def latest(query: UserSummary, v: Lanes) -> float:
    """As `context`, with only the last item."""
    return dot(query.x_latest, v)


@step
def near(scratch: Any, discount: Any) -> Any:
    """A neighbour's weight, less of it the more popular the neighbour is anyway."""
    return _NEIGHBOUR_SCALE * np.sqrt(scratch.near * discount)


@step
def far(scratch: Any, discount: Any) -> Any:
    return _NEIGHBOUR_SCALE * np.sqrt(scratch.far * discount)


@step
def stage(item: Any) -> Any:
    """How far into their histories users choose this item."""
    return item.stage


@step
def arrival(query: UserSummary, item: Any) -> Any:
    """Whether the item's first event came after the user's last."""
    return item.age + query.clock - item.last_seen < query.idle_events


@step
def likeness(scoring: ScoringView, query: UserSummary, i: int) -> Any:
    return _LIKENESS_SCALE * likeness_of(scoring.taste, scoring.facts.attributes, i) if query.attributes else 0.0


@step
def unseen(item: Any) -> Any:
    return item.count == 0


@step
def had(scratch: Any) -> Any:
    return scratch.own_events > 0


@step
def often(scratch: Any) -> Any:
    return ln(max(scratch.own_events, 1))


@step
def lately(scratch: Any) -> Any:
    return 0.3 * (6 - ln(scratch.own_age)) if scratch.own_events else 0.0


@step
def recently(scratch: Any) -> Any:
    return ln(1 + 2 * scratch.own_recent)


@step
def regularly(scratch: Any) -> Any:
    return ln(1 + 2 * scratch.own_regular)


@step
def repeatability(item: Any, scratch: Any) -> Any:
    """The log odds that an event of this item is a repeat, signed by whether it would be one for this user."""
    return (2 * had(scratch) - 1) * ln((item.repeats + 1) / (item.firsts + 2))


@step
def newcomer(query: UserSummary) -> float:
    return 1.0 if query.context_size == 0 else 0.0


@step
def experience(query: UserSummary) -> Any:
    return (ln(1 + query.events) - 2) / 2


@step
def session(scoring: ScoringView, query: UserSummary) -> float:
    """1 just after the user's event, and falling as other users' events pass."""
    return 1 / (1 + (query.idle_events + scoring.wait) / SESSION_EVENTS) if query.context_size else 0.0


@step
def focus(query: UserSummary) -> Any:
    """Twice the cosine of the user's last two items: high while they keep to one subject."""
    a = query.x_latest
    b = query.x_previous
    return 2 * dot(a, b) / (np.sqrt(dot(a, a)) * np.sqrt(dot(b, b)) + 1e-9)
