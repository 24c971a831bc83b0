"""What each item's events add up to. Time is the clock: the number of events so far, never the time of day."""

import math

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.records import Records

HALF_LIFE_EVENTS = 3000.0

ITEM = np.dtype(
    [
        ("count", np.int64),  # positive events; an item without any is in no list
        ("last_seen", np.int64),
        ("trend", np.float64),  # as it stood at `last_seen`
    ],
    align=True,
)


@step
def trend_count(items: Records, i: int, clock: int) -> float:
    count: float = items[i].trend * math.exp2((items[i].last_seen - clock) / HALF_LIFE_EVENTS)
    return count


@step
def count_event(items: Records, i: int, weight: float, clock: int) -> None:
    items[i].trend = trend_count(items, i, clock) + weight
    items[i].last_seen = clock
    items[i].count += weight > 0
