"""Chooses the little-known items for a list's `explore` slots.

An item is *little known* while it has fewer events than the mean item, and has not been shown in vain. Each user is
offered the newest of these, and a sample of the others. An item's score for them is

    6 likeness / the best likeness on offer  +  2 cosine  +  3 newness  +  ln(promise)  +  2 luck
    promise = (1 + taken) / (1 + 3 shown / patience) / (1 + its other events)^0.3

where likeness goes by the catalogue and the cosine by the vectors of the user's latest items. Luck is a hash of the
user, their count of events and the item. So the choice follows from the model alone, and any copy makes the same.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.lanes import load, zeros
from bpr_stream.compiled.rng import Generator, uniform
from bpr_stream.compiled.top import Top, offer, sort_best_first
from bpr_stream.compiled.vectors import dot
from bpr_stream.config.rules import Rules
from bpr_stream.learn.blend.taste import Taste, close_taste, likeness_of, new_taste, open_taste
from bpr_stream.lists.exact import is_excluded
from bpr_stream.lists.filling import holds, is_among
from bpr_stream.lists.scopes import Scope
from bpr_stream.model.attributes import AttributesView
from bpr_stream.model.exposure import KNOWN_EVENTS
from bpr_stream.model.history import HistoryView, recent_items
from bpr_stream.model.model import Model
from bpr_stream.records import Flags, Floats, Records, Rows, Vectors

_FIRST_PAGE = 10  # an application seldom shows more of a list at once
_LEAST_KNOWN_EVENTS = 5
_RECENT_ITEMS = 20
_NEWEST = 32
_SAMPLED = 48
_LOOKED_AT = 512
_LIKENESS = 6.0
_COSINE = 2.0
_NEWNESS = 3.0
_LUCK = 2.0
_FAMILIARITY = 0.3

# An item is dropped once it was shown to `patience` users for each who took it, and to that many more. That is three
# times as many as the site's items usually need, so about one ordinary item in twenty is dropped by bad luck.
_USUAL_TAKES = 3
_LEAST_PATIENCE = 50
_MOST_PATIENCE = 2000
_LEAST_TAKES = 20

# Newness halves when there have been this many events for each user. It is all that ends it without impressions.
_NEW_EVENTS_PER_USER = 5
_LEAST_NEW_EVENTS = 1000
_LEAST_NEWNESS = 0.1


class Familiarity(NamedTuple):
    """What decides whether an item is little known."""

    items: Records
    outcomes: Records
    known_events: int
    patience: int


class _Offer(NamedTuple):
    """The items that may be explored. The new ones come newest first."""

    familiarity: Familiarity
    allowed: Flags
    rows: Rows
    new: Rows
    newness: Floats


class Explorers(NamedTuple):
    """The users, one for each list."""

    history: HistoryView
    users: Rows
    salts: Rows  # tell apart users who have the same history
    repeats: int
    listed: Rows  # what each has on the first page anyway
    unexplorable: Rows


class _Scratch(NamedTuple):
    taste: Taste
    recent: Rows
    shares: Floats
    items: Rows
    likeness: Floats
    scores: Floats
    generator: Generator


def explored_slots(rules: Rules, n: int) -> Rows:
    """They count from 1 and are spread over the first page, up to its end. The first slot is never one."""
    reserved = {slot for each in rules.reserve for slot in each.slots}
    reach = min(n, max(_FIRST_PAGE, 2 * rules.explore + len(reserved)))
    free = [slot for slot in range(2, reach + 1) if slot not in reserved]
    count = min(rules.explore, len(free))
    return np.array([free[k * len(free) // count - 1] for k in range(1, count + 1)], np.int32)


def familiarity_of(model: Model) -> Familiarity:
    mean_events = model.clock // max(1, int(model.totals.data["item_rows"][0]))
    shown, taken = model.exposure.total.data[0].item()
    patience = _USUAL_TAKES * shown // taken if taken >= _LEAST_TAKES else 0
    return Familiarity(
        model.items.data,
        model.exposure.outcomes.data,
        min(max(mean_events, _LEAST_KNOWN_EVENTS), KNOWN_EVENTS),
        min(max(patience, _LEAST_PATIENCE), _MOST_PATIENCE),
    )


def choose_explored(model: Model, scope: Scope, explorers: Explorers, top: Top) -> None:
    """Fill `top` with each user's best items to explore."""
    arrivals = model.exposure.arrivals
    half_life = max(_LEAST_NEW_EVENTS, _NEW_EVENTS_PER_USER * len(model.user_ids))
    newness = (0.5 ** ((model.clock - arrivals["clock"]) / half_life)).astype(np.float32)
    is_new = newness >= _LEAST_NEWNESS
    on_offer = _Offer(familiarity_of(model), scope.allowed, scope.rows, arrivals["item"][is_new], newness[is_new])
    most = _NEWEST + 2 * (_SAMPLED + top.items.shape[1])
    scratch = _Scratch(
        new_taste(_RECENT_ITEMS),
        *(np.zeros(_RECENT_ITEMS, np.int32), np.zeros(_RECENT_ITEMS, np.float32)),
        *(np.zeros(most, np.int32), np.zeros(most, np.float32), np.zeros(most, np.float32)),
        np.zeros(1, np.uint64),
    )
    _choose(on_offer, explorers, model.item_factors.view.data, model.attributes.view, model.clock, scratch, top)


@kernel
def _choose(
    on_offer: _Offer,
    explorers: Explorers,
    v: Vectors,
    attributes: AttributesView,
    clock: int,
    scratch: _Scratch,
    top: Top,
) -> None:
    """It moves the new items that may be explored to the front of `on_offer.new`."""
    new = 0
    for k, i in enumerate(on_offer.new):
        if on_offer.allowed[i] and _is_little_known(on_offer.familiarity, i):
            on_offer.new[new] = i
            on_offer.newness[new] = on_offer.newness[k]
            new += 1
    for row, u in enumerate(explorers.users):
        total = explorers.history.users[u].total
        size = recent_items(explorers.history, u, total, scratch.recent)
        x = zeros(v)
        for k in range(size):
            x += load(v, scratch.recent[k])
            scratch.shares[k] = 1 / size
        seed = (np.int64(explorers.salts[row]) * 1_000_003 + total) * 1_000_003 + (scratch.recent[0] if size else 0)
        count = _gather(on_offer, new, _luck(scratch.generator, seed, -1), scratch)
        used = open_taste(scratch.taste, attributes, scratch.recent[:size], scratch.shares, clock)
        best = 1e-9
        for k in range(count):
            i = scratch.items[k]
            is_barred = holds(explorers.listed[row], i) or is_among(explorers.unexplorable[row], i)
            if is_barred or is_excluded(explorers.history, u, i, explorers.repeats):
                scratch.likeness[k] = -1
            else:
                scratch.likeness[k] = likeness_of(scratch.taste, attributes, i) if used else 0
            best = max(best, scratch.likeness[k])
        close_taste(scratch.taste, used)
        for k in range(count):
            i = scratch.items[k]
            if scratch.likeness[k] >= 0 and not holds(top.items[row], i):
                own = load(v, i)
                cosine = dot(x, own) / (math.sqrt(dot(x, x) * dot(own, own)) + 1e-9)
                match = _LIKENESS * scratch.likeness[k] / best + _COSINE * cosine
                luck = _LUCK * _luck(scratch.generator, seed, i)
                offer(top, row, i, match + scratch.scores[k] + _log_promise(on_offer.familiarity, i) + luck)
        sort_best_first(top, row)


@step
def _gather(on_offer: _Offer, new: int, start: float, scratch: _Scratch) -> int:
    """The newest items, then a run of the other new ones, then a run of the scope's. `start` is from 0 to 1."""
    older = max(0, new - _NEWEST)
    count = 0
    for k in range(min(new, (len(scratch.items) + _NEWEST) // 2)):
        place = k if k < _NEWEST else _NEWEST + (int(start * older) + k) % older
        scratch.items[count] = on_offer.new[place]
        scratch.scores[count] = _NEWNESS * on_offer.newness[place]
        count += 1
    place = int(start * len(on_offer.rows))
    stop = count + (len(scratch.items) - _NEWEST) // 2
    for _ in range(min(len(on_offer.rows), _LOOKED_AT)):
        place = place + 1 if place + 1 < len(on_offer.rows) else 0
        if _is_little_known(on_offer.familiarity, on_offer.rows[place]):
            scratch.items[count] = on_offer.rows[place]
            scratch.scores[count] = 0
            count += 1
            if count == stop:
                break
    return count


@step
def _outcome(familiarity: Familiarity, i: Any) -> tuple[int, int]:
    return (familiarity.outcomes[i].shown, familiarity.outcomes[i].taken) if i < len(familiarity.outcomes) else (0, 0)


@step
def _is_little_known(familiarity: Familiarity, i: Any) -> bool:
    shown, taken = _outcome(familiarity, i)
    return bool(familiarity.items[i].count < familiarity.known_events and shown < familiarity.patience * (1 + taken))


@step
def _log_promise(familiarity: Familiarity, i: Any) -> float:
    shown, taken = _outcome(familiarity, i)
    rate = (1 + taken) / (1 + _USUAL_TAKES * shown / familiarity.patience)
    return math.log(rate) - _FAMILIARITY * math.log(1 + max(0, familiarity.items[i].count - taken))


@step
def _luck(generator: Generator, seed: Any, i: Any) -> float:
    generator[0] = np.uint64(seed * 1_000_003 + i)
    return uniform(generator)
