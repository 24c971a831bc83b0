"""Checks that the running experiment's arms can be served, and that its goal is being counted."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from bpr_stream.commands.doctor.findings import Finding, Outcome, attempt
from bpr_stream.commands.experiment import arm_problem
from bpr_stream.errors import BprError
from bpr_stream.experiments.sequence import is_split_wrong
from bpr_stream.model.plans import VALUE, Plan
from bpr_stream.store.connection import REDIS_ERRORS
from bpr_stream.store.experiments import read_outcomes, read_plans
from bpr_stream.store.stored_model import StoredModel


def check_experiment(model: StoredModel) -> Iterator[Finding]:
    """There is a finding only with a running experiment or a goal."""
    plan = None
    with suppress(BprError, *REDIS_ERRORS):  # the check `model` has reported it
        plan = next((each for each in read_plans(model) if each.stopped_ms is None), None)
    if plan or model.settings.experiment.goal:
        yield attempt("experiment", _judge, model, plan)


def _judge(model: StoredModel, plan: Plan | None) -> Outcome:
    settings = model.settings
    goal = plan.goal if plan else settings.experiment.goal
    weights = settings.events.weights
    if goal == VALUE and not settings.events.value:
        return "failed", "The goal is `value`, but events.value is not set. Give it the path of an event's revenue."
    sales = settings.events.sales
    if goal == VALUE and sales and weights and weights.keys().isdisjoint(sales):
        return "warning", f"Only {', '.join(map(repr, sales))} has revenue, and has no weight. Check events.sales."
    if goal not in (None, VALUE) and weights and not weights.get(goal or ""):
        return "failed", f"The goal is {goal!r}, but events.weights leaves that type out. Give it a weight."
    if not plan:
        return "ok", f"None is running. The goal will be {goal!r}."
    problems = [problem for arm in plan.arms if (problem := arm_problem(model, arm))]
    if problems:
        return "failed", " ".join(problems)
    outcomes = read_outcomes(model, plan.name)
    if is_split_wrong(np.bincount(outcomes.arms, minlength=len(plan.arms)), plan.shares):
        return "warning", f"The arms of {plan.name!r} do not have their planned sizes. See `experiment report`."
    if outcomes.unreadable_values:
        return "warning", f"{outcomes.unreadable_values:,} events had no number at events.value. Check that path."
    return "ok", f"{plan.name!r} is running, with {len(outcomes.arms):,} users in {len(plan.arms)} arms."
