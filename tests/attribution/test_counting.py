"""What each message adds to a row's figures, with no server."""

import random

import pytest

from bpr_stream.attribution.counter import RowCounter
from bpr_stream.attribution.figures import OTHER_LISTS, Figures
from bpr_stream.attribution.open_clicks import MOST_OWN_CLICKS, OpenClicks
from bpr_stream.attribution.report import row_report
from bpr_stream.errors import InputError, SettingsError
from bpr_stream.events.mapper import Mapper
from bpr_stream.model.model import Model
from bpr_stream.model.table import Since
from bpr_stream.settings import Settings
from tests.support.orders import NOW_MS, mapped, order, records_of, refund, track, view
from tests.support.rows import DAY_MS, at, click, line, plain_count, shop_messages, shown


class Shop:
    def __init__(self, most_lists=1000, most_entries=10**6, **events):
        self.settings = Settings.parse({"events": {"preset": "segment"} | events})
        self.figures = Figures(most_lists)
        self.open = OpenClicks(most_entries)
        self._mapper = Mapper(self.settings)
        self._counter = RowCounter(Model(self.settings), self.figures, self.open)

    def send(self, *messages, day=0, now_day=None):
        time_ms = NOW_MS + day * DAY_MS
        result = self._mapper.map(records_of(messages, time_ms))
        assert not result.rejected
        self._counter.count(result.list_acts, (NOW_MS + (day if now_day is None else now_day) * DAY_MS) / 1000)
        return self

    def report(self, days=90, day=0):
        return row_report([self.figures], self.settings, days, (NOW_MS + day * DAY_MS) / 1000)

    def rows(self, **period):
        return self.report(**period).rows


HOME = click("ann", "home")
SALE = order("ann", "o1", 50)
WEEK_AGO_MS = NOW_MS - 7 * DAY_MS


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([shown("ann", "home"), shown("bob", "home"), HOME, SALE], (2, 1, 1, 50)),
        ([HOME, track("ann", "Product List Viewed", list_id="home")], (0, 1, 0, 0)),
        ([HOME, order("bob", "o1", 50), order("ann", "o2", 50, "jam")], (0, 1, 0, 0)),
        ([shown("ann", "home"), SALE, HOME], (1, 1, 0, 0)),
        ([at(WEEK_AGO_MS, HOME), SALE], (0, 1, 1, 50)),
        ([at(WEEK_AGO_MS - 1, HOME), SALE], (0, 1, 0, 0)),
        ([shown("ann", "home"), SALE, at(NOW_MS - 1000, HOME)], (1, 1, 1, 50)),
        ([at(NOW_MS + DAY_MS, HOME), SALE], (0, 1, 1, 50)),
        ([HOME, SALE, SALE, order("ann", "o2", 7)], (0, 1, 2, 57)),
        ([click("ann", "home", message_id="m")] * 2 + [shown("ann", "home", message_id="n")] * 2, (1, 1, 0, 0)),
        ([HOME, SALE, refund("ann", "o1", 50, "mug", list_id="home")], (0, 1, 1, 50)),
        ([HOME, order("ann", "o1", 50, list_id="home")], (0, 1, 1, 50)),
        ([HOME, order("ann", "o1", 50, "jam", "mug")], (0, 1, 1, 25)),
        ([HOME, order("ann", "o1", 50, line("jam", 9), line("mug", "4.5", 3))], (0, 1, 1, 13.5)),
        ([HOME, order("ann", "o1", 50, line("jam", 9), line("mug", "free"))], (0, 1, 1, 25)),
        ([HOME, order("ann", "o1", 50, line("jam", 50), line("mug", 0))], (0, 1, 1, 0)),
        ([HOME, click("ann", "home", "jam"), order("ann", "o1", 50, line("jam", 9), line("mug", 4))], (0, 2, 1, 13)),
        ([HOME, click("ann", "home", "jam"), SALE, order("ann", "o1", 5, "jam")], (0, 2, 1, 55)),
        (
            [HOME, click("ann", "home", event="Product Viewed"), click("ann", "home", event="Product Added")],
            (0, 1, 0, 0),
        ),
        ([at(NOW_MS - DAY_MS, HOME), click("ann", "home", event="Product Added")], (0, 1, 0, 0)),
        ([at(NOW_MS - DAY_MS, click("ann", "home", event="Product Viewed")), HOME, HOME], (0, 3, 0, 0)),
        ([HOME, click("null", "home"), click("ann", "undefined"), click("ann", "home", "null")], (0, 1, 0, 0)),
    ],
)
def test_segments_messages(messages, expected):
    assert Shop().send(*messages).rows() == {"home": expected}
    one_by_one = Shop()
    for message in messages:
        one_by_one.send(message)
    assert one_by_one.rows() == {"home": expected}


def test_the_last_click_has_the_credit_also_if_it_arrives_late():
    shop = Shop().send(at(NOW_MS - 3000, HOME), SALE)
    shop.send(at(NOW_MS - 1000, click("ann", "cart")), at(NOW_MS - 2000, click("ann", "similar")), day=1)
    assert shop.rows(day=1) == {"cart": (0, 1, 1, 50), "home": (0, 1, 0, 0), "similar": (0, 1, 0, 0)}
    assert [each.revenue for each in shop.report(days=3, day=1).by_day["cart"]] == [0, 50, 0]


@pytest.mark.parametrize("seed", range(2))
def test_it_equals_a_plain_count_in_any_order_of_arrival(seed):
    messages = shop_messages(800, NOW_MS, seed)
    expected = plain_count(messages)
    assert all(row["orders"] for row in expected.values())
    first = shown("ann", "first")
    for _ in range(2):
        rows = Shop().send(first, *messages).report().as_json()["rows"]
        assert rows == expected | {"first": {"views": 1, "clicks": 0, "orders": 0, "revenue": 0}}
        random.Random(seed).shuffle(messages)


def test_the_presets_views_and_clicks_count_whatever_the_settings_learn():
    messages = shown("ann", "home"), HOME, SALE
    for events in {"weights": {"Product Viewed": 1}}, {"impressions": "Product List Viewed"}:
        assert Shop(**events).send(*messages).rows() == {"home": (1, 1, 1, 50)}
    assert Shop(weights={"Product Viewed": 1}, value=[]).send(*messages).rows() == {"home": (1, 1, 1, 0)}


def test_a_view_that_is_only_counted_is_still_ignored_and_still_wakes_its_user():
    result = mapped(shown("ann", "home"), shown(None, "home"), at("never", shown("bob", "home")))
    assert (result.ignored_reasons, result.rejected) == ({"event_type": 3}, [])
    assert set(result.visitors) == {"ann", "bob"}
    assert [act.user for act in result.list_acts] == ["ann"]


def test_ignored_users_and_items_do_not_count():
    shop = Shop(ignore_users="staff", ignore_items="postage")
    shop.send(shown("staff", "home"), click("staff", "home"), HOME, order("ann", "o1", 50, "postage", "mug"))
    assert shop.rows() == {"home": (0, 1, 1, 50)}


def ga4(event, *items, **more):
    return {"user_pseudo_id": "ann", "event_name": event, "items": list(items)} | more


def test_ga4_has_the_row_on_each_item():
    mug = {"item_id": "mug", "item_list_id": "home"}
    jam = {"item_id": "jam", "item_list_id": "(not set)"}
    lines = mug | {"item_revenue": 8, "item_revenue_in_usd": 9, "price": 1}, jam | {"price": 2, "quantity": 3}
    messages = [
        ga4("view_item_list", mug, mug | {"item_id": "pot"}, jam, item_list_id="cart"),
        *(ga4(event, mug) for event in ("select_item", "view_item", "add_to_cart", "begin_checkout")),
        ga4("select_item", jam, item_list_id="cart"),
        ga4("select_item", jam),
        ga4("purchase", *lines, ecommerce={"purchase_revenue": 14, "purchase_revenue_in_usd": 16}),
    ]
    assert Shop(preset="ga4").send(*messages).rows() == {"home": (1, 1, 1, 8), "cart": (1, 1, 1, 6)}
    in_dollars = Shop(preset="ga4", value="ecommerce.purchase_revenue_in_usd").send(*messages)
    assert [each.revenue for each in in_dollars.rows().values()] == [9, 8]


def test_a_presets_paths_give_way_to_ones_own_item_path():
    Shop(preset="ga4", item="items[0].item_id")
    assert Shop(item=["properties.product_id"]).send(HOME, click("ann", None, event="Order Completed", total=5)).rows()
    with pytest.raises(SettingsError, match=r"events.list has 'rows\[\*\]'"):
        Shop(list="rows[*]")


def test_with_no_preset():
    paths = {"preset": None, "item": ["item", "items[*]", "lines[*].sku"], "list": "row", "impressions": "seen"}
    seen = {"user": "ann", "event": "seen", "items": ["mug", "jam"], "row": 7}
    clicked = {"user": "ann", "event": "click", "item": "mug", "row": 7}
    bought = {"user": "ann", "event": "buy", "lines": [{"sku": "jam", "sum": 1}, {"sku": "mug", "sum": 9}], "total": 12}
    for events, expected in [
        ({"sales": "buy", "value": "total"}, (1, 1, 1, 6)),
        ({"sales": "buy", "value": "lines[*].sum"}, (1, 1, 1, 9)),
        ({"sales": "buy"}, (1, 1, 1, 0)),
        ({"value": "total"}, (1, 1, 1, 6)),
        ({}, (1, 1, 0, 0)),
    ]:
        report = Shop(**paths, **events).send(seen, clicked, clicked | {"row": None}, bought).report()
        assert report.rows == {"7": expected}
        assert bool(report.warnings) == ("sales" not in events)


def test_lines_with_no_id_are_one_order_if_they_have_one_time():
    shop = Shop(preset=None, list="row", sales="buy", value="sum")
    shop.send(*({"user": "ann", "event": "click", "item": item, "row": "home"} for item in ("mug", "jam")))
    lines = [{"user": "ann", "event": "buy", "item": item, "sum": 2} for item in ("mug", "jam")]
    assert shop.send(*lines).send(*lines, day=1).rows(day=1) == {"home": (0, 2, 2, 8)}


def test_a_shop_with_no_rows_keeps_nothing():
    assert mapped(view("ann"), SALE, shown("ann", None)).list_acts == []
    shop = Shop().send(view("ann"), SALE)
    assert (shop.open.dump(Since.START), shop.figures.is_used) == ({}, False)


def test_figures_cover_their_days_and_clicks_run_out():
    shop = Shop().send(HOME).send(click("bob", "cart"), day=9)
    assert shop.open.ids.texts == ["bob"]
    assert [list(shop.rows(days=days, day=9)) for days in (9, 10)] == [["cart"], ["cart", "home"]]
    shop.send(HOME, at(NOW_MS, HOME), day=90)
    assert shop.rows(day=90) == {"home": (0, 1, 0, 0), "cart": (0, 1, 0, 0)}
    with pytest.raises(InputError, match="1 to 90"):
        shop.report(days=91)


def test_a_record_from_the_future_expires_nothing():
    shop = Shop().send(HOME).send(click("bob", "home"), day=9000, now_day=0).send(SALE)
    assert shop.rows() == {"home": (0, 2, 1, 50)}


def test_rows_past_the_limit_are_added_up_and_then_make_room():
    shop = Shop(most_lists=4).send(HOME, HOME, *(shown("bob", f"junk-{number}") for number in range(100)))
    shop.send(at(NOW_MS - 2000, click("bob", "late")), order("bob", "o1", 5), at(NOW_MS - 1000, click("bob", "home")))
    assert (len(shop.rows()), shop.rows()[OTHER_LISTS], shop.rows()["home"]) == (5, (97, 1, 0, 0), (0, 3, 1, 5))
    assert "over 1,000 rows" in shop.report().warnings[0]
    rows = shop.send(shown("bob", "new"), day=1).rows(day=1)
    assert {name: each.views for name, each in rows.items()} == {"home": 0, "junk-0": 1, "new": 1, OTHER_LISTS: 99}


def test_open_clicks_are_bounded_and_the_report_says_when_some_were_lost():
    shop = Shop(most_entries=32).send(*(click(f"user-{number}", "home") for number in range(200)))
    assert len(shop.open.ids.texts) <= 33
    kept = shop.open.click_count
    shop.send(order("user-199", "o1", 5), order("user-0", "o2", 7))
    assert shop.rows() == {"home": (0, 200, 1, 5)}
    assert 30 <= kept <= 32
    assert f"{200 - shop.open.click_count} clicks were forgotten" in shop.report().warnings[0]
    assert Shop().send(*[HOME] * (MOST_OWN_CLICKS + 5)).open.click_count == MOST_OWN_CLICKS
