"""Says in one sentence which arm wins, or that none will, or about how much longer to wait."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from bpr_stream.experiments.forecast import GROWTHS, growth_until_winner
from bpr_stream.experiments.outcomes import Outcomes
from bpr_stream.experiments.sequence import FEWEST_USERS, TOTAL, USERS, Lift, beats, is_split_wrong, is_winner, lift_of
from bpr_stream.model.plans import VALUE
from bpr_stream.records import Doubles

SMALL_LIFT = 0.02  # arms that are surely closer than this are called a tie

_UNITS = (("years", 365 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60))


class Conclusion(NamedTuple):
    """What an experiment shows so far."""

    outcome: Literal["winner", "tie", "undecided", "wrong split"]
    sentence: str
    winner: str | None = None
    more_users: int | None = None  # until a winner or a tie
    more_seconds: float | None = None  # at the rate of joining so far


def judge(outcomes: Outcomes, goal: str | None, sums: Doubles) -> Conclusion:
    plan = outcomes.plan
    users = sums[:, USERS]
    names = [arm.name for arm in plan.arms]
    if is_split_wrong(users, plan.shares):
        found, planned = (_listed([f"{share:.1%}" for share in each]) for each in (users / users.sum(), plan.shares))
        return Conclusion(
            "wrong split", f"No verdict: the arms have {found} of the users, where the plan has {planned}."
        )
    if users.min() < FEWEST_USERS:
        smallest = int(users.argmin())
        cause = f"every arm needs {FEWEST_USERS} users, and {names[smallest]} has {users[smallest]:.0f}"
        return Conclusion("undecided", f"No verdict: {cause}.")
    if not np.isfinite(sums).all():
        return Conclusion("undecided", "No verdict: some value is too large to compute with.")
    if is_winner(sums).any():
        return _won(names, goal, sums)
    if not (sums[:, TOTAL] > 0).any():
        return Conclusion("undecided", f"No verdict: no arm is above 0 in {goal_text(goal)}.")
    leader, rivals = _contenders(sums)
    contenders = _listed([names[arm] for arm in sorted([leader, *rivals])])
    ahead = "" if leader == 0 or 0 in rivals else f"{names[leader]} beats the control, but "
    gap = _widest_gap(sums)
    if gap < SMALL_LIFT:
        bound = f"{math.ceil(1000 * gap) / 1000:.1%}"
        return Conclusion(
            "tie", f"No winner: {ahead}any difference in {goal_text(goal)} between {contenders} is under {bound}."
        )
    return _waiting(outcomes, sums, f"{ahead}{contenders} cannot be told apart in {goal_text(goal)}")


def users_to_wait(sums: Doubles) -> int | None:
    """How many more users bring a winner or a tie. None if it is out of reach."""

    def is_tie(growth: float) -> bool:
        return _widest_gap(sums * growth) < SMALL_LIFT

    growth = growth_until_winner(sums)
    growth = next(filter(is_tie, GROWTHS[growth > GROWTHS]), growth)
    return math.ceil(_rounded((growth - 1) * sums[:, USERS].sum())) if growth < math.inf else None


def goal_text(goal: str | None) -> str:
    return "positive events" if goal is None else "revenue" if goal == VALUE else f"{goal} events"


def lift_text(lift: float) -> str:
    return f"{lift:+,.1%}"


def interval_text(lift: Lift) -> str:
    if math.isfinite(lift.high):
        return f"{lift_text(lift.low)} to {lift_text(lift.high)}"
    return f"at least {lift_text(lift.low)}" if -1 < lift.low < math.inf else "not known yet"


def _won(names: list[str], goal: str | None, sums: Doubles) -> Conclusion:
    """The lift is over the control, or if the control wins, over the next best arm."""
    winner, second = _ranking(sums)[:2]
    base = 0 if winner else second
    lift = lift_of(sums, winner, base)
    whom = "" if len(names) == 2 else " over every other arm"
    if math.isfinite(lift.estimate):
        margin = f"{lift.estimate:,.1%} more {goal_text(goal)} per user than {names[base]}"
        margin += f" (95% interval: {interval_text(lift)})"
    else:
        margin = f"more {goal_text(goal)} per user than {names[base]}, which is not above 0"
    return Conclusion("winner", f"{names[winner]} wins{whom}, with {margin}.", names[winner])


def _waiting(outcomes: Outcomes, sums: Doubles, state: str) -> Conclusion:
    if outcomes.plan.stopped_ms is not None:
        return Conclusion("undecided", f"No winner: {state}.")
    if outcomes.is_full or (users := users_to_wait(sums)) is None:
        return Conclusion("undecided", f"No winner yet: {state}.")
    elapsed_seconds = (outcomes.counted_until_ms - outcomes.plan.started_ms) / 1000
    seconds = users * elapsed_seconds / float(sums[:, USERS].sum()) if elapsed_seconds > 0 else None
    wait = f"{users:,} more users" + (f" ({_duration_text(seconds)} at the rate so far)" if seconds else "")
    sentence = f"No winner yet: {state}; wait for about {wait}, or longer if they are nearly equal."
    return Conclusion("undecided", sentence, None, users, seconds)


def _ranking(sums: Doubles) -> list[int]:
    return list(map(int, np.argsort(-sums[:, TOTAL] / sums[:, USERS], kind="stable")))


def _contenders(sums: Doubles) -> tuple[int, list[int]]:
    """The arm with the highest mean, and those that it does not beat."""
    leader, *others = _ranking(sums)
    is_beaten = beats(sums)[leader]
    return leader, [arm for arm in others if not is_beaten[arm]]


def _widest_gap(sums: Doubles) -> float:
    """The most by which two arms that may yet win can differ. It is infinite once one has won."""
    leader, rivals = _contenders(sums)
    ranked = [leader, *rivals]
    pairs = [lift_of(sums, arm, base) for place, arm in enumerate(ranked) for base in ranked[place + 1 :]]
    return max((max(-lift.low, lift.high) for lift in pairs), default=math.inf)


def _listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}"


def _rounded(number: float) -> float:
    return float(f"{number:.2g}")


def _duration_text(seconds: float) -> str:
    unit, length = next(((unit, length) for unit, length in _UNITS if seconds >= 2 * length), ("seconds", 1))
    return f"{_rounded(max(2, seconds / length)):,.0f} {unit}"
