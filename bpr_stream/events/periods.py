"""Tells which times fall within `events.ignore_periods`."""

from collections.abc import Iterable

import numpy as np

from bpr_stream.records import ControlOp, Flags, Longs
from bpr_stream.settings import Settings
from bpr_stream.text.times import to_time_us


class IgnoredPeriods:
    """A period includes its start, and not its end."""

    def __init__(self, settings: Settings) -> None:
        self._periods = [(to_time_us(start), to_time_us(stop)) for start, stop in settings.events.ignore_periods]

    def __bool__(self) -> bool:
        return bool(self._periods)

    def __contains__(self, time_us: int) -> bool:
        return any(start <= time_us < stop for start, stop in self._periods)

    def is_outside(self, times_us: Longs) -> Flags:
        is_outside = np.ones(len(times_us), bool)
        for start, stop in self._periods:
            is_outside &= (times_us < start) | (times_us >= stop)
        return is_outside

    def without_merges(self, ops: Iterable[ControlOp]) -> list[ControlOp]:
        """Shards pass identity merges on as control messages. Hides and erasures of these times still count."""
        return [op for op in ops if op.action != "merge" or op.time_us not in self]
