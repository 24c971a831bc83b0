"""Revenue, conversion and order value: their figures, their intervals, and their way from a trainer."""

from dataclasses import replace

import numpy as np
import pytest

from bpr_stream.experiments.report import make_report
from bpr_stream.experiments.sales import order_value
from bpr_stream.settings import Settings
from tests.experiments.test_report import outcomes_with, strict_json
from tests.support.orders import NOW_MS, ListTrainer, order, refund, track, view


def totals(outcomes):
    arms = strict_json(make_report(outcomes, "value"))["arms"].values()
    keys = ("revenue", "total"), ("conversion", "converted"), ("order_value", "orders")
    return [sum(arm[measure][key] for arm in arms) for measure, key in keys]


def test_the_figures_are_a_shops_own():
    outcomes = outcomes_with(10_000, [1, 1.5])
    orders = outcomes.orders
    sales = orders * np.random.default_rng(0).uniform(20, 60, 10_000)
    refunds = -sales * (np.arange(10_000) % 5 == 0)
    found = strict_json(make_report(replace(outcomes, values={"buy": sales, "refund": refunds}), None))
    for arm, users in zip(found["arms"].values(), (slice(0, None, 2), slice(1, None, 2)), strict=True):
        assert arm["revenue"]["per_user"] == pytest.approx((sales + refunds)[users].mean())
        assert arm["conversion"]["rate"] == pytest.approx((orders[users] > 0).mean())
        assert arm["order_value"]["orders"] == orders[users].sum()
        assert arm["order_value"]["per_order"] == pytest.approx(sales[users].sum() / orders[users].sum())
        assert arm["value_by_type"]["refund"]["per_user"] == pytest.approx(refunds[users].mean())
    assert arm["value_by_type"]["refund"]["lift"]["estimate"] == pytest.approx(
        refunds[1::2].sum() / refunds[::2].sum() - 1
    )
    assert arm["conversion"]["lift"]["low"] > 0
    assert arm["order_value"]["lift"]["low"] < 0 < arm["order_value"]["lift"]["high"]


def test_what_is_unknown_is_null_and_has_its_cause():
    outcomes = outcomes_with(1000, [1, 1])
    unpaid = replace(outcomes, values={})
    with_sales = Settings.parse({"events": {"sales": "buy"}})
    for report, known, words in (
        (make_report(replace(outcomes, orders=None), None), [True, True, False], "began before it was counted"),
        (make_report(unpaid, None), [False, False, False], "conversion and order value are unknown"),
        (make_report(unpaid, "click"), [False, True, False], "share of users with any click event"),
        (make_report(unpaid, "click", with_sales), [False, True, False], "share of users with any buy event"),
    ):
        arm = strict_json(report)["arms"]["model"]
        assert [arm[name] is not None for name in ("revenue", "conversion", "order_value")] == known
        assert words in report.as_text()


@pytest.mark.parametrize(("spent", "orders"), [(999_999, 1), (5000, 5000)])
def test_one_buyer_does_not_decide_the_order_value(spent, orders):
    amounts = np.random.default_rng(0).uniform(20, 60, 4000)
    measure = order_value(np.arange(4001) % 2, np.append(amounts, spent), np.append(np.ones(4000), orders), 2)
    assert measure.figures[1].lift.estimate == pytest.approx(0, abs=0.02)
    assert "caps the orders of 1 buyer," in measure.meaning


@pytest.mark.long
@pytest.mark.parametrize(("lift", "share"), [(0, 0.5), (0, 0.1), (0.2, 0.5)])
def test_the_order_values_interval_holds_at_all_looks(lift, share):
    """A buyer's orders are alike, and frequent buyers spend less on each. The second arm's buyers order more often."""
    misses = found = 0
    for seed in range(200):
        random = np.random.default_rng(seed)
        arms = (random.random(4000) < share).astype(np.int32)
        visits = random.geometric(0.4, 4000)
        spent = random.lognormal(3.5, 0.8, 4000) * visits**0.7 * (1 + lift * arms)
        times = 1 + arms * (random.random(4000) < 0.3)
        looks = [
            order_value(arms[:buyers], (spent * times)[:buyers], (1.0 * visits * times)[:buyers], 2).figures[1].lift
            for buyers in range(100, 4001, 150)
        ]
        misses += any(not each.low <= lift <= each.high for each in looks)
        found += looks[-1].low > 0
    assert misses <= 0.05 * 200
    assert found >= 0.9 * 200 * bool(lift)


@pytest.mark.long
def test_a_message_with_a_total_is_one_order_also_through_a_crash(redis_url):
    shop = ListTrainer(redis_url, {"preset": "segment", "ignore_items": "postage"})
    shop.start_experiment()
    shop.send(*map(view, ["ann", "bob", "cat"]), order("ann", "o1", 50, "mug", "jam", "tea"))
    shop.save()
    shop.send(order("ann", "o2", 30, "postage", "mug"), *[order("bob", "o3", 10)] * 2, refund("bob", "o3", 10))
    shop.restart()
    shop.send(order("ann", "o4", 5))
    assert totals(shop.outcomes()) == [85, 2, 4]


@pytest.mark.long
@pytest.mark.parametrize("weights", [{"Order Completed": 1}, {}])
def test_priced_lines_are_one_order_whether_or_not_they_are_learned(redis_url, weights):
    events = {"preset": "segment", "value": "properties.products[*].price", "weights": {"Product Viewed": 1} | weights}
    shop = ListTrainer(redis_url, events)
    shop.start_experiment()
    lines = [{"product_id": item, "price": 10} for item in ("mug", "jam")]
    shop.send(view("ann"), track("ann", "Order Completed", *lines))
    shop.send(track("ann", "Order Completed", *lines), time_ms=NOW_MS + 60_000)
    assert totals(shop.outcomes()) == [40, 1, 2]
