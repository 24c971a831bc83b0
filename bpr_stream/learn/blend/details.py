"""What only the hidden layer knows of a candidate (details) and of a user (traits).

h_0 is the user's last item, and h_1 the one before. `reach` defines near, hop and a step.
"""

from typing import Any

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import larger, load, store
from bpr_stream.compiled.maths import ln
from bpr_stream.compiled.vectors import dot
from bpr_stream.learn.blend.reach import ROW_PRIOR
from bpr_stream.learn.blend.visit import neighbours_of
from bpr_stream.learn.blend.workspace import ScoringView, UserSummary
from bpr_stream.model.blend_schema import DETAILS
from bpr_stream.model.neighbours import steps_to
from bpr_stream.model.trend import T300K
from bpr_stream.records import NO_ROW

# These details are `scale ln(1 + x)`. One pass over a candidate's lanes takes all the logarithms.
_LOG_SCALES = {"hop": 0.5, "hop_lift": 0.5, "nearness": 0.5, "next_count": 1.0, "next_share": 0.5, "next_but_one": 0.5}
_LOGGED = 0
_PLAIN = 1
_SCALES = np.zeros(2, DETAILS)
_SCALES[_LOGGED] = tuple(_LOG_SCALES.get(name, 0) for name in DETAILS.names or ())
_SCALES[_PLAIN] = tuple(name not in _LOG_SCALES for name in DETAILS.names or ())
_ONE: Any = np.float32(1)
_COSINE_SCALE = np.float32(3)
_TINY = np.float32(1e-12)


@step
def fill_details(scoring: ScoringView, query: UserSummary, count: int) -> None:
    """The features of the first `count` candidates must be filled in. Short loops let the CPU overlap candidates."""
    _fill_links(scoring, query, count)
    _fill_cosines(scoring, query, count)
    details = scoring.candidates.details
    for n in range(count):
        raw = load(details, n)
        store(details, n, load(_SCALES, _LOGGED) * ln(_ONE + larger(raw, 0.0)) + load(_SCALES, _PLAIN) * raw)


@step
def _fill_links(scoring: ScoringView, query: UserSummary, count: int) -> None:
    """These details are left as they are before their logarithm."""
    last_links = neighbours_of(scoring.facts, scoring.visit, query.last)
    earlier_links = neighbours_of(scoring.facts, scoring.visit, query.before_last)
    before_last = query.before_last if query.context_size > 1 else NO_ROW
    per_last_step = np.float32(100) / (query.reach.last_steps + ROW_PRIOR)
    per_earlier_step = np.float32(100 * (query.context_size > 1)) / (query.reach.earlier_steps + ROW_PRIOR)
    for n in range(count):
        i = scoring.candidates.items[n]
        out = scoring.candidates.details[n]
        scratch = scoring.scratch[np.uint32(i)]
        out.hop = np.float32(300) * scratch.hop
        out.hop_lift = np.float32(3000) * scratch.hop / np.sqrt(_ONE + scoring.counts[n].values[T300K])
        out.nearness = np.float32(30) * scratch.near
        out.next_count = steps_to(last_links, i)
        out.next_share = per_last_step * out.next_count
        out.next_but_one = per_earlier_step * steps_to(earlier_links, i)
        out.is_last = i == query.last
        out.is_before_last = i == before_last


@step
def _fill_cosines(scoring: ScoringView, query: UserSummary, count: int) -> None:
    per_context_length = _ONE / np.sqrt(dot(query.x, query.x) + _TINY)
    per_latest_length = _ONE / np.sqrt(dot(query.x_latest, query.x_latest) + _TINY)
    for n in range(count):
        i = np.uint32(scoring.candidates.items[n])
        features = scoring.candidates.features[n]
        out = scoring.candidates.details[n]
        v = load(scoring.v, i)
        latest = features.latest * per_latest_length
        best = max(np.float32(0), latest)
        for k in range(1, query.directions):
            best = max(best, dot(load(scoring.directions, k), v))
        length = np.sqrt(dot(v, v) + _TINY)
        scale = _COSINE_SCALE / length
        out.context_cosine = scale * features.context * per_context_length
        out.latest_cosine = scale * latest
        out.best_cosine = scale * best
        is_trained = scoring.facts.items.data[i].count > 1
        out.length = min(np.float32(0.5) * length, np.float32(5)) if is_trained else np.float32(0)


@step
def fill_traits(scoring: ScoringView, query: UserSummary) -> None:
    out = scoring.candidates.traits[0]
    reach = query.reach
    stays = steps_to(neighbours_of(scoring.facts, scoring.visit, query.last), query.last)
    out.has_one_item = query.context_size == 1
    out.repeat_share = 2 * query.repeat_share
    out.stayed = query.context_size > 1 and query.last == query.before_last
    out.came_back = scoring.scratch[query.last].own_events > 1
    out.last_links = (ln(1 + reach.last_links) - 3) / 2
    out.last_stays = (ln((stays + 0.5) / (reach.last_steps - stays + 5)) + 2) / 2
    out.wait = ln(1 + query.idle_events + scoring.wait) / 5
    out.context_length = 0.5 * ln(dot(query.x, query.x) + 0.01)
    out.best_nearness = 0.5 * ln(1 + 30 * reach.best_near)
    out.best_next_share = 0.5 * ln(1 + 100 * reach.best_next / (reach.last_steps + ROW_PRIOR))
    out.last_steps = (ln(1 + reach.last_steps) - 2) / 2
