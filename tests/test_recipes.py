"""Each recipe of docs/recipes.md, with the page's own settings, keys and requests, from Redis and from Python."""

import csv
import json
import re
import shlex
import time
import tomllib
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from bpr_stream import Recommender
from bpr_stream.commands.main import cli
from bpr_stream.records import Events
from tests.support.models import stream
from tests.support.published import learn, publish, stock
from tests.support.server import serving
from tests.support.shop import COUNTRIES, DAY, NOW, catalogue, ids, within_caps
from tests.support.site import Site
from tests.support.stored import Stored

PAGE = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text()
RECIPES = dict(part.split("\n", 1) for part in PAGE.split("\n## ")[1:])
SIZE = 20
MARKETS = {f"u{k}": COUNTRIES[k % 3] for k in range(30)}


class Shop:
    def __init__(self):
        self.now = time.time()
        self.items = {item["item"]: item for item in catalogue()}
        for item in self.items.values():
            item["created_at"] = self.now - 3 * (NOW - item["created_at"])  # so that fewer than SIZE are new
            item["created_at"] -= DAY * (abs(self.now - 14 * DAY - item["created_at"]) < 3600)  # none is about to age
            item["category"] = ["kitchen", "mugs" if item["category"][1] == "sub1" else "pots"]
            item["shops"] = [["north"], ["south"], ["north", "south"]][int(item["item"][1:]) % 3]
        users, items = stream(2000, users=len(MARKETS), items=300)
        self.users, self.events = users + [*MARKETS][:20], items + ["postage"] * 20
        self.markets = [MARKETS[user] for user in self.users]

    def had(self, user):
        return {item for who, item in zip(self.users, self.events, strict=True) if who == user}

    def fields(self, listed):
        return [self.items[item] for item in listed]

    def is_full_of(self, user, listed, test):
        eligible = {key for key, item in self.items.items() if test(item)} - self.had(user)
        return set(listed) <= eligible and len(set(listed)) == min(SIZE, len(eligible)) > 0


def home_page(shop, user, market, listed):
    assert shop.is_full_of(user, listed, lambda item: item["in_stock"])
    assert within_caps(shop.fields(listed), {"family": 2})


def category_row(shop, user, market, listed):
    assert shop.is_full_of(user, listed, lambda item: "mugs" in item["category"])


def new_arrivals(shop, user, market, listed):
    assert shop.is_full_of(user, listed, lambda item: 0 <= shop.now - item["created_at"] <= 14 * DAY)


def recently_viewed(shop, user, market, listed):
    own = [item for who, item in zip(shop.users, shop.events, strict=True) if who == user]
    assert listed == list(dict.fromkeys(own[::-1]))[:SIZE]


def one_market(shop, user, market, listed):
    if market in COUNTRIES:
        assert shop.is_full_of(user, listed, lambda item: market in item["countries"])
    assert len(listed) == SIZE


def a_promotion(shop, user, market, listed):
    assert shop.items[listed[2]]["promoted"]
    assert len(set(listed) - shop.had(user)) == SIZE


def two_shops(shop, user, market, listed):
    assert shop.is_full_of(user, listed, lambda item: "north" in item["shops"])


PROMISES = {
    "Home page": home_page,
    "Category row": category_row,
    "New arrivals": new_arrivals,
    "Recently viewed": recently_viewed,
    "One market": one_market,
    "A promotion": a_promotion,
    "Two shops": two_shops,
}
ASKED = {"A product page", "Search", "An email", "A weekend's boost"}  # these have a test each
BY_TYPE = {"Buy again", "An abandoned cart"}  # tests/services/test_had_types.py sends them the presets' messages


def block(title, language):
    """The recipe's code, with the ids that the test's shop has."""
    return re.search(rf"```{language}\n(.*?)```", RECIPES[title], re.DOTALL)[1].replace("sku-", "i")


@pytest.mark.parametrize("title", sorted({*RECIPES, *PROMISES} - ASKED - BY_TYPE))
def test_a_recipe_keeps_its_promise(title, redis_url):
    settings = tomllib.loads(block(title, "toml"))
    patterns = re.findall(r"`(bpr:[^`]+)`", RECIPES[title].partition("\nRead ")[2])
    shop, stored, promise = Shop(), Stored(redis_url, settings), PROMISES[title]
    visitors = MARKETS | {"newcomer": "FR", "far-away": "NZ"}

    def keys_of(user):
        return [key.replace("<id>", user).replace("<market>", visitors[user]) for key in patterns]

    stock(stored, shop.items.values())
    learn(stored, shop.users, shop.events, shop.markets)
    publish(stored, [keys_of(user)[0] for user in MARKETS] + keys_of("newcomer")[1:])
    lists = {}
    for user, market in visitors.items():
        value = next(filter(None, map(stored.client.get, keys_of(user))), None)
        lists[user] = json.loads(value)["items"] if value else []
        promise(shop, user, market, lists[user])
    assert len({tuple(lists[user]) for user in MARKETS}) > len(MARKETS) / 2
    if title == "New arrivals":
        assert {item for listed in lists.values() for item in listed} - set(shop.events)

    model, name = Recommender(settings), re.match(r"bpr:(?:list:(.*):)?user:", patterns[0])[1]
    model.update_items(shop.items.values())
    model.learn(shop.users, shop.events, markets=shop.markets)
    for user, market in MARKETS.items():
        promise(shop, user, market, ids(model.recommend(user, SIZE, list=name)))
    promise(shop, "newcomer", None, ids(model.recommend("newcomer", SIZE, list=name)))


def test_a_weekends_boost_comes_and_goes_in_the_keys(redis_url):
    campaigns = tomllib.loads(block("A weekend's boost", "toml"))["campaigns"]
    site = Site(redis_url, {}, campaigns=campaigns)
    site.update(*Shop().items.values())

    def mugs_at(moment):
        site.seconds = moment.timestamp() - NOW
        site.settle()
        return sum("mugs" in site.items[item]["category"] for each in site.lists().values() for item in each["items"])

    start = campaigns["weekend"]["from"]
    site.reader.finish()
    site.seconds = start.timestamp() - NOW - 3600
    site.start_reader()
    before = mugs_at(start - timedelta(minutes=1))
    assert 1.3 * before < mugs_at(start) < SIZE * len(site.lists())
    assert mugs_at(campaigns["weekend"]["until"]) == before


def stored_shop(title, redis_url):
    shop, stored = Shop(), Stored(redis_url, tomllib.loads(block(title, "toml")))
    stored.store_settings()
    stock(stored, shop.items.values())
    ones = np.ones(len(shop.users), np.int64)
    baskets = 1 + np.arange(len(ones)) // 100  # a user's events in a run of 100
    events = Events(shop.users, shop.events, ones.astype(np.float32), ones == 0, 0 * ones, baskets=baskets)
    stored.pass_on(stored.state.model.admit(events, int(shop.now)), int(shop.now))
    stored.commit()
    return shop, stored


def curl(title, stored, redis_url):
    """The recipe's body, and the server's answer."""
    _, url, _, body = shlex.split(block(title, "sh"))
    with serving(stored.settings, redis_url) as server:
        return json.loads(body), server.ask(url.removeprefix("localhost:8000"), **json.loads(body))


@pytest.mark.long
def test_a_product_page_has_full_rows_and_no_item_twice(redis_url):
    shop, stored = stored_shop("A product page", redis_url)
    body, page = curl("A product page", stored, redis_url)
    rows = [row["items"] for row in page["rows"]]
    shown = {item for row in rows for item in row}
    assert [len(row) for row in rows] == [4, 6, 6]
    assert len(shown - shop.had("u1") - {body["item"]}) == 16
    assert all(item["in_stock"] for item in shop.fields(shown))
    assert all(set(item["category"]) & set(shop.items[body["item"]]["category"]) for item in shop.fields(rows[1]))
    assert page["fields"] == {item: {name: shop.items[item][name] for name in ("title", "price")} for item in shown}

    in_python = Recommender.from_redis(redis_url).page(**body)
    assert ([row["items"] for row in in_python["rows"]], in_python["fields"]) == (rows, page["fields"])


@pytest.mark.long
def test_a_search_keeps_its_results_in_stock_and_much_of_their_order(redis_url):
    shop, stored = stored_shop("Search", redis_url)
    body, answer = curl("Search", stored, redis_url)
    kept = [item for item in body["among"] if shop.items.get(item, {}).get("in_stock", True)]
    assert sorted(answer["items"]) == sorted(kept) != sorted(body["among"])
    assert all(abs(place - kept.index(item)) <= 2 for place, item in enumerate(answer["items"]))

    flags = ["--keep-order", str(body["keep_order"]), "--fields=price", *(f"--among={item}" for item in body["among"])]
    printed = json.loads(CliRunner().invoke(cli, ["recommend", "u1", "--redis", redis_url, *flags]).stdout)
    assert printed["items"] == list(printed["fields"]) == answer["items"]


@pytest.mark.long
def test_an_email_has_four_products_for_each_subscriber(redis_url, tmp_path, monkeypatch):
    shop, _ = stored_shop("An email", redis_url)
    monkeypatch.chdir(tmp_path)
    Path("subscribers.txt").write_text("u3\nu8\nnewcomer\n")
    CliRunner().invoke(cli, [*shlex.split(block("An email", "sh"))[1:], "--redis", redis_url], catch_exceptions=False)
    rows = list(csv.DictReader(Path("email.csv").read_text().splitlines()))
    assert sorted(row["user"] for row in rows) == ["u3"] * 4 + ["u8"] * 4
    for row in rows:
        item = shop.items[row["item"]]
        assert (row["title"], float(row["price"]), True) == (item["title"], item["price"], item["in_stock"])
        assert within_caps(shop.fields(each["item"] for each in rows if each["user"] == row["user"]), {"family": 1})
