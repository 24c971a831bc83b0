"""Reports on an experiment: the verdict, each arm's figures, and what to beware of, as JSON or as text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from bpr_stream.experiments.cap import cap_of
from bpr_stream.experiments.compared_lists import ComparedLists, compared_lists
from bpr_stream.experiments.measures import Measure, finite, number_text, per_user
from bpr_stream.experiments.outcomes import OTHER_TYPES, Outcomes
from bpr_stream.experiments.sales import Sales, revenue_of_type, sales_of
from bpr_stream.experiments.sequence import USERS, sums_of
from bpr_stream.experiments.verdict import Conclusion, goal_text, judge
from bpr_stream.model.plans import VALUE, Plan
from bpr_stream.records import Doubles
from bpr_stream.settings import Settings
from bpr_stream.text.counts import counted
from bpr_stream.text.safe import printable

LIMITS = (
    "The 95% intervals hold however often you look. Only the goal decides: among many other figures, one may stand "
    "out by chance.",
    "The model learns from the users of every arm, so this compares lists, and not what each would have taught it.",
    "A user joins at their first event after the start, which is not counted. One who never returns is not counted.",
)

_POSITIVE_EVENTS = "Positive events are all that the model learns as a liking, such as clicks and purchases."
_LARGE_USER_SHARE = 0.2  # of the goal's total
_LARGE_USER_AMONG = 100  # users with any; among fewer, a large share is no surprise


@dataclass(frozen=True, slots=True)
class Report:
    """Each list of users or of figures has one place for each arm."""

    plan: Plan
    goal: str | None
    counted_until_ms: int
    users: list[int]
    of_goal: Measure
    sales: Sales
    events: Mapping[str, Measure]  # by type
    values: Mapping[str, Measure]
    value_cap: float  # of one user's value over all types; infinite among too few users
    lists: ComparedLists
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

    @property
    def headline(self) -> list[Measure]:
        """The goal, and then revenue, conversion and order value, as far as they are known."""
        revenue = None if self.goal == VALUE else self.sales.revenue
        return [each for each in (self.of_goal, revenue, self.sales.conversion, self.sales.order_value) if each]

    @property
    def by_type(self) -> list[Measure]:
        """Each type's events and revenue, unless the headline has them."""
        events = [each for name, each in self.events.items() if name != self.goal or name == VALUE]
        return [*events, *(self.values.values() if len(self.values) > 1 else ())]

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
            "lists": self.lists._asdict(),
            "value_cap": finite(self.value_cap),
            "outcome": self.decision.outcome,
            "winner": self.winner,
            "verdict": self.verdict,
            "more_users": self.decision.more_users,
            "more_seconds": self.decision.more_seconds,
            "warnings": self.warnings,
            "limits": list(LIMITS),
        }

    def as_text(self) -> str:
        lines = [
            self.verdict,
            *(f"Warning: {warning}" for warning in self.warnings),
            "",
            self.description,
            self.lists.differed,
            *(f"  {arm}: {text}" for arm, text in self.lists.arms.items()),
            self.lists.same,
            "",
            *self._table(),
            *(each.meaning for each in self.headline if each.meaning),
            *filter(None, [self.sales.missing]),
            *LIMITS,
        ]
        return "\n".join(map(printable, lines))

    def _table(self) -> list[str]:
        rows = []
        for measure in *self.headline, *self.by_type:
            title = f"{measure.title} (the goal)" if measure is self.of_goal else measure.title
            rows.append([printable(title), "Users", measure.total_name, measure.mean_name, "Lift", "95% interval"])
            for number, arm in enumerate(self.plan.arms):
                rows.append([f"  {printable(arm.name)}", f"{self.users[number]:,}", *measure.cells(number)])
            rows.append([""] * len(rows[0]))
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        return ["  ".join([name.ljust(first), *map(str.rjust, cells, others)]).rstrip() for name, *cells in rows]

    def _arm_json(self, arm: int) -> dict[str, Any]:
        revenue, conversion, order_value, _ = self.sales
        return {
            "share": self.plan.shares[arm],
            "users": self.users[arm],
            "events": round(sum(each.figures[arm].total for each in self.events.values())),
            "value": finite(sum((each.figures[arm].total for each in self.values.values()), 0.0)),
            "goal": self.of_goal.as_json(arm),
            "revenue": revenue and revenue.as_json(arm),
            "conversion": conversion and conversion.as_json(arm),
            "order_value": order_value and order_value.as_json(arm),
            "events_by_type": {name: each.as_json(arm) for name, each in self.events.items()},
            "value_by_type": {name: each.as_json(arm) for name, each in self.values.items()},
        }


@np.errstate(all="ignore")
def make_report(outcomes: Outcomes, goal: str | None, settings: Settings | None = None) -> Report:
    """`goal` is an event type, or VALUE, or None for every positive event. `settings` are the model's."""
    settings = settings or Settings()
    compared = outcomes.compared(goal)
    sums = sums_of(outcomes.arms, compared, len(outcomes.plan.arms))
    decision = judge(outcomes, goal, sums)
    sales = sales_of(outcomes, goal, settings.events.sales)
    of_goal = per_user(outcomes, "Revenue" if goal == VALUE else goal_text(goal), outcomes.of_goal(goal), compared)
    if goal is None:
        of_goal = of_goal._replace(title="Positive events", meaning=_POSITIVE_EVENTS)
    elif goal == VALUE and sales.revenue:
        of_goal = sales.revenue
    return Report(
        plan=outcomes.plan,
        goal=goal,
        counted_until_ms=outcomes.counted_until_ms,
        users=[int(each) for each in sums[:, USERS]],
        of_goal=of_goal,
        sales=sales,
        events={
            name: per_user(outcomes, f"{name} events", each, each) for name, each in sorted(outcomes.events.items())
        },
        values={name: revenue_of_type(outcomes, name) for name in sorted(outcomes.values)},
        value_cap=cap_of(outcomes.of_goal(VALUE)),
        lists=compared_lists(outcomes.plan, settings),
        decision=decision,
        warnings=list(_warnings(outcomes, goal, compared, decision)),
    )


def time_text(time_ms: int) -> str:
    """A record's time is its producer's to choose, and may be past the calendar's end."""
    return datetime.fromtimestamp(min(time_ms / 1000, 250e9), UTC).strftime("%Y-%m-%d %H:%M")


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
    """Of the users' whole revenue or, where none of those is capped, of the first type that has one which is."""
    measures = {"revenue": outcomes.of_goal(VALUE)}
    measures |= {f"revenue from {name}": each for name, each in outcomes.values.items()}
    for name, values in measures.items():
        cap = cap_of(values)
        count = np.count_nonzero(np.abs(values) > cap)
        if count:
            yield (
                f"A user's {name} is capped at {number_text(cap)} in the figures per user and the lifts, which "
                f"changes that of {count:,} of the users; the largest is {number_text(float(np.abs(values).max()))}. "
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
