"""Each recipe of docs/catalogue.md, with the page's own settings and keys, from Redis and from Python."""

import json
import re
import time
import tomllib
from pathlib import Path

import pytest

from bpr_stream import Recommender
from tests.support.models import stream
from tests.support.published import learn, publish, stock
from tests.support.shop import COUNTRIES, DAY, NOW, catalogue, ids, within_caps
from tests.support.stored import Stored

PAGE = (Path(__file__).parents[1] / "docs" / "catalogue.md").read_text().split("\n## Recipes\n")[1].split("\n## ")[0]
RECIPES = dict(part.split("\n", 1) for part in PAGE.split("\n### ")[1:])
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


def buy_again(shop, user, market, listed):
    assert set(listed) <= shop.had(user)
    assert len(listed) == min(SIZE, len(shop.had(user)))


def one_market(shop, user, market, listed):
    if market in COUNTRIES:
        assert shop.is_full_of(user, listed, lambda item: market in item["countries"])
    assert len(listed) == SIZE


def a_promotion(shop, user, market, listed):
    assert shop.items[listed[2]]["promoted"]
    assert len(set(listed) - shop.had(user)) == SIZE


PROMISES = {
    "Home page": home_page,
    "Category row": category_row,
    "New arrivals": new_arrivals,
    "Buy again": buy_again,
    "One market": one_market,
    "A promotion": a_promotion,
}


@pytest.mark.parametrize("title", [*dict.fromkeys([*RECIPES, *PROMISES])])
def test_a_recipe_keeps_its_promise(title, redis_url):
    settings = tomllib.loads(re.search(r"```toml\n(.*?)```", RECIPES[title], re.DOTALL)[1])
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
