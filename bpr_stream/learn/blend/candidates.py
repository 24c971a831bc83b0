"""Gathers a user's candidates. Each source adds to `scoring.candidates.items[count:]`, and returns the new count.

A source weighs each item by its boost, so a boosted item becomes a candidate first for the users whom it suits.
"""

from typing import Any

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import as_lines, load, prefetch, store
from bpr_stream.compiled.maths import exp, ln
from bpr_stream.compiled.select_best import keep_best
from bpr_stream.compiled.vectors import dot
from bpr_stream.learn.blend.packed_head import PackedHead, shortlist_head
from bpr_stream.learn.blend.taste import likeness_of
from bpr_stream.learn.blend.workspace import (
    ALIKE_CANDIDATES,
    HABIT_CANDIDATES,
    HEAD_CANDIDATES,
    HOP_CANDIDATES,
    MOST_CANDIDATES,
    NEIGHBOUR_CANDIDATES,
    ScoringView,
    UserSummary,
    log_boost,
    new_counts,
)
from bpr_stream.model.attributes import decay_since, has_attribute, row_of
from bpr_stream.model.blend_schema import DETAILS, FEATURES
from bpr_stream.model.history import liked_item, span
from bpr_stream.model.leaders import HEAD_START, HEAD_STOP
from bpr_stream.model.trend import T3K, prior_of, trend_prior
from bpr_stream.records import NO_ROW, REPEAT_NONE, REPEAT_ONLY, Rows

_STRONGEST_ATTRIBUTES = 6
_RAISED_CANDIDATES = 32


def with_given_candidates(scoring: ScoringView, items: Rows) -> ScoringView:
    """A view whose candidates are exactly these distinct items, however many they are and whoever has had them."""
    features = np.zeros(len(items), FEATURES)
    given = scoring.candidates._replace(items=items, features=features, details=np.zeros(len(items), DETAILS))
    return scoring._replace(candidates=given, counts=new_counts(len(items)), are_given=True)


@step
def gather(scoring: ScoringView, query: UserSummary, packed: PackedHead | None) -> int:
    """No source offers what is excluded or not allowed, or what an earlier one has taken."""
    if scoring.are_given:
        return len(scoring.candidates.items)
    is_own_only = scoring.repeats == REPEAT_ONLY
    count = 0 if is_own_only else leaders(scoring, 0)
    count = habits(scoring, query, count)
    if is_own_only:
        return count
    count = neighbours(scoring, query, count)
    count = head(scoring, query, count, packed)
    count = two_hops(scoring, query, count)
    count = alike(scoring, query, count)
    return raised(scoring, query, count)


@step
def leaders(scoring: ScoringView, count: int) -> int:
    """The 16 highest by T300, and by T30k."""
    for place in range(HEAD_START):
        count = _take(scoring, scoring.facts.leaders[0].members[place] - 1, count)
    return count


@step
def habits(scoring: ScoringView, query: UserSummary, count: int) -> int:
    """The user's own items that may come back, by how often they had them, plus 25 / (10 + how long ago)."""
    if scoring.repeats == REPEAT_NONE or query.user == NO_ROW:
        return count
    size = 0
    (start, stop) = span(scoring.facts.history, query.user)
    for place in range(start, stop):
        item = liked_item(scoring.facts.history.entries[place])
        if item != NO_ROW and scoring.scratch[item].own_age == stop - place and _is_allowed(scoring, item):
            size = _offer_weight(scoring, size, item, scoring.scratch[item].own_events + 25 / (10 + stop - place))
    return _take_best(scoring, size, MOST_CANDIDATES if scoring.repeats == REPEAT_ONLY else HABIT_CANDIDATES, count)


@step
def neighbours(scoring: ScoringView, query: UserSummary, count: int) -> int:
    """The heaviest neighbours of the user's latest items. They reach the whole catalogue."""
    size = _offer_reached(scoring, query.reach.neighbours, np.float32(0))
    return _take_best(scoring, size, NEIGHBOUR_CANDIDATES, count)


@step
def head(scoring: ScoringView, query: UserSummary, count: int, packed: PackedHead | None) -> int:
    """The best by the factor model's score, among the 1,024 highest by T30k."""
    size = 0
    if packed is not None and len(packed.rows):  # for None, numba leaves this branch out
        for place in packed.shortlist[: shortlist_head(scoring, packed, query.x)]:
            size = _offer_from_head(scoring, query, size, np.int64(place))
    else:
        for place in range(HEAD_STOP - HEAD_START):
            size = _offer_from_head(scoring, query, size, place)
    return _take_best(scoring, size, HEAD_CANDIDATES, count)


@step
def two_hops(scoring: ScoringView, query: UserSummary, count: int) -> int:
    """The heaviest of the other neighbours, and of the neighbours' neighbours."""
    size = _offer_reached(scoring, query.reach.reached, np.float32(2))
    return _take_best(scoring, size, HOP_CANDIDATES, count)


@step
def alike(scoring: ScoringView, query: UserSummary, count: int) -> int:
    """The best items of the user's six strongest attributes, by their likeness plus ln(1 + their T30k).

    Without a boost, it is the only source of items that have had no event.
    """
    attributes = scoring.facts.attributes
    taste = scoring.taste
    size = 0
    for place in taste.used[: query.attributes]:
        slot = taste.slots[place]
        scoring.pool.items[size] = place
        scoring.pool.scores[size] = slot.share * slot.lift
        size += attributes.rows.data[row_of(slot.attribute)].members[1] != 0
    chosen = keep_best(scoring.pool, size, _STRONGEST_ATTRIBUTES)
    size = 0
    for k in range(chosen):
        scoring.context[k] = scoring.pool.items[k]  # which the query has no more use for
    for place in scoring.context[:chosen]:
        attribute = taste.slots[place].attribute
        row = attributes.rows.data[row_of(attribute)]
        for member in row.members:
            prefetch(attributes.of_items, max(0, member - 1))
        decay = decay_since(row, query.clock)
        for k, member in enumerate(row.members):
            if (
                member
                and has_attribute(attributes.of_items[member - 1], attribute)
                and _is_allowed(scoring, member - 1)
            ):
                score = likeness_of(taste, attributes, member - 1) + ln(1 + decay * row.weights[k])
                offered = _offer(scoring, size, member - 1, score + log_boost(scoring.boosted.logs, member - 1))
                scoring.scratch[member - 1].is_taken |= offered > size  # it may be on several of the boards
                size = offered
    for item in scoring.pool.items[:size]:
        scoring.scratch[item].is_taken = False
    return _take_best(scoring, size, ALIKE_CANDIDATES, count)


@step
def raised(scoring: ScoringView, query: UserSummary, count: int) -> int:
    """Those of the most boosted items whose factor score, with the boost, is above the mean of the candidates'.

    Such an item may be too new or too rare for any other source. They take the room that the others have left.
    """
    if not len(scoring.boosted.raised):
        return count
    total = 0.0
    for item in scoring.candidates.items[:count]:
        total += _factor_score(scoring, query, item)
    size = 0
    for item in scoring.boosted.raised:
        score = _factor_score(scoring, query, item) + scoring.boosted.logs[item]
        if score * count > total and _is_allowed(scoring, item):
            size = _offer(scoring, size, item, score)
    return _take_best(scoring, size, min(_RAISED_CANDIDATES, MOST_CANDIDATES - count), count)


@step
def open_head(scoring: ScoringView, popularity: float) -> None:
    """Work out the head's trend priors, in `head_trends[0]`, which all queries share until the next event.

    `popularity` scales them, and is 1 unless a list asks for novelty. Each item's boost is then added.
    """
    members = scoring.facts.leaders[0].members[HEAD_START:HEAD_STOP]
    clock = scoring.facts.totals[0].clock
    for place in range(len(members)):
        item = scoring.facts.items.data[max(0, members[place] - 1)]
        scoring.head_trends[0].values[place] = item.trends[T3K]
        scoring.head_trends[1].values[place] = clock - item.last_seen
    lines, count = as_lines(scoring.head_trends)
    for k in range(count):
        store(lines, k, popularity * prior_of(load(lines, k), load(lines, count + k)))
    for place in range(len(members) if len(scoring.boosted.logs) else 0):
        scoring.head_trends[0].values[place] += scoring.boosted.logs[max(0, members[place] - 1)]


@step
def _is_allowed(scoring: ScoringView, item: int) -> bool:
    return len(scoring.allowed) == 0 or bool(scoring.allowed[np.uint32(item)])


@step
def _offer(scoring: ScoringView, size: int, item: int, score: float) -> int:
    scoring.pool.items[np.uint32(size)] = item
    scoring.pool.scores[np.uint32(size)] = score
    return size + (not scoring.scratch[np.uint32(item)].is_taken)


@step
def _offer_weight(scoring: ScoringView, size: int, item: int, weight: Any) -> int:
    log = log_boost(scoring.boosted.logs, item)
    return _offer(scoring, size, item, weight * exp(log) if log else weight)


@step
def _offer_reached(scoring: ScoringView, stop: int, hop_weight: Any) -> int:
    size = 0
    for item in scoring.reached[:stop]:
        scratch = scoring.scratch[np.uint32(item)]
        if _is_allowed(scoring, item):
            size = _offer_weight(scoring, size, item, scratch.near + scratch.far + hop_weight * scratch.hop)
    return size


@step
def _factor_score(scoring: ScoringView, query: UserSummary, item: int) -> Any:
    return dot(query.x, load(scoring.v, item)) + trend_prior(scoring.facts.items.data[item], query.clock)


@step
def _offer_from_head(scoring: ScoringView, query: UserSummary, size: int, place: Any) -> int:
    item = scoring.facts.leaders[0].members[HEAD_START + place] - 1
    if item == NO_ROW:
        return size
    return _offer(scoring, size, item, dot(query.x, load(scoring.v, item)) + scoring.head_trends[0].values[place])


@step
def _take_best(scoring: ScoringView, size: int, wanted: int, count: int) -> int:
    for k in range(keep_best(scoring.pool, size, wanted)):
        count = _take(scoring, scoring.pool.items[k], count)
    return count


@step
def _take(scoring: ScoringView, item: int, count: int) -> int:
    if item == NO_ROW or scoring.scratch[item].is_taken:
        return count
    scoring.scratch[item].is_taken = True
    scoring.candidates.items[count] = item
    prefetch(scoring.v, item)
    prefetch(scoring.facts.items.data, item)
    return count + 1
