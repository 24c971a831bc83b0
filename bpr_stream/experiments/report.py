"""Reports on an experiment: each arm's figures, the verdict, and what to beware of, as JSON or as text."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.experiments.cap import cap_of, capped
from bpr_stream.experiments.outcomes import OTHER_TYPES, Outcomes
from bpr_stream.experiments.sequence import TOTAL, USERS, Lift, lifts, sums_of
from bpr_stream.experiments.verdict import Conclusion, goal_text, interval_text, judge, lift_text
from bpr_stream.model.plans import VALUE, Plan
from bpr_stream.records import Doubles
from bpr_stream.text.counts import counted
from bpr_stream.text.safe import printable

LIMITS = (
    "The 95% intervals hold however often you look. Only the goal decides: among many other figures, one may stand "
    "out by chance.",
    "The model learns from the users of every arm, so this compares lists, and not what each would have taught it.",
    "A user joins at their first event after the start, which is not counted. One who never returns is not counted.",
)

_LARGE_USER_SHARE = 0.2  # of the goal's total
_LARGE_USER_AMONG = 100  # users with any; among fewer, a large share is no surprise


class Figure(NamedTuple):
    """One arm's part of one measure. The total is whole; the other two come from capped values."""

    total: float
    per_user: float  # NaN with no users
    lift: Lift | None  # None for the control

    def as_json(self) -> dict[str, Any]:
        lift = {name: _finite(each) for name, each in self.lift._asdict().items()} if self.lift else None
        return {"total": _finite(self.total), "per_user": _finite(self.per_user), "lift": lift}

    def cells(self) -> list[str]:
        """The total, the figure per user, the lift and its interval, as text."""
        cells = [_number_text(self.total), _number_text(self.per_user)]
        if self.lift is None:
            return [*cells, "", ""]
        lift = lift_text(self.lift.estimate) if math.isfinite(self.lift.estimate) else "-"
        return [*cells, lift, interval_text(self.lift)]


@dataclass(frozen=True, slots=True)
class Report:
    """Each list of users or of figures has one place for each arm."""

    plan: Plan
    goal: str | None
    counted_until_ms: int
    users: list[int]
    of_goal: list[Figure]
    events: Mapping[str, list[Figure]]  # by type
    values: Mapping[str, list[Figure]]
    value_cap: float  # of one user's value over all types; infinite among too few users
    decision: Conclusion
    warnings: list[str]

    @property
    def winner(self) -> str | None:
        return self.decision.winner

    @property
    def verdict(self) -> str:
        """The sentence. It may quote an event type as it was written."""
        return self.decision.sentence

    @property
    def description(self) -> str:
        plan = self.plan
        users = sum(self.users)
        stop = "is running" if plan.stopped_ms is None else f"stopped at {time_text(plan.stopped_ms)}"
        detail = f", counted until {time_text(self.counted_until_ms)}" if users else ""
        return (
            f"The experiment {plan.name} started at {time_text(plan.started_ms)} UTC and {stop}. "
            f"It has {counted(users, 'user')}{detail}."
        )

    def measures(self) -> list[tuple[str, list[Figure]]]:
        """The title and the figures of the goal, and then of every other measure."""
        is_value_repeated = self.goal == VALUE and len(self.values) == 1
        return [
            (f"{goal_text(self.goal)} (the goal)", self.of_goal),
            *((f"{name} events", each) for name, each in self.events.items() if name != self.goal or name == VALUE),
            *((f"{name} value", each) for name, each in self.values.items() if not is_value_repeated),
        ]

    def as_json(self) -> dict[str, Any]:
        """What is unknown or unbounded is null."""
        return {
            "name": self.plan.name,
            "started_ms": self.plan.started_ms,
            "stopped_ms": self.plan.stopped_ms,
            "counted_until_ms": self.counted_until_ms,
            "goal": self.goal,
            "planned_goal": self.plan.goal,
            "control": self.plan.arms[0].name,
            "arms": {arm.name: self._arm_json(number) for number, arm in enumerate(self.plan.arms)},
            "value_cap": _finite(self.value_cap),
            "outcome": self.decision.outcome,
            "winner": self.winner,
            "verdict": self.verdict,
            "more_users": self.decision.more_users,
            "more_seconds": self.decision.more_seconds,
            "warnings": self.warnings,
            "limits": list(LIMITS),
        }

    def as_text(self) -> str:
        rows = [["", "Users", "Total", "Per user", "Lift", "95% interval"]]
        for title, figures in self.measures():
            rows.append([printable(title)])
            for arm, users, figure in zip(self.plan.arms, self.users, figures, strict=True):
                rows.append([f"  {printable(arm.name)}", f"{users:,}", *figure.cells()])
        first, *others = (max(map(len, column)) for column in zip(*(row for row in rows if row[1:]), strict=True))
        table = ["  ".join([name.ljust(first), *map(str.rjust, cells, others)]).rstrip() for name, *cells in rows]
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join(map(printable, [self.description, "", *table, "", self.verdict, *warnings, "", *LIMITS]))

    def _arm_json(self, arm: int) -> dict[str, Any]:
        return {
            "share": self.plan.shares[arm],
            "users": self.users[arm],
            "events": round(sum(figures[arm].total for figures in self.events.values())),
            "value": _finite(sum((figures[arm].total for figures in self.values.values()), 0.0)),
            "goal": self.of_goal[arm].as_json(),
            "events_by_type": {name: figures[arm].as_json() for name, figures in self.events.items()},
            "value_by_type": {name: figures[arm].as_json() for name, figures in self.values.items()},
        }


@np.errstate(all="ignore")
def make_report(outcomes: Outcomes, goal: str | None) -> Report:
    """`goal` is an event type, or VALUE, or None for every positive event."""
    compared = outcomes.compared(goal)
    sums = _sums(outcomes, compared)
    decision = judge(outcomes, goal, sums)
    return Report(
        plan=outcomes.plan,
        goal=goal,
        counted_until_ms=outcomes.counted_until_ms,
        users=[int(each) for each in sums[:, USERS]],
        of_goal=_figures(outcomes, outcomes.of_goal(goal), compared),
        events={name: _figures(outcomes, each, each) for name, each in sorted(outcomes.events.items())},
        values={name: _figures(outcomes, each, capped(each)) for name, each in sorted(outcomes.values.items())},
        value_cap=cap_of(outcomes.of_goal(VALUE)),
        decision=decision,
        warnings=list(_warnings(outcomes, goal, compared, decision)),
    )


def time_text(time_ms: int, form: str = "%Y-%m-%d %H:%M") -> str:
    """A record's time is its producer's to choose, and may be past the calendar's end."""
    return datetime.fromtimestamp(min(time_ms / 1000, 250e9), UTC).strftime(form)


def _sums(outcomes: Outcomes, figures: Doubles) -> Doubles:
    return sums_of(outcomes.arms, figures, len(outcomes.plan.arms))


def _figures(outcomes: Outcomes, whole: Doubles, compared: Doubles) -> list[Figure]:
    sums = _sums(outcomes, compared)
    per_user = sums[:, TOTAL] / sums[:, USERS]
    return list(map(Figure, _sums(outcomes, whole)[:, TOTAL].tolist(), per_user.tolist(), [None, *lifts(sums)]))


def _warnings(outcomes: Outcomes, goal: str | None, of_goal: Doubles, decision: Conclusion) -> Iterator[str]:
    plan = outcomes.plan
    sizes = np.abs(of_goal[of_goal != 0])
    if goal != plan.goal:
        yield (
            f"The goal was chosen afterwards: the experiment started with {goal_text(plan.goal)}. "
            "Each further goal that is tried adds to the chance of a false winner."
        )
    if decision.outcome == "wrong split":
        yield "Users are being lost or added unevenly, so the lifts may be biased. Find the cause, and start anew."
    if outcomes.events and not len(sizes):
        yield _missing_goal(outcomes, goal)
    if len(sizes) >= _LARGE_USER_AMONG and (share := sizes.max() / sizes.sum()) > _LARGE_USER_SHARE:
        yield f"One user has {share:.0%} of all {goal_text(goal)}, which widens the intervals. It may be a bot."
    yield from _capping(outcomes)
    if outcomes.unreadable_values:
        yield f"events.value was no number in {outcomes.unreadable_values:,} of the events, and counted as 0."
    if outcomes.is_full:
        yield "The experiment is full: it has turned users away at limits.max_users. Those in it are still counted."
    if plan.stopped_ms is not None and decision.outcome == "undecided":
        yield "The experiment was stopped before a verdict. That does not show that the arms are equal."


def _capping(outcomes: Outcomes) -> Iterator[str]:
    """Of the users' whole values or, where none of those is capped, of the first type that has one which is."""
    measures = {VALUE: outcomes.of_goal(VALUE)} | {f"{name} value": each for name, each in outcomes.values.items()}
    for name, values in measures.items():
        cap = cap_of(values)
        count = np.count_nonzero(np.abs(values) > cap)
        if count:
            yield (
                f"A user's {name} is capped at {_number_text(cap)} in the figures per user and the lifts, which "
                f"changes that of {count:,} of the users; the largest is {_number_text(float(np.abs(values).max()))}. "
                "The totals are whole."
            )
            return


def _missing_goal(outcomes: Outcomes, goal: str | None) -> str:
    if goal is None:
        return "No counted event has had a positive weight. Check events.weights."
    if goal == VALUE:
        return "No counted event has had a value. Check that events.value is the revenue's path, and events.sales."
    if OTHER_TYPES in outcomes.events:
        return f"The goal's type, {goal}, has no events of its own. It may be among the {OTHER_TYPES}."
    return f"No counted event has had the goal's type, {goal}. The types are {', '.join(sorted(outcomes.events))}."


def _number_text(number: float) -> str:
    if not math.isfinite(number):
        return "-"
    return f"{number:,.0f}" if number.is_integer() or abs(number) >= 1000 else f"{number:#.4g}"


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
