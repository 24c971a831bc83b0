"""The cap on a user's value."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import outliers
from bpr_stream.experiments.cap import cap_of, capped
from bpr_stream.experiments.page import lifts_over_time
from bpr_stream.experiments.report import make_report
from tests.experiments.test_report import outcomes_with


@pytest.mark.parametrize("amount", [999_999, -999_999])
def test_a_huge_amount_in_the_control_leaves_the_verdict_and_the_whole_sum(amount):
    usual = outcomes_with(20_000, [1, 1.3], goal="value")
    outcomes = replace(usual, values={"buy": usual.values["buy"] + amount * (np.arange(20_000) == 0)})
    before, after = (make_report(each, "value") for each in (usual, outcomes))
    assert (before.winner, after.winner, before.warnings) == ("model", "model", [])
    assert after.of_goal.figures[1].lift == pytest.approx(before.of_goal.figures[1].lift, abs=0.02)
    assert lifts_over_time(outcomes, "value")[1][0][-1] == pytest.approx(after.of_goal.figures[1].lift)
    assert "capped at 123" in after.as_text()
    found = after.as_json()
    assert found["arms"]["popular"]["value"] == before.as_json()["arms"]["popular"]["value"] + amount
    assert found["value_cap"] == 123


def test_the_rule():
    assert cap_of(np.array([0.0] * 100 + [1.0] * 18 + [1e6])) == np.inf
    assert capped(np.array([2.0] * 20 + [-1e6] + [1e6] * 4)).tolist() == [2] * 20 + [-6] + [6] * 4
    assert cap_of(np.arange(10_001.0)) == 3 * 9900


@pytest.mark.long
def test_in_simulation_the_intervals_hold_and_a_lift_is_found():
    equal, _ = outliers.shares(outliers.Case(0, 1.3, huge_arm=1), runs=100, users=10_000)
    assert equal.has_false_winner <= 0.05
    with_cap, without_cap = outliers.shares(outliers.Case(0.3, huge_arm=0), runs=60)
    assert (with_cap.has_true_winner > 0.9, without_cap.has_true_winner) == (True, 0)
    assert with_cap.misses_lift <= 0.05
