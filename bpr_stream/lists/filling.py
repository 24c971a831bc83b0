"""The kernels that add items to lists, best first, within the caps of `max_per` and without those excluded or resting.

A list is filled in stages, and each stage goes on where the one before stopped. Reserved items are added first, with
a score of infinity, so that they count towards the caps; `place_reserved` moves them to their slots at the end.
"""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.lanes import load
from bpr_stream.compiled.top import Top, offer, sort_best_first
from bpr_stream.compiled.vectors import dot
from bpr_stream.learn.blend.workspace import log_boost
from bpr_stream.lists.columns import Tags
from bpr_stream.lists.exact import is_excluded
from bpr_stream.lists.request import Ranking
from bpr_stream.lists.scopes import Groups
from bpr_stream.model.history import HistoryView, liked_item, span
from bpr_stream.model.trend import trend_prior
from bpr_stream.records import NO_ROW, REPEAT_ONLY, Flags, Floats, Longs, Records, Rows, Vectors

_PLACED = 2**30  # in place of the slot of a reserved item that stands in it


class Caps(NamedTuple):
    """What keeps an eligible item out of one list: the caps of `max_per`, `exclude`, and the items that rest."""

    tags: Tags
    limits: Rows  # for each capped field; empty if there is none
    counts: Rows  # scratch, by value number: how many of one list's items have it. Each list leaves it as it was.
    excluded: Rows = np.zeros(0, np.int32)  # items that never fit, in ascending order
    resting: Rows = np.zeros((0, 0), np.int32)  # the same for each list, a row each; empty if no list has any
    row: Longs = np.zeros(1, np.int64)  # scratch: the list that is being filled


class Unfinished(NamedTuple):
    """The lists at these rows of `top` have fewer than `wanted` items."""

    top: Top
    rows: Longs
    wanted: int


class FactorScores(NamedTuple):
    """score = queries[k] . v[i] + popularity x trend prior of i + boosts[i], for the user `users[k]`."""

    queries: Vectors
    v: Vectors
    popularity: Any
    items: Records
    clock: int
    history: HistoryView
    users: Rows
    repeats: int
    allowed: Flags
    boosts: Floats  # as logarithms; empty if there are none


@kernel
def extend_lists(top: Top, rows: Longs, more: Top, caps: Caps, is_shifted: bool) -> None:
    """Add to `top[rows[k]]` the items of `more[k]` that fit.

    `is_shifted` says that the scores are on another scale, and so are moved to go on from the list's last.
    """
    for k, row in enumerate(rows):
        count = _tally_list(top, row, caps, 1)
        _extend(top, row, count, more, k, caps, is_shifted)
        _tally_list(top, row, caps, -1)


@kernel
def scan_into_lists(
    lists: Unfinished, scores: FactorScores, groups: Groups, caps: Caps, best: Top, is_shifted: bool
) -> None:
    """Add to each list the best items of the groups that fit; for REPEAT_ONLY, those of the user's history.

    Each pass keeps the best few in `best`, a scratch list. If the caps turn too many of them away, another pass
    follows, which no longer looks at the values that are full.
    """
    top = lists.top
    for k, row in enumerate(lists.rows):
        count = _tally_list(top, row, caps, 1)
        is_exhausted = False
        while count < lists.wanted and not is_exhausted:
            for place in range(best.items.shape[1]):
                best.items[0, place] = NO_ROW
                best.scores[0, place] = -np.inf
            if scores.repeats == REPEAT_ONLY:
                _offer_own(top.items[row, :count], scores, k, caps, best)
            else:
                _offer_groups(top.items[row, :count], scores, k, groups, caps, best)
            is_exhausted = best.items[0, 0] == NO_ROW
            sort_best_first(best, 0)
            count = _extend(top, row, count, best, 0, caps, is_shifted)
        _tally_list(top, row, caps, -1)


@kernel
def reserve_items(ranking: Ranking, more: Ranking, slots: Rows, caps: Caps) -> None:
    """Add to each list the best items of its row in `more` that fit, one for each of the slots."""
    top = ranking.top
    for row in range(len(top.items)):
        count = _tally_list(top, row, caps, 1)
        taken = 0
        for place, item in enumerate(more.top.items[row]):
            if taken < len(slots) and item != NO_ROW and _fits(caps, item) and not holds(top.items[row, :count], item):
                top.items[row, count] = item
                top.scores[row, count] = np.inf
                ranking.placements[row, count].stage = more.placements[row, place].stage
                ranking.placements[row, count].slot = slots[taken]
                _tally(caps, item, 1)
                count += 1
                taken += 1
        _tally_list(top, row, caps, -1)


@kernel
def copy_stages(earlier: Ranking, ranking: Ranking) -> None:
    """Give each unreserved item the stage that it had in `earlier`, which has these items in the same order."""
    for row in range(len(ranking.placements)):
        before = 0
        for place, item in enumerate(ranking.top.items[row]):
            if item != NO_ROW and not ranking.placements[row, place].slot:
                while earlier.top.items[row, before] != item:
                    before += 1
                ranking.placements[row, place].stage = earlier.placements[row, before].stage


@kernel
def place_reserved(ranking: Ranking, out: Ranking) -> None:
    """Copy each list with its reserved items in their slots, or at its end if it is too short for that.

    A reserved item takes the score of the item after it, or else of the one before, so that scores never rise.
    The slots in `ranking` are overwritten.
    """
    for row in range(len(ranking.placements)):
        items = ranking.top.items[row]
        scores = ranking.top.scores[row]
        placements = ranking.placements[row]
        reserved = 0
        size = 0
        for place in range(len(items)):
            reserved += scores[place] == np.inf
            size += items[place] != NO_ROW
        following = reserved
        for place in range(size):
            first = 0  # the reserved item that has the lowest slot, of those still to place
            for k in range(reserved):
                first = k if placements[k].slot < placements[first].slot else first
            is_reserved = reserved > 0 and (placements[first].slot <= place + 1 or following == size)
            taken = first if is_reserved else following
            nearest = min(following, size - 1)
            out.top.items[row, place] = items[taken]
            out.top.scores[row, place] = scores[nearest] if nearest >= reserved else 0.0
            out.placements[row, place] = placements[taken]
            if is_reserved:
                placements[first].slot = _PLACED
            else:
                following += 1


@step
def _extend(top: Top, row: int, count: int, more: Top, k: int, caps: Caps, is_shifted: bool) -> int:
    items = top.items[row]
    scores = top.scores[row]
    before = count
    shift = 0.0
    for place, item in enumerate(more.items[k]):
        if count == len(items) or item == NO_ROW:
            break
        if _fits(caps, item) and not holds(items[:before], item):
            last = scores[count - 1] if count else np.float32(np.inf)
            if is_shifted and count == before and last < np.inf:
                shift = float(last) - more.scores[k, place]
            items[count] = item
            scores[count] = min(np.float32(more.scores[k, place] + shift), last)
            _tally(caps, item, 1)
            count += 1
    return count


@step
def _offer_groups(listed: Rows, scores: FactorScores, k: int, groups: Groups, caps: Caps, best: Top) -> None:
    for group, value in enumerate(groups.values):
        if value < 0 or _has_room(caps, value):
            for i in groups.items[groups.starts[group] : groups.starts[group + 1]]:
                _offer_item(listed, scores, k, i, caps, best)


@step
def _offer_own(listed: Rows, scores: FactorScores, k: int, caps: Caps, best: Top) -> None:
    start, stop = (0, 0) if scores.users[k] == NO_ROW else span(scores.history, scores.users[k])
    for place in range(start, stop):
        i = liked_item(scores.history.entries[place])
        if i != NO_ROW and scores.allowed[i] and not holds(best.items[0], i):
            _offer_item(listed, scores, k, i, caps, best)


@step
def _offer_item(listed: Rows, scores: FactorScores, k: int, i: Any, caps: Caps, best: Top) -> None:
    if _fits(caps, i):
        prior = scores.popularity * trend_prior(scores.items[i], scores.clock)
        score = dot(load(scores.queries, k), load(scores.v, i)) + prior + log_boost(scores.boosts, i)
        if score < best.scores[0, 0] or holds(listed, i):
            return
        if not is_excluded(scores.history, scores.users[k], i, scores.repeats):
            offer(best, 0, i, score)


@step
def holds(items: Rows, item: int) -> bool:
    found = False
    for each in items:
        found |= each == item
    return found


@step
def is_among(ascending: Rows, item: int) -> bool:
    place = int(np.searchsorted(ascending, item))
    return place < len(ascending) and bool(ascending[place] == item)


@step
def _has_room(caps: Caps, value: int) -> bool:
    return bool(caps.counts[value] < caps.limits[caps.tags.field_of[value]])


@step
def _fits(caps: Caps, item: int) -> bool:
    fits = not is_among(caps.excluded, item)
    if caps.resting.size:
        fits &= not is_among(caps.resting[caps.row[0]], item)
    if len(caps.limits):
        for place in range(caps.tags.spans[item].start, caps.tags.spans[item].stop):
            fits &= _has_room(caps, caps.tags.values[place])
    return fits


@step
def _tally(caps: Caps, item: int, by: int) -> None:
    if len(caps.limits):
        for place in range(caps.tags.spans[item].start, caps.tags.spans[item].stop):
            caps.counts[caps.tags.values[place]] += by


@step
def _tally_list(top: Top, row: int, caps: Caps, by: int) -> int:
    """Add the list's values to the counts, or take them off. Returns its length."""
    count = 0
    caps.row[0] = row
    while count < top.items.shape[1] and top.items[row, count] != NO_ROW:
        _tally(caps, top.items[row, count], by)
        count += 1
    return count
