"""How much one event may move everyone's lists. It always counts in full in its own user's history.

    influence = 1 / (1 + (repeats / 3)^2 + (load / budget)^8)

`repeats` is how often the user's history already holds the item, and `load` is their count of events, halving every
100,000 of everyone's. The budget is 1,000, or ten times the median load where even ordinary users are that busy.

New ids cost an abuser nothing, so a second rule bounds what they can do together. A *stranger* is a user who has had
no other item. Where strangers make a share p of the events, an item's next k events are all theirs with a chance of
p^k. So after k in a row, a further one's influence is multiplied by min(1, 4 p^k). Any other user's event ends the
streak.
"""

import math
from typing import Any

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.maths import exp, ln

_HALF_AT_REPEATS = 3.0
_LOAD_RATE = math.log(2) / 100_000
_LEAST_BUDGET = 1000.0
_MEDIANS_ALLOWED = 10.0
_MEDIAN_STEP = 1.001
_WAIT_STEP = 1.005
_STREAK_ALLOWANCE = 4.0
_USUAL_DECAY = 1 - 1 / 100_000
LONGEST_STREAK = 255


@step
def influence(user: Any, totals: Any, repeats: int) -> float:
    excess: float = _next_load(user, totals) / max(_LEAST_BUDGET, _MEDIANS_ALLOWED * totals.median_load)
    return 1 / (1 + (repeats / _HALF_AT_REPEATS) ** 2 + excess**8)


@step
def repeat_influence(repeats: int) -> float:
    """As `influence`, for a user whose load is ordinary."""
    return 1 / (1 + (repeats / _HALF_AT_REPEATS) ** 2)


@step
def stranger_influence(totals: Any, streak: int) -> float:
    """The factor for a stranger's event, after that many in a row on its item."""
    share = (totals.usual_strangers + 1) / (totals.usual_events + 1)
    return min(1.0, _STREAK_ALLOWANCE * exp(max(streak * ln(share), -14.0)))


@step
def add_stranger(totals: Any, is_stranger: bool) -> None:
    """Count one more positive event towards the usual share of strangers."""
    totals.usual_strangers = totals.usual_strangers * _USUAL_DECAY + is_stranger
    totals.usual_events = totals.usual_events * _USUAL_DECAY + 1


@step
def add_load(user: Any, totals: Any) -> None:
    """Count one more event of this user, and move the median towards their load."""
    user.load = _next_load(user, totals)
    median = max(totals.median_load, 1.0)
    totals.median_load = median * _MEDIAN_STEP if user.load > median else median / _MEDIAN_STEP


@step
def _next_load(user: Any, totals: Any) -> Any:
    return user.load * exp((user.last_seen - totals.clock) * _LOAD_RATE) + 1


@step
def add_wait(user: Any, totals: Any) -> None:
    """Move the median wait towards this user's. A wait is the number of others' events between two of one user's.

    Call it before the clock moves on for their event.
    """
    if user.total:
        change = _WAIT_STEP if totals.clock - user.last_seen > totals.median_wait else 1 / _WAIT_STEP
        totals.median_wait = max(0.0, (totals.median_wait + 1) * change - 1)
