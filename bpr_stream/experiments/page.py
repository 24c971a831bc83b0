"""Renders an experiment's report as one self-contained HTML page, with each arm's lift over time.

No history is stored, so that an erased user leaves no trace. A point of the curve is today's lift among the users who
had joined by its time.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bpr_stream.experiments.measures import Measure
from bpr_stream.experiments.outcomes import Outcomes
from bpr_stream.experiments.report import LIMITS, Report
from bpr_stream.experiments.sequence import Lift, lifts, sums_of
from bpr_stream.experiments.verdict import goal_text
from bpr_stream.text.pages import render_page
from bpr_stream.text.pages.charts import Chart, Series, line_chart, short_percent, time_labels

_POINTS = 121
_COLOURS = (1, 0, 2, 3, 4, 5, 6, 7)  # of the arms: the control's is grey


class Finding(NamedTuple):
    """What one measure shows of one arm, as a headline figure."""

    label: str
    lift: str
    note: str
    tone: str  # "good" or "bad" once the interval excludes 0


def render(report: Report, outcomes: Outcomes, is_part: bool = False) -> str:
    others = range(1, len(report.plan.arms))
    return render_page(
        __package__,
        "page.html.jinja",
        is_part,
        report=report,
        colours=_COLOURS,
        findings={arm: [_finding(report, measure, arm) for measure in report.headline] for arm in others},
        charts=list(_charts(report, outcomes)),
        limits=LIMITS,
    )


def lifts_over_time(outcomes: Outcomes, goal: str | None) -> tuple[list[int], list[tuple[Lift, ...]]]:
    """Even times from the first user's joining to the last's, and for each arm after the control, its lifts."""
    joined_ms = outcomes.joined_ms
    figures = outcomes.compared(goal)
    if not len(joined_ms):
        return [], []
    first_ms = int(joined_ms[0])
    last_ms = int(joined_ms[-1])
    times_ms = [first_ms + (last_ms - first_ms) * point // (_POINTS - 1) for point in range(_POINTS)]
    groups = [slice(*ends) for ends in pairwise([0, *np.searchsorted(joined_ms, times_ms, side="right")])]
    sums = np.cumsum([sums_of(outcomes.arms[group], figures[group], len(outcomes.plan.arms)) for group in groups], 0)
    return times_ms, list(zip(*map(lifts, sums), strict=True))


def _finding(report: Report, measure: Measure, arm: int) -> Finding:
    label = f"{measure.title} per user" if measure.mean_name == "Per user" else measure.title
    _, mean, estimate, interval = measure.cells(arm)
    lift = measure.figures[arm].lift or Lift()
    if report.decision.outcome == "wrong split":
        tone, certainty = "", "It may be biased."
    elif lift.low > 0:
        tone, certainty = "good", f"Clearly higher: {interval}."
    elif lift.high < 0:
        tone, certainty = "bad", f"Clearly lower: {interval}."
    elif math.isfinite(lift.high):
        tone, certainty = "", f"No clear difference: {interval}."
    else:
        tone, certainty = "", "Too little is known to tell."
    return Finding(label, estimate, f"{mean} against {measure.cells(0)[1]}.\n{certainty}", tone)


def _charts(report: Report, outcomes: Outcomes) -> Iterator[tuple[str, Chart]]:
    """Each has its title. The scale suits the last interval, as the first ones are far wider."""
    arms = report.plan.arms
    times_ms, curves = lifts_over_time(outcomes, report.goal)
    labels = time_labels([each / 1000 for each in times_ms])
    for arm, curve in enumerate(curves, 1):
        last = curve[-1]
        if all(map(math.isfinite, last)):
            margin = last.high - last.low
            span = max(min(-1.0, last.low), last.low - margin), last.high + margin
            title = f"Lift of {arms[arm].name} over {arms[0].name}, in {goal_text(report.goal)} per user"
            estimates = [lift.estimate for lift in curve]
            series = Series("The lift", estimates, _COLOURS[arm], [(lift.low, lift.high) for lift in curve])
            yield title, line_chart(title, labels, [series], short_percent, span)
