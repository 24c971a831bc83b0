"""Turns the vitals that the services store into the overview's live figures. It keeps a quarter of an hour of them."""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from bpr_stream.store.stored_model import StoredModel
from bpr_stream.store.vitals import Vitals, read_vitals

SAMPLE_SECONDS = 2.0
KEPT_MINUTES = 15
_SILENT_SECONDS = 10  # a service at work stores its vitals at least every 3


class Sample(NamedTuple):
    """All services together, at one moment. The counts are those since the sample before."""

    time: float  # in Unix seconds
    events_per_second: float  # NaN where no trainer is at work, as for the next
    lag: float
    trials: float
    served_hits: float
    trending_hits: float
    fresh_lists: float
    fresh_seconds: float


class _Seen(NamedTuple):
    """One service's latest vitals."""

    vitals: Vitals
    changed_at: float = -math.inf  # when they were seen to change, which shows that the service is at work
    events_per_second: float = math.nan


class Pulse:
    """One thread samples, and any may read."""

    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}
        self._samples = deque[Sample](maxlen=int(60 * KEPT_MINUTES / SAMPLE_SECONDS))
        self.samples: Sequence[Sample] = ()

    def sample(self, model: StoredModel) -> None:
        shards = model.planned_shards()
        vitals = {key: each for shard in shards for key, each in read_vitals(model.client, shard.keys).items()}
        self.add(vitals, [shard.keys.head for shard in shards], time.time())

    def add(self, vitals: dict[str, Vitals], trainers: Sequence[str], now: float) -> None:
        """`trainers` are the keys in `vitals` that a trainer writes."""
        steps = []
        seen = {key: self._seen.get(key, _Seen(each)) for key, each in vitals.items()}
        for key, new in vitals.items():
            old = seen[key].vitals
            if new.time > old.time and new.events >= old.events and new.fresh_lists >= old.fresh_lists:
                steps.append((old, new))
                seen[key] = _Seen(new, now, (new.events - old.events) / (new.time - old.time))
            elif new != old:  # another process has taken over, whose counts began at 0
                seen[key] = _Seen(new, now)
        self._seen = seen
        working = [seen[key] for key in trainers if key in seen and now - seen[key].changed_at < _SILENT_SECONDS]
        rates = [each.events_per_second for each in working] or [math.nan]
        lags = [math.nan if each.vitals.lag is None else each.vitals.lag for each in working] or [math.nan]
        counts = (sum(getattr(new, name) - getattr(old, name) for old, new in steps) for name in Sample._fields[3:])
        self._samples.append(Sample(now, sum(rates), sum(lags), *counts))
        self.samples = tuple(self._samples)


def ratios(samples: Sequence[Sample], part: str, whole: str, seconds: float) -> list[float]:
    """At each sample, one count as a share of another, over that many seconds before it. NaN where there was none."""
    width = max(1, round(seconds / SAMPLE_SECONDS))
    parts = [getattr(each, part) for each in samples]
    wholes = [getattr(each, whole) for each in samples]
    windows = [slice(max(0, stop - width), stop) for stop in range(1, len(samples) + 1)]
    return [sum(parts[each]) / (sum(wholes[each]) or math.nan) for each in windows]
