"""Renders an experiment's report as one self-contained HTML page, with each arm's lift over time.

No history is stored, so that an erased user leaves no trace. A point of the curve is today's lift among the users who
had joined by its time.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bpr_stream.experiments.outcomes import Outcomes
from bpr_stream.experiments.report import LIMITS, Report, time_text
from bpr_stream.experiments.sequence import Lift, lifts, sums_of
from bpr_stream.experiments.verdict import goal_text
from bpr_stream.text.pages import render_page

_POINTS = 121
_LABELS = 6
_MOST_TICKS = 8


class Chart(NamedTuple):
    """One arm's lift over time, ready to be drawn."""

    arm: int
    ticks: list[float]
    points: list[tuple[float, Lift]]  # at a share of the time, cut off at the outer ticks


def render(report: Report, outcomes: Outcomes) -> str:
    times_ms, curves = lifts_over_time(outcomes, report.goal)
    charts = [chart for arm, curve in enumerate(curves, 1) if (chart := _chart(arm, curve))]
    return render_page(
        __package__,
        "page.html.jinja",
        report=report,
        goal=goal_text(report.goal),
        charts=charts,
        times=[time_text(each, "%Y-%m-%d %H:%M:%S") for each in times_ms[:: (_POINTS - 1) // (_LABELS - 1)]],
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


def _chart(arm: int, curve: tuple[Lift, ...]) -> Chart | None:
    """The scale suits the last interval, as the first ones are far wider."""
    last = curve[-1]
    if not all(map(math.isfinite, last)):
        return None
    margin = last.high - last.low
    ticks = _ticks(max(min(-1.0, last.low), min(0.0, last.low - margin)), max(0.0, last.high + margin))
    points = [
        (point / (_POINTS - 1), Lift(*np.clip(lift, ticks[0], ticks[-1]).tolist()))
        for point, lift in enumerate(curve)
        if math.isfinite(lift.estimate)
    ]
    return Chart(arm, ticks, points)


def _ticks(low: float, high: float) -> list[float]:
    """Round values that reach from `low` to `high`."""
    least = max(0.001, (high - low) / _MOST_TICKS)
    spacing = next(step for each in (1, 2, 5, 10) if (step := each * 10 ** math.floor(math.log10(least))) >= least)
    return [spacing * k for k in range(math.floor(low / spacing), math.ceil(high / spacing) + 1)]
