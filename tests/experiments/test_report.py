import html
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from bpr_stream.experiments.outcomes import Outcomes
from bpr_stream.experiments.page import lifts_over_time, render
from bpr_stream.experiments.report import make_report
from bpr_stream.model.plans import Plan
from bpr_stream.records import Arm
from bpr_stream.settings import Settings
from tests.support.browser import MARKUP, scrolling_tables

START_MS, DAY_MS = 1_790_000_000_000, 86_400_000
NAMES = "popular", "model", "list:new"


def outcomes_with(users, rates, **plan):
    """Users join over ten days, and take the arms in turn."""
    random, arms = np.random.default_rng(0), np.arange(users, dtype=np.int32) % len(rates)
    clicks = random.poisson(np.array(rates)[arms]).astype(float)
    buys = random.binomial(clicks.astype(int), 0.1).astype(float)
    return Outcomes(
        Plan("home", tuple(Arm(name, 1) for name in NAMES[: len(rates)]), started_ms=START_MS, **plan),
        arms,
        START_MS + np.arange(users) * 10 * DAY_MS // max(1, users),
        clicks + buys,
        {"click": clicks, "buy": buys} if users else {},
        {"buy": 20.5 * buys} if users else {},
        START_MS + 10 * DAY_MS if users else 0,
        orders=buys,
    )


def strict_json(report):
    return json.loads(json.dumps(report.as_json(), allow_nan=False))


def test_with_no_users_it_has_zeros_and_no_warning():
    report = make_report(outcomes := outcomes_with(0, [1, 1]), None)
    found = strict_json(report)
    assert (found["winner"], found["warnings"]) == (None, [])
    assert [(arm["users"], arm["events"]) for arm in found["arms"].values()] == [(0, 0), (0, 0)]
    for text in report.as_text(), render(report, outcomes):
        assert "every arm needs 30 users" in text
        assert "never returns" in text
        assert not re.search(r"\b(nan|inf)\b", text)


def test_each_arms_figures_are_its_users_totals():
    outcomes = outcomes_with(10_000, [1, 1.5])
    report = make_report(outcomes, None)
    control, model = strict_json(report)["arms"].values()
    buys = outcomes.events["buy"]
    assert (model["users"], model["events"]) == (5000, outcomes.positives[1::2].sum())
    assert isinstance(model["events"], int)
    assert model["value"] == 20.5 * model["events_by_type"]["buy"]["total"] == 20.5 * buys[1::2].sum()
    value = model["value_by_type"]["buy"]
    assert value["per_user"] == pytest.approx(20.5 * buys[1::2].mean())
    assert value["lift"]["estimate"] == pytest.approx(buys[1::2].sum() / buys[::2].sum() - 1)
    assert value["lift"]["low"] < 0.5 < value["lift"]["high"]
    assert control["goal"]["lift"] is None
    assert re.search(rf"Revenue +Users.*\n.*\n  model +5,000 +{value['total']:,.0f}", report.as_text())


@pytest.mark.parametrize(
    ("users", "rates", "winner", "words"),
    [
        (10_000, [1, 1.5], "model", "model wins, with"),
        (10_000, [1.5, 1], "popular", "per user than model"),
        (10_000, [0, 1], "model", "popular, which is not above 0"),
        (10_000, [1, 1.4, 2], "list:new", "wins over every other arm"),
        (10_000, [2, 1, 1], "popular", "wins over every other arm"),
        (10_000, [1, 2, 2], None, "beats the control, but model and list:new cannot be told apart"),
        (10_000, [2, 2, 1], None, "yet: popular and model cannot be told apart"),
        (100_000, [9, 9], None, "between popular and model is under"),
        (100_000, [1, 9, 9], None, "between model and list:new is under"),
        (1000, [0, 0], None, "no arm is above 0"),
    ],
)
def test_the_verdict(users, rates, winner, words):
    report = make_report(outcomes_with(users, rates), None)
    assert report.winner == strict_json(report)["winner"] == winner
    assert words in report.verdict


def test_the_wait_is_in_users_and_in_time_while_users_can_join():
    outcomes = outcomes_with(1000, [1, 1.05])
    found = strict_json(make_report(outcomes, None))
    assert found["more_seconds"] == pytest.approx(found["more_users"] / 100 * 86400)
    assert f"about {found['more_users']:,} more users ({found['more_users'] / 100:.0f} days" in found["verdict"]
    closed = {
        "is full": replace(outcomes, is_full=True),
        "stopped before": outcomes_with(1000, [1, 1.05], stopped_ms=1),
    }
    for words, each in closed.items():
        report = make_report(each, None)
        assert "wait" not in report.verdict
        assert words in report.warnings[0]


def test_a_wrong_split_names_no_winner():
    outcomes = outcomes_with(10_000, [1, 2])
    report = make_report(replace(outcomes, plan=Plan("home", (Arm("popular", 55), Arm("model", 45)))), None)
    assert report.winner is None
    assert "have 50.0% and 50.0% of the users, where the plan has 55.0% and 45.0%" in report.verdict


def test_the_warnings():
    outcomes = outcomes_with(10_000, [1, 2], goal="value")

    def warnings(goal="value", **changes):
        return " ".join(make_report(replace(outcomes, **changes), goal).warnings)

    assert warnings() == ""
    assert "chosen afterwards: the experiment started with revenue" in warnings("buy")
    assert "the goal's type, Buy. The types are buy, click." in warnings("Buy")
    assert "among the (other types)" in warnings("Buy", events={"(other types)": outcomes.positives})
    assert "Check that events.value" in warnings(values={})
    assert "no number in 1,200 of the events" in warnings(unreadable_values=1200)
    huge = {"buy": outcomes.values["buy"] + 1e6 * (np.arange(10_000) == 7)}
    assert "One user has 97%" in warnings("buy", events=huge)
    assert "A user's revenue is capped at 123" in warnings(values=huge)


def test_an_event_type_stays_text():
    name, outcomes = "<script>\x1b[2J\n\u202e{{ 7 * 7 }}", outcomes_with(1000, [1, 2])
    outcomes = replace(
        outcomes, events={name: outcomes.positives}, values=dict.fromkeys([name, "buy"], outcomes.positives)
    )
    report = make_report(outcomes, name)
    text, page = report.as_text(), render(report, outcomes)
    assert r"Revenue from <script>\x1b[2J\n\u202e{{ 7 * 7 }}" in text
    assert r"Revenue from &lt;script&gt;\x1b[2J\n\u202e{{ 7 * 7 }}" in page
    assert not re.search("[\x1b\u202e]", text + page)
    assert not re.search("<script|src=|href=", page)


def test_the_curve_is_the_lift_among_those_who_had_joined():
    outcomes = outcomes_with(9000, [1, 1.5, 0.7])
    report, (times_ms, curves) = make_report(outcomes, None), lifts_over_time(outcomes, None)
    assert [curve[-1] for curve in curves] == [figure.lift for figure in report.of_goal.figures[1:]]
    early = outcomes.joined_ms <= times_ms[40]
    means = [outcomes.positives[early & (outcomes.arms == arm)].mean() for arm in range(3)]
    assert curves[1][40].estimate == pytest.approx(means[2] / means[0] - 1)
    page = render(report, outcomes)
    assert page.count("<polygon") == page.count("<polyline") == 2
    assert "no history is stored" in page
    assert report.verdict in page


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "pattern", [[1], [-1], [1, -1], [-1, 1], [0, -1], [-1, 0], [-1, -2], [40, 0, -1e6], [1e-300], [1, 1e150], [1e308]]
)
def test_any_values_give_a_report(pattern):
    outcomes = replace(outcomes_with(600, [1, 1]), values={"buy": np.resize(np.array(pattern, float), 600)})
    report = make_report(outcomes, "value")
    assert strict_json(report)["verdict"] == report.verdict
    assert not re.search(r"\b(nan|inf)\b", report.as_text() + render(report, outcomes))


def test_it_says_which_lists_differed():
    named = {"new": {"novelty": 0.5, "max_per": {"brand": 2}}, "copy": {"for": "user"}}
    settings = Settings.parse({"lists": {"named": named, "together": True}})
    arms = tuple(Arm(name, 1) for name in ("popular", "model", "model:v2", "list:new", "list:copy", "list:gone"))
    outcomes = replace(outcomes_with(0, [1]), plan=Plan("home", arms))
    report = make_report(outcomes, None, settings)
    lists = strict_json(report)["lists"]
    words = "bestsellers", "usual personal", "another model, v2", "own max_per, novelty", "the same as", "no longer"
    assert all(word in text for word, text in zip(words, lists["arms"].values(), strict=True))
    assert "similar items; items bought together; the named lists new, copy." in lists["same"]
    assert report.as_text().startswith(report.verdict)
    for text in report.as_text(), html.unescape(render(report, outcomes)):
        assert all(each in text for each in (lists["differed"], lists["same"], lists["arms"]["list:new"]))


def test_a_holdout_differs_in_the_named_lists_too():
    outcomes = replace(outcomes_with(0, [1]), plan=Plan("home", (Arm("none", 1), Arm("model", 9))))
    lists = make_report(outcomes, None, Settings.parse({"lists": {"named": {"sale": {}}}})).lists
    assert lists.differed == "All of a user's own lists differed between none and the rest."
    assert "sale" not in lists.same


@pytest.mark.long
def test_in_a_browser(browser, tmp_path):
    outcomes = outcomes_with(30_000, [1, 1.5, 0.6], goal="value")
    arms = Arm("popular", 1), Arm("model", 1), Arm(f"model:{'<b>' * 60}", 1)
    events = {**outcomes.events, MARKUP: outcomes.positives}
    outcomes = replace(outcomes, plan=Plan("x" * 100, arms, "value", START_MS), events=events)
    report = make_report(outcomes, "value")
    (tmp_path / "page.html").write_text(render(report, outcomes), "utf-8")

    page = browser.check(tmp_path / "page.html")
    assert scrolling_tables(page) == []
    assert page.locator("p").first.inner_text() == report.verdict
    assert "more revenue per user than popular" in report.verdict
    better, worse = (each.locator(".tile").all_inner_texts() for each in page.locator(".tiles").all())
    assert [text.splitlines()[0] for text in better] == ["Revenue per user", "Conversion", "Order value"]
    assert ["Clearly higher" in text for text in better] == ["Clearly lower" in text for text in worse] == [1, 1, 0]
    assert f"{MARKUP} events" in page.inner_text("body")
