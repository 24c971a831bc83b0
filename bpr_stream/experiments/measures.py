"""One thing that an experiment measures, with each arm's figure and its lift over the control."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.experiments.outcomes import Outcomes
from bpr_stream.experiments.sequence import TOTAL, USERS, Lift, lifts, sums_of
from bpr_stream.experiments.verdict import interval_text, lift_text
from bpr_stream.records import Doubles, Rows


def number_text(number: float) -> str:
    if not math.isfinite(number):
        return "-"
    return f"{number:,.0f}" if number.is_integer() or abs(number) >= 1000 else f"{number:#.4g}"


def amount_text(amount: float) -> str:
    """An amount of money. A small one gets more digits, so that two arms can be told apart."""
    return f"{amount:,.2f}" if 1 <= abs(amount) < 1000 else number_text(amount)


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


class Figure(NamedTuple):
    """One arm's part of one measure. The total is whole; the other two may come from capped values."""

    total: float
    mean: float  # NaN with no users
    lift: Lift | None  # None for the control


class Measure(NamedTuple):
    """The figures of all arms, with the words for them."""

    title: str
    figures: list[Figure]
    text_of: Callable[[float], str] = number_text  # of a mean
    total_name: str = "Total"
    mean_name: str = "Per user"
    meaning: str = ""

    def as_json(self, arm: int) -> dict[str, Any]:
        """The keys are the columns' names, such as `total` and `per_user`."""
        total, mean, lift = self.figures[arm]
        return {
            self.total_name.lower(): finite(total),
            self.mean_name.lower().replace(" ", "_"): finite(mean),
            "lift": {name: finite(each) for name, each in lift._asdict().items()} if lift else None,
        }

    def cells(self, arm: int) -> list[str]:
        """The total, the mean, the lift and its interval, as text."""
        total, mean, lift = self.figures[arm]
        cells = [
            number_text(total) if total.is_integer() else amount_text(total),
            self.text_of(mean) if math.isfinite(mean) else "-",
        ]
        if lift is None:
            return [*cells, "", ""]
        return [*cells, lift_text(lift.estimate) if math.isfinite(lift.estimate) else "-", interval_text(lift)]


def figures_of(arms: Rows, whole: Doubles, compared: Doubles, count_of_arms: int) -> list[Figure]:
    """Each array has one place for each user. The totals are those of `whole`, and the means those of `compared`."""
    sums = sums_of(arms, compared, count_of_arms)
    totals = np.bincount(arms, whole, count_of_arms).astype(float)
    return list(map(Figure, totals.tolist(), (sums[:, TOTAL] / sums[:, USERS]).tolist(), [None, *lifts(sums)]))


def per_user(
    outcomes: Outcomes, title: str, whole: Doubles, compared: Doubles, text_of: Callable[[float], str] = number_text
) -> Measure:
    return Measure(title, figures_of(outcomes.arms, whole, compared, len(outcomes.plan.arms)), text_of)
