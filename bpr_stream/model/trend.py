"""Each item's decaying event counts. Time is the clock: the number of events so far, never the time of day."""

import math
from typing import Any

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, load, read, write
from bpr_stream.compiled.maths import exp, ln
from bpr_stream.records import Records, Rows, as_vectors

# From 30 events to 300 million, so that some suit any site: the slowest is most of an hour at 100,000 a second.
HALF_LIVES = 30.0 * 10.0 ** np.arange(8)
RATES = math.log(2) / HALF_LIVES
T300 = 1
T3K = 2
T30K = 3
T300K = 4

_DECAY = as_vectors(-RATES.astype(np.float32)[None])
_PRIOR_WEIGHT = np.float32(0.9)
_STAGE_RATE = 0.02

ITEM = np.dtype(
    [
        ("trends", np.float32, (len(HALF_LIVES),)),  # as they stood at `last_seen`
        ("last_seen", np.int64),
        ("count", np.int64),  # positive events; an item without any is listed only if the catalogue has it
        ("firsts", np.float32),  # the influence of those by a user who had not had it
        ("repeats", np.float32),  # and of the others
        ("stage", np.float32),  # the running mean of ln(1 + how many events its users had before it)
        ("age", np.float32),  # everyone's events from its first until `last_seen`
    ],
    align=True,
)


def as_of(items: Records, clock: int) -> Records:
    """A copy of the records, with their counts and ages brought up to that clock."""
    now = items.copy()
    passed = clock - items["last_seen"]
    now["trends"] *= np.exp(-np.outer(passed, RATES))
    now["age"] += passed
    now["last_seen"] = clock
    return now


def pooled(parts: Records, rows: Rows, size: int, clock: int) -> Records:
    """The records of `size` items over several shards' events. `parts[k]` is one shard's of `rows[k]`, as of now.

    Every field is a sum, but for the stage, which is a mean.
    """
    items = np.zeros(size, ITEM)
    weights = parts["trends"][:, T30K].astype(float) + 1e-30
    for name in ITEM.names or ():
        np.add.at(items[name], rows, parts[name])
    items["stage"] = np.bincount(rows, weights * parts["stage"], size) / np.bincount(rows, weights, size)
    items["last_seen"] = clock
    return items


@step
def trend_counts(item: Any, clock: int) -> Lanes:
    return read(item.trends) * decay_over(clock - item.last_seen)


@step
def decay_over(events: int) -> Lanes:
    """What is left of each count after that many events."""
    return exp(events * load(_DECAY, 0))


@step
def trend_count(item: Any, trend: int, clock: int) -> float:
    count: float = item.trends[trend] * exp((item.last_seen - clock) * RATES[trend])
    return count


@step
def count_of_all(trend: int, clock: int) -> float:
    """What that count would be for an item that had had every event."""
    count: float = -math.expm1(-clock * RATES[trend]) / RATES[trend]
    return count


@step
def prior_of(count: Any, age: Any) -> Any:
    """0.9 ln(1 + T3k): what the factor model adds to x . v, for a count as it stood `age` events ago."""
    return _PRIOR_WEIGHT * ln(np.float32(1) + count * exp(age * -RATES[T3K]))


@step
def trend_prior(item: Any, clock: int) -> float:
    prior: float = prior_of(item.trends[T3K], clock - item.last_seen)
    return prior


@step
def count_event(item: Any, weight: Any, influence: float, clock: int, user_events: int, is_repeat: bool) -> None:
    write(item.trends, trend_counts(item, clock) + weight * influence)
    item.age += (clock - item.last_seen) * (item.count > 0)
    item.last_seen = clock
    item.count += 1
    item.firsts += influence * (not is_repeat)
    item.repeats += influence * is_repeat
    rate = influence * max(_STAGE_RATE, 1 / max(1.0, item.firsts + item.repeats))
    item.stage += rate * (ln(1 + user_events) - item.stage)
