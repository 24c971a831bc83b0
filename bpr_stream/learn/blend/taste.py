"""A user's taste in attributes: how much more often their latest items have each than everyone's do.

With s(a) the share of their items that have the attribute a, N(a) its count and N the count of all events:

    lift(a)     = ln(1 + 0.1 s(a) (N + 1) / (N(a) + 1))
    likeness(i) = sum over the attributes a of item i of lift(a) / sqrt(how many of them are of a's field)
"""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import prefetch
from bpr_stream.compiled.maths import ln
from bpr_stream.model.attributes import MOST_ATTRIBUTES, AttributesView, decay_since, row_of
from bpr_stream.model.trend import T30K, count_of_all
from bpr_stream.records import Floats, Records, Rows

_SLOTS = 2048  # of a hash table that is at most a sixth full
_LIFT_SCALE = np.float32(0.1)
_SLOT = np.dtype([("attribute", np.uint32), ("share", np.float32), ("lift", np.float32)], align=True)
_FIELD_SHARES = (np.arange(MOST_ATTRIBUTES + 1).clip(1) ** -0.5).astype(np.float32)


class Taste(NamedTuple):
    """Scratch space, which is blank between queries."""

    slots: Records
    used: Rows


def new_taste(most_items: int) -> Taste:
    return Taste(np.zeros(_SLOTS, _SLOT), np.zeros(most_items * MOST_ATTRIBUTES + 1, np.int32))


@step
def open_taste(taste: Taste, attributes: AttributesView, items: Rows, shares: Floats, clock: int) -> int:
    """Fill in the lifts of these items' attributes, and return how many there are."""
    count = 0
    for k, i in enumerate(items):
        if i < len(attributes.of_items):
            for attribute in attributes.of_items[i].hashes:
                if attribute:
                    taste.used[count] = _slot_of(taste, attribute)
                    slot = taste.slots[taste.used[count]]
                    count += slot.attribute == 0
                    slot.attribute = attribute
                    slot.share = slot.share + shares[k]
                    prefetch(attributes.rows.data, row_of(attribute))
    everyone = count_of_all(T30K, clock) + 1
    for place in taste.used[:count]:
        slot = taste.slots[place]
        row = attributes.rows.data[row_of(slot.attribute)]
        others = row.count * decay_since(row, clock) + 1
        slot.lift = ln(1 + _LIFT_SCALE * slot.share * everyone / others)
    return count


@step
def close_taste(taste: Taste, count: int) -> None:
    for place in taste.used[:count]:
        taste.slots[place].attribute = 0
        taste.slots[place].share = 0.0
        taste.slots[place].lift = 0.0


@step
def likeness_of(taste: Taste, attributes: AttributesView, i: int) -> Any:
    total = np.float32(0)
    if i < len(attributes.of_items):
        own = attributes.of_items[i]
        for k in range(MOST_ATTRIBUTES):
            if own.hashes[k] == 0:
                break
            total += taste.slots[_slot_of(taste, own.hashes[k])].lift * _FIELD_SHARES[own.siblings[k]]
    return total


@step
def _slot_of(taste: Taste, attribute: Any) -> Any:
    """The attribute's slot, or the blank one that it would take."""
    place = np.uint32(attribute % _SLOTS)
    while taste.slots[place].attribute != attribute and taste.slots[place].attribute != 0:
        place = np.uint32((place + 1) % _SLOTS)
    return place
