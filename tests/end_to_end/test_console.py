"""Each screen's main job in Chromium, with the real services on Kafka and Redis. The keys are checked afterwards."""

import json
import re
import signal
import time
import uuid
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from playwright.sync_api import expect

from bpr_stream.demo import visits
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.demo.shop import shop_events, shop_item, shop_item_ids
from tests.support.browser import MARKUP, overflowing
from tests.support.processes import Deployment, wait_for

pytestmark = pytest.mark.long

TOKEN = "a-long-token"
ITEMS = {item: shop_item(item) for department in shop_item_ids() for item in department}
TENT = "camping/tent-1"

expect.set_options(timeout=60_000)


class Shop:
    def __init__(self, deployment):
        self.deployment = deployment
        self.redis = deployment.redis
        odd = {"item": MARKUP, "title": MARKUP, "brand": MARKUP, "image": "javascript:alert(1)"}
        deployment.produce_items([*ITEMS.items(), (MARKUP, odd)])
        events = shop_events(6000, shoppers=300)
        self.clicks = [{"user": user, "item": item} for user, item in zip(events.users, events.items, strict=True)]
        deployment.produce([*self.clicks, *visits.past_week(time.time())[-1500:]])
        self.trainer = deployment.start("train", settings=visits.SETTINGS)
        self.trainer.wait_for(self.trainer.is_ready)
        self.reader = deployment.start("publish")
        self.console = deployment.start("console", "--port", 0, env={"BPR_CONSOLE__TOKEN": TOKEN})
        self.url = self.console.wait_for_log(r"The console is at (\S+)\.")[1]
        self.console.wait_for(self.console.is_ready)
        self.reader.wait_for(lambda: self.items(f"together:{TENT}") and self.items("user:shopper-1"))

    def items(self, key):
        return json.loads(self.redis.get(f"bpr:{key}") or '{"items": []}')["items"]

    def lists(self, start="user:"):
        return [json.loads(value)["items"] for value in self.redis.mget(self.redis.keys(f"bpr:{start}*")) if value]


@pytest.fixture(scope="module")
def shop(broker):
    topic = f"events-{uuid.uuid4().hex[:12]}"
    for name in topic, f"{topic}.catalogue", f"{topic}.control":
        broker.create_topic(name, 1, {} if name == topic else {"cleanup.policy": "compact"})
    with EmbeddedRedis() as redis, Deployment(broker.brokers, topic, redis.url) as deployment:
        yield Shop(deployment)


@pytest.fixture
def page(shop, browser):
    """Logged in by keyboard. Afterwards, the browser must have met no error and asked no other host."""
    page = browser.open(shop.url)
    page.set_default_timeout(60_000)
    page.keyboard.type(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    yield page
    assert browser.problems == []
    assert "Traceback" not in shop.console.stderr


def go(page, screen):
    page.get_by_role("navigation", name="Screens").get_by_role("link", name=screen).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def cards(page, part):
    page.locator(part).wait_for()
    return page.locator(f"{part} [data-item]").evaluate_all("all => all.map(each => each.dataset.item)")


def check_layout(page):
    page.wait_for_load_state()
    assert overflowing(page) == []
    assert page.locator("marquee, [style], script:not([src])").count() == 0
    unnamed = "all => all.filter(each => !each.labels.length && !each.ariaLabel).map(each => each.name)"
    assert page.locator("input:not([type=hidden]), select").evaluate_all(unnamed) == []


def test_the_overview_follows_the_traffic_and_names_a_stopped_reader(shop, page):
    clicks = iter(shop.clicks[::-1])

    def has_every_chart():
        shop.deployment.produce({"user": f"again-{each['user']}", "item": each["item"]} for each in islice(clicks, 20))
        return page.locator(".gauge svg[role=img]").count() == 4

    wait_for(has_every_chart, pause=0.3)
    expect(page.get_by_role("region", name="Freshness")).to_contain_text(re.compile(r"\d m?s from a click"))
    expect(page.get_by_role("region", name="Hit rate")).to_contain_text("trending had")
    expect(page.locator("#findings")).to_contain_text("no append-only file")
    check_layout(page)
    shop.reader.stop(signal.SIGKILL)
    expect(page.locator("#status")).to_contain_text("No reader is at work")
    shop.reader = shop.deployment.start("publish")
    expect(page.locator("#status")).to_contain_text("The lists are up to date")


def test_a_product_is_found_hidden_and_shown_again(shop, page):
    go(page, "Products")
    page.get_by_role("searchbox").fill("TENT camping")
    page.keyboard.press("Enter")
    page.get_by_text("10 products").wait_for()
    check_layout(page)
    page.locator(f'[data-item="{TENT}"]').click()
    expect(page.locator("#reach")).to_contain_text("shoppers' lists")
    for kind in "similar", "together":
        wait_for(lambda: page.reload() and cards(page, f"#{kind}") == shop.items(f"{kind}:{TENT}"))  # noqa: B023
    check_layout(page)

    assert any(TENT in each for each in shop.lists())
    press(page, "Hide")
    expect(page.get_by_role("status").first).to_contain_text("It is hidden")
    wait_for(lambda: not any(TENT in each for start in ("user:", "similar:", "trending") for each in shop.lists(start)))
    go(page, "Products")
    page.get_by_role("link", name="Hidden (1)").click()
    press(page, "Show Camping tent 1 again")
    page.get_by_text("Nothing is hidden").wait_for()
    wait_for(lambda: any(TENT in each for each in shop.lists()))


def test_a_shops_markup_stays_text(page):
    go(page, "Products")
    page.get_by_role("searchbox").fill("<marquee>")
    page.keyboard.press("Enter")
    page.get_by_text("1 product,").wait_for()
    page.locator("[data-item]").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    assert page.locator("img").count() == 0
    check_layout(page)
    page.get_by_role("link", name="Pin").click()
    expect(page.locator("#matches")).to_contain_text("1 product matches")
    check_layout(page)


def test_a_shopper_is_explained_and_erased_after_a_confirmation(shop, page):
    go(page, "Shoppers")
    page.get_by_role("link", name="Random shopper").click()
    page.locator("#history").wait_for()
    page.get_by_role("searchbox").fill("shopper-1")
    page.keyboard.press("Enter")
    page.get_by_role("heading", name="shopper-1", exact=True).wait_for()
    wait_for(lambda: page.reload() and cards(page, "#list") == shop.items("user:shopper-1"))
    assert page.locator("#list .why").count() == 20
    assert set(cards(page, "#history")) >= {each["item"] for each in shop.clicks if each["user"] == "shopper-1"}
    page.get_by_text("Erase…").click()
    check_layout(page)
    assert shop.redis.exists("bpr:user:shopper-1")
    press(page, "Erase for good")
    expect(page.get_by_role("status")).to_contain_text("They are erased")
    assert not shop.redis.exists("bpr:user:shopper-1")
    page.goto(f"{shop.url}/shoppers/one?id=shopper-1")
    expect(page.locator("#history")).to_contain_text("no event of this id")


def test_a_test_shopper_changes_their_list_and_teaches_nothing(shop, page):
    events, users = shop.trainer.events(), len(shop.lists())
    go(page, "Shoppers")
    page.get_by_role("link", name="Test shopper").click()
    assert len({item.partition("/")[0] for item in cards(page, "#list")}) > 3
    page.get_by_role("searchbox").fill("guitar")
    page.keyboard.press("Enter")
    page.locator("#found [data-item]").first.click()
    page.get_by_text("What they have clicked").wait_for()
    second = cards(page, "#list")[0]
    page.locator("#list [data-item]").first.press("Enter")
    expect(page.locator("#history [data-item]")).to_have_count(2)
    assert all(item.startswith("music/") and item != second for item in cards(page, "#list")[:3])
    check_layout(page)
    assert (shop.trainer.events(), len(shop.lists())) == (events, users)


def test_a_campaign_is_previewed_applied_ended_and_undone(shop, page):
    def brands():
        return {
            ITEMS.get(item, {}).get("brand")
            for start in ("user:", "trending")
            for each in shop.lists(start)
            for item in each
        }

    go(page, "Campaigns")
    page.get_by_role("link", name="New campaign").click()
    page.get_by_label("Name").fill("alder")
    page.locator("#where").get_by_label("Field").select_option("brand")
    expect(page.locator("#where option[value=Alder]")).to_have_count(1)
    page.locator("#where").get_by_label("Value").fill("Alder")
    count = sum(each["brand"] == "Alder" for each in ITEMS.values())
    expect(page.locator("#matches")).to_contain_text(f"{count} products match")
    page.get_by_label("Allow only these").check()
    check_layout(page)
    page.get_by_label("Name").press("Enter")
    expect(page.locator("#shares")).to_contain_text("100%")
    assert {ITEMS[item]["brand"] for item in cards(page, ".sample:first-of-type .after")} == {"Alder"}
    check_layout(page)
    assert len(brands()) > 1

    press(page, "Apply now")
    wait_for(lambda: brands() == {"Alder"})
    press(page, "End now")
    wait_for(lambda: len(brands()) > 1)
    check_layout(page)
    press(page, "Undo")
    expect(page.locator("#campaigns")).to_contain_text("Live")
    wait_for(lambda: brands() == {"Alder"})
    assert "only = true" in shop.deployment.run("config show").stdout
    press(page, "End now")
    wait_for(lambda: len(brands()) > 1)


def test_a_product_is_pinned_for_a_later_time(shop, page):
    rare = "painting/ink-10"
    page.goto(f"{shop.url}/products/one?id={rare}")
    page.get_by_role("link", name="Pin").click()
    page.get_by_label("Name").fill("launch")
    page.get_by_label("From (UTC)").fill(f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%dT%H:%M}")
    press(page, "Preview")
    assert cards(page, ".sample:first-of-type .after")[0] == rare
    press(page, "Schedule")
    entry = page.locator("[data-campaign=launch]")
    expect(entry).to_contain_text("Scheduled")
    shop.reader.wait_for(lambda: shop.reader.metrics().get('bpr_campaign_live{campaign="launch"}') == 0)
    assert rare not in shop.items("trending")
    entry.get_by_role("link", name="Edit").click()
    page.get_by_label("From (UTC)").fill("")
    press(page, "Preview")
    press(page, "Apply now")
    wait_for(lambda: shop.items("trending")[0] == shop.items("user:shopper-2")[0] == rare)


def test_results_equal_the_report_and_an_experiment_starts_and_stops(shop, page):
    go(page, "Results")
    rows = json.loads(shop.deployment.run("report", "--json").stdout)["rows"]
    assert len(rows) == 3
    for name, row in rows.items():
        expect(page.get_by_role("row", name=name)).to_contain_text(
            re.compile(f"{row['clicks']}.*{row['revenue']:,.2f}", re.DOTALL)
        )
    assert page.locator("svg[role=img]").count() == 6
    check_layout(page)

    def arms():
        values = shop.redis.mget([f"bpr:user:joiner-{k}" for k in range(40)])
        return {(each.get("arm"), bool(each["items"])) for each in map(json.loads, filter(None, values))}

    page.get_by_role("link", name="Experiments").click()
    page.get_by_label("Name").fill("spring")
    page.get_by_label("What group 1 gets").select_option("none")
    check_layout(page)
    press(page, "Start")
    expect(page.locator("#experiments")).to_contain_text("Running")
    shop.deployment.produce(
        {"user": f"joiner-{k % 40}", "item": each["item"]} for k, each in enumerate(shop.clicks[:120])
    )
    wait_for(lambda: arms() == {("none", False), ("model", True)})
    page.get_by_text("Stop…").click()
    press(page, "Stop it")
    expect(page.locator("#experiments")).to_contain_text("Stopped")
    wait_for(lambda: arms() == {(None, True)})
    verdict = json.loads(shop.deployment.run("experiment report", "spring", "--json").stdout)["verdict"]
    expect(page.locator("#experiments")).to_contain_text(verdict)
    page.get_by_role("link", name="See the figures").click()
    expect(page.locator("#report")).to_contain_text("It has 40 users")
    check_layout(page)
