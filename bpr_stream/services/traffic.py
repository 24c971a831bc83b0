"""A rate in; the invented shop's clicks out, at that rate, until a stop."""

import math
import time
from collections.abc import Iterator
from threading import Event

from bpr_stream.ingest.shop import endless_shop
from bpr_stream.records import RawEvents

_BATCHES_PER_SECOND = 50


def shop_traffic(events_per_second: float, stop: Event) -> Iterator[RawEvents]:
    """Send them without their times, which are invented. Time that the caller loses is not made up in a burst."""
    due_at = time.monotonic()
    # Seeded by the clock, so that a restart does not repeat the same shoppers' clicks.
    for events in endless_shop(math.ceil(events_per_second / _BATCHES_PER_SECOND), seed=int(time.time())):
        if stop.wait(due_at - time.monotonic()):
            return
        yield events
        due_at = max(due_at + len(events) / events_per_second, time.monotonic())
