"""A real trainer counts rows into Redis, and the commands read them."""

import json
import time

import pytest
from click.testing import CliRunner

from bpr_stream.commands.doctor.row_checks import check_rows
from bpr_stream.commands.main import cli
from bpr_stream.commands.purge import Purge
from bpr_stream.events.erasures import hash_of
from bpr_stream.events.mapper import Mapper
from bpr_stream.settings import Settings
from bpr_stream.store.erased import record_erasure
from bpr_stream.store.reach import count_lists
from bpr_stream.store.row_figures import read_row_report
from bpr_stream.store.stored_model import StoredModel
from tests.support.browser import MARKUP, scrolling_tables
from tests.support.orders import NOW_MS, ListTrainer, login, order, records_of, view
from tests.support.pipelines import SEGMENT, Kafka, Training
from tests.support.processes import wait_for
from tests.support.published import stock
from tests.support.rows import click, plain_count, shop_messages, shown

pytestmark = pytest.mark.long


def rows(shop):
    shop.save()
    return read_row_report(StoredModel(shop.client, shop.settings), 90, NOW_MS / 1000).rows


def command(redis_url, *arguments):
    done = CliRunner().invoke(cli, [*map(str, arguments), "--redis", redis_url], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def is_in_redis(client, text):
    return any(text.encode() in client.get(key) for key in client.scan_iter("*:page:*"))


def test_each_message_counts_once_through_crashes(redis_url):
    messages = shop_messages(600, NOW_MS)
    shop = ListTrainer(redis_url, SEGMENT, batch_size=37)
    for start in range(0, len(messages), 100):
        shop.send(*messages[start : start + 60])
        shop.save()
        shop.send(*messages[start + 60 : start + 100])
        shop.restart()
    shop.send()
    assert {name: each._asdict() for name, each in rows(shop).items()} == plain_count(messages)


def test_the_metrics_show_only_the_busiest_rows(redis_url):
    shop = ListTrainer(redis_url, SEGMENT)
    others = [shown("ann", f"row-{number}") for number in range(50)]
    shop.send(*others, click("ann", "home"), order("ann", "o1", 5), time_ms=int(1000 * time.time()))
    shop.save()
    shop.send()
    [revenues] = [each.samples for each in shop.registry.collect() if each.name == "bpr_row_revenue"]
    assert (len(revenues), shop.registry.get_sample_value("bpr_row_revenue", {"row": "home"})) == (20, 5)
    assert shop.registry.get_sample_value("bpr_open_clicks") == 1


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_a_guests_click_counts_after_a_login_and_a_device_may_change_hands(redis_url, batch_size):
    shop = ListTrainer(redis_url, SEGMENT, batch_size)
    shop.send(
        *(click("c1", "before"), login("ann", "c1"), order("ann", "o1", 1)),
        *(click("c2", "after"), order("bob", "o2", 2), login("bob", "c2")),
        *(click("c1", "anns", "jam"), login("cat", "c1"), order("c1", "o3", 4, "jam"), order("ann", "o4", 8, "jam")),
    )
    assert rows(shop) == {"before": (0, 1, 1, 1), "after": (0, 1, 1, 2), "anns": (0, 1, 1, 8)}


def test_a_click_on_a_product_counts_for_a_sale_of_its_variant(redis_url):
    kafka = Kafka()
    training = Training(redis_url, kafka)
    training.state.model.settings = training.settings.replace({"catalogue.parent": "product_id"})
    stock(training, [{"item": sku, "product_id": "shirt"} for sku in ("shirt-s", "shirt-m")])
    for message in click("ann", "home", "shirt"), click("bob", "home", "shirt-s"):
        kafka.produce(message)
        kafka.produce(order(message["userId"], "o1", 20, "shirt-m"))
    training.catch_up().save()
    assert read_row_report(training.opened, 2, kafka.now).rows == {"home": (0, 2, 2, 40)}


def test_an_erased_persons_clicks_and_orders_go_and_the_sums_stay(redis_url):
    shop = ListTrainer(redis_url, SEGMENT | {"weights": {"Product Viewed": 1}})
    shop.send(view("bob"), click("cookie-1", "home"), login("annie", "cookie-1"), order("annie", "order-1", 5))
    shop.send(click("passer-by", "home"))  # the model has no row for them
    shop.save()
    [told] = json.loads(command(redis_url, "explain", "cookie-1", "--json"))["stored"]["shards"]
    assert told["open_clicks"] == [{"item": "mug", "row": "home", "type": "Product Clicked", "at": NOW_MS / 1000}]
    assert told["recent_orders"][0]["lines"] == [{"item": "mug", "revenue": 5, "row": "home"}]
    assert all(is_in_redis(shop.client, text) for text in ("annie", "order-1", "passer-by"))
    shop.control({"op": "erase", "user": "cookie-1"}, NOW_MS + 1000)
    shop.trainer.finish()
    keys = StoredModel(shop.client, shop.settings).keys
    record_erasure(shop.client, keys, [], {hash_of("passer-by"): 1000 * (NOW_MS + 1000)})
    purge = Purge(shop.client, shop.settings)
    wait_for(lambda: not purge.work())
    assert not purge.failures
    assert [text for text in ("annie", "cookie-1", "order-1", "passer-by") if is_in_redis(shop.client, text)] == []
    shop.restart()
    shop.send(order("annie", "order-2", 7), order("passer-by", "order-3", 7), time_ms=NOW_MS + 2000)
    assert rows(shop) == {"home": (0, 2, 1, 5)}


@pytest.fixture
def site(redis_url):
    """A shop with rows, a catalogue and some published lists."""
    kafka = Kafka()
    kafka.now = time.time() - 60
    training = Training(redis_url, kafka)
    stock(
        training, [{"item": item, "title": MARKUP if item == "mug" else None} for item in ("mug", "jam", "tea", "pot")]
    )
    for message in shown("ann", MARKUP), click("ann", MARKUP), order("ann", "o1", 30), order("bob", "o2", 90):
        kafka.produce(message)
    training.catch_up().save()
    lists = {
        "user:ann": "mug jam",
        "list:sale:user:bob": "mug",
        "trending": "jam",
        "similar:mug": "tea",
        "x:trending": "pot",
    }
    for key, items in lists.items():
        value = {"items": items.split(), "scores": [], "source": "personal", "model": "default", "updated_at": 1}
        training.client.set(f"bpr:{key}", json.dumps(value))
    return training


def test_the_command_gives_rows_and_items_and_a_backup_has_them(site, redis_url, tmp_path):
    found = json.loads(command(redis_url, "report", "--json"))
    assert found["rows"] == {MARKUP: {"views": 1, "clicks": 1, "orders": 1, "revenue": 30}}
    assert [tuple(each.values()) for each in found["most_recommended"]] == [
        ("mug", MARKUP, 2, 0),
        ("jam", None, 1, 1),
        ("tea", None, 0, 1),
    ]
    assert found["never_recommended"] == {"share": 0.25, "items": 1, "of": 4}
    assert found["lists_read"] == {"user": 2, "other": 2, "is_sample": False}
    sample = count_lists(site.opened, most_lists=3)
    assert (sample.lists, sample.is_sample) == (3, True)
    text = command(redis_url, "report")
    assert all(part in text for part in ("25.0% of all sales", "attribution, not lift", "25.0% of items are never"))
    command(redis_url, "backup", tmp_path / "shop.bpr")
    command(redis_url, "restore", tmp_path / "shop.bpr", "--prefix", "copy")
    copy = json.loads(command(redis_url, "report", "--json", "--prefix", "copy"))
    assert (copy["rows"], copy["never_recommended"]["share"]) == (found["rows"], None)


def test_the_figures_need_no_other_page_of_the_model(site):
    for key in site.client.scan_iter("*:page:*"):
        if b":rows:" not in key:
            site.client.set(key, "not read")
    assert read_row_report(site.opened).rows == {MARKUP: (1, 1, 1, 30)}


def test_the_page_keeps_text_as_text(site, redis_url, tmp_path, browser):
    command(redis_url, "report", "--days", 90, "--report", tmp_path / "rows.html")
    page = browser.check(tmp_path / "rows.html")
    assert page.inner_text("body").count(MARKUP) == 3
    assert page.locator("figure").count() == 2
    assert scrolling_tables(page) == []


OWN = {"item": ["item", "items[*]"], "list": "row"}
SEEN = {"user": "ann", "event": "seen", "items": ["mug", "jam"], "row": "home"}


@pytest.mark.parametrize(
    ("events", "messages", "status", "text"),
    [
        (SEGMENT, [view("ann")], None, ""),
        (SEGMENT, [shown("ann", "home"), click("ann", "home")], "ok", "1 view and 1 click"),
        (SEGMENT, [shown("ann", "home"), view("ann")], "ok", "with clicks too"),
        (OWN | {"impressions": "seen"}, [SEEN], "warning", "with clicks too"),
        (OWN | {"list": "rwo"}, [SEEN], "warning", "Check events.list"),
        (OWN, [SEEN], "warning", "counts as a click on each of its items"),
        (OWN | {"weights": {"click": 1}}, [SEEN], "warning", "'seen' names a row, and counts as nothing"),
    ],
)
def test_doctor(events, messages, status, text):
    settings = Settings.parse({"events": events})
    records = records_of(messages)
    findings = check_rows(settings, records, Mapper(settings).map(records), None)
    assert [(each.status, text in each.text) for each in findings] == ([(status, True)] if status else [])
