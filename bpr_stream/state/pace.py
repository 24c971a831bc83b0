"""The median of how many other users' events pass between two of one user's."""

from typing import Any

from bpr_stream.compiled.jit import step

_MEDIAN_STEP = 1.005


@step
def add_wait(user: Any, totals: Any) -> None:
    """Move the median towards this user's wait. Call it before the clock moves on for their event."""
    if user.total:
        change = _MEDIAN_STEP if totals.clock - user.last_seen > totals.median_wait else 1 / _MEDIAN_STEP
        totals.median_wait = max(0.0, (totals.median_wait + 1) * change - 1)
