"""Asks the keys, `serve`, the commands and Python for the same people. They must agree, and obey the rules."""

import json
import random
import time
from collections import defaultdict
from operator import itemgetter

import numpy as np
import pytest
import tomlkit
from click.testing import CliRunner
from prometheus_client import CollectorRegistry

from bpr_stream import Recommender
from bpr_stream.commands.experiment import check_start
from bpr_stream.commands.main import cli
from bpr_stream.errors import InputError
from bpr_stream.evaluate.list_rules import has_rules
from bpr_stream.events.selection import Selection
from bpr_stream.model.batch import Batch
from bpr_stream.model.enrolment import Joined
from bpr_stream.records import Arm, ControlOp, RawEvents
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.settings import Settings
from tests.support.models import stream
from tests.support.processes import wait_for
from tests.support.published import learn, publish, stock
from tests.support.server import serving
from tests.support.shop import ids
from tests.support.stored import Stored

ARMS = ["model", "popular", "list:small", "model:v2"]
MARKETS = ["DE", "FR"]
SIZE = 12
BRANDS = {"for": ["trending"], "per": "brand"}
LISTS = {
    "size": SIZE,
    "where": {"in_stock": True},
    "match": {"countries": "market"},
    "named": {"small": {"size": 5}, "alike": {"for": ["similar"], "same": ["brand"]}, "brands": BRANDS},
}


CAMPAIGNS = {
    "a": {"where": {"brand": "b"}, "boost": 3},
    "b": {"where": {"item": "i6"}, "exclude": True},
    "c": {"where": {"brand": "c"}, "pin": 2, "lists": ["main"]},
    "over": {"where": {"brand": "a"}, "only": True, "until": "2020-01-01T00:00:00Z"},
}
SETTINGS = {"lists": LISTS, "campaigns": CAMPAIGNS}


class Shop:
    """A published model in an experiment, and a challenger that has missed a hide, a sell-out and some users."""

    def __init__(self, url, seed, shards):
        chance = random.Random(seed)
        self.url = url
        self.items = {
            f"i{k}": {"item": f"i{k}", "in_stock": chance.random() < 0.8, "countries": [chance.choice(MARKETS)]}
            for k in range(120)
        }
        for item in self.items.values():
            item["brand"] = chance.choice("abc")
        events = list(zip(*stream(2000, users=32, items=120, seed=seed), strict=True))
        self.users = sorted({user for user, _ in events})
        self.markets = {user: chance.choice(MARKETS) for user in self.users}
        self.arms = {user: int(user[1:]) // 2 % len(ARMS) for user in self.users}
        missed = {user for user in self.users if int(user[1:]) >= 24}
        self.shards = [self._model("default", events, shard, shards) for shard in range(shards)]
        for shard in range(shards):
            self._model("v2", [event for event in events if event[0] not in missed], shard, shards).commit()

        self.hidden = {"i0", "i1", "i2"}
        self.items["i3"]["in_stock"] = self.items["i4"]["in_stock"] = False
        self.aliases = {"u1": "u0", "u5": "u4", "u7": "u6"}  # with shards, each pair has a part on both
        for alias, account in self.aliases.items():
            self.markets[alias] = self.markets[account]
        for stored in self.shards:
            self._go_on(stored)

    def _model(self, name, events, shard, shards):
        settings = SETTINGS | {"model": {"name": name}, "scale": {"shards": shards}}
        stored = Stored(self.url, settings, shard=shard)
        stock(stored, self.items.values())
        users, items = zip(*(event for event in events if int(event[0][1:]) % shards == shard), strict=True)
        learn(stored, users, items, [self.markets[user] for user in users])
        return stored

    def _go_on(self, stored):
        model = stored.state.model
        stock(stored, [self.items["i3"], self.items["i4"]])
        stored.apply(*(ControlOp("hide", item) for item in self.hidden))
        stored.apply(*(ControlOp("merge", account, alias) for alias, account in self.aliases.items()))
        accounts = list(self.aliases.values())
        time.sleep(1.1 * bool(stored.keys.shard))  # so that it is clear which shard had their latest event
        learn(stored, accounts, ["i9"] * len(accounts), [self.markets[user] for user in accounts])
        stored.apply(ControlOp("start_experiment", "trial", arms=tuple(Arm(name, 1) for name in ARMS)))
        own = [user for user in self.users if user in model.user_ids and user not in self.aliases]
        joined = Joined(model.user_ids.find(own), np.array([self.arms[user] for user in own], np.int32))
        model.enrolment.join(joined)
        stored.pass_on([Batch(joined=joined)])
        stored.commit()

    def arm_of(self, user):
        return ARMS[self.arms[self.aliases.get(user, user)]]

    def run(self, folder, *arguments):
        (config := folder / "shop.toml").write_text(tomlkit.dumps(SETTINGS))
        result = CliRunner().invoke(
            cli, [*arguments, "--redis", self.url, f"--config={config}"], catch_exceptions=False
        )
        return result.stdout

    def exported(self, folder):
        out = folder / "lists.jsonl"
        self.run(folder, "export-lists", str(out))
        lists = defaultdict(list)
        for row in map(json.loads, out.read_text().splitlines()):
            lists[row["user"]].append(row["item"])
        return lists

    def keys(self):
        values = self.shards[0].client.mget([f"bpr:user:{user}" for user in self.users])
        return {user: json.loads(value or "{}") for user, value in zip(self.users, values, strict=True)}


@pytest.mark.parametrize(("seed", "shards"), [(0, 1), (1, 2)])
def test_every_caller_gives_a_person_the_same_list_under_the_same_rules(redis_url, tmp_path, seed, shards):
    shop = Shop(redis_url, seed, shards)
    readers = [
        Reader(each.settings, each.client, ReaderMetrics(CollectorRegistry()), shard=each.keys.shard)
        for each in shop.shards
    ]
    with serving(Settings.parse(SETTINGS), redis_url) as server:
        wait_for(lambda: all(server.ask(user=user).get("arm") == shop.arm_of(user) for user in shop.users))
        served = {user: server.ask(user=user)["items"] for user in shop.users}
        for user, items in served.items():
            assert items
            assert {*shop.hidden, "i6"}.isdisjoint(items), user
            assert all(shop.items[item]["in_stock"] for item in items), user
            assert all(shop.items[item]["countries"] == [shop.markets[user]] for item in items), user
            if shop.arm_of(user) == "model":
                assert shop.items[items[1]]["brand"] == "c", user
            if shop.arm_of(user) == "list:small":
                assert [len(server.items(user=user, n=n)) for n in (None, SIZE - 1, SIZE)] == [5, SIZE - 1, SIZE]

        among = ["new", *list(shop.items)[:40]]
        sorted_by_server = {user: server.items(user=user, among=among) for user in shop.users}
        narrowed = {"n": 4, "where": {"brand": "a"}, "items": ["i20", "i21"], "exclude": ["i8"]}
        narrowed_by_server = {user: server.items(user=user, **narrowed) for user in shop.users[:8]}
        trending = {"bpr:trending": server.items()}
        for market in MARKETS:
            trending[f"bpr:market:{market}:trending"] = server.items(where={"countries": market})
        for brand in "abc":
            trending[f"bpr:list:brands:trending:{brand}"] = server.items(list="brands", where={"brand": brand})
        for item in "i20", "i21", "i22":
            alike = server.items(items=[item], list="alike")
            assert {shop.items[each]["brand"] for each in alike} == {shop.items[item]["brand"]}

    def differing_keys():
        for reader in readers:
            reader.step()
        keys = shop.keys()
        users = [user for user in shop.users if keys[user].get("items") != served[user] and user not in joined]
        values = zip(trending, shop.shards[0].client.mget(trending), strict=True)
        return users + [key for key, value in values if json.loads(value or "{}").get("items") != trending[key]]

    # Which shard writes a merged user's key last is settled by their next event.
    joined = {*shop.aliases, *shop.aliases.values()} if shards > 1 else set()
    wait_for(lambda: not differing_keys(), 15, differing_keys, pause=0)
    assert {user: value.get("arm") for user, value in shop.keys().items() if user not in joined} == {
        user: shop.arm_of(user) for user in shop.users if user not in joined
    }
    assert shop.exported(tmp_path) == {user: items for user, items in served.items() if user not in shop.aliases}

    flags = ["-n4", "--where=brand=a", "--items=i20", "--items=i21", "--exclude=i8"]
    for user, items in narrowed_by_server.items():
        assert json.loads(shop.run(tmp_path, "recommend", user, *flags))["items"] == items
    for user in *shop.users[::3], "stranger":
        explained = json.loads(shop.run(tmp_path, "explain", user, "--json"))["list"]["items"]
        assert [each["place_now"] for each in explained] == list(range(1, len(explained) + 1)), user

    for user in shop.users if shards == 1 else ():
        if shop.arm_of(user) != "model:v2":  # a copy of one model cannot rank for another
            copy = Recommender.from_redis(redis_url, settings=SETTINGS)
            assert [item for item, _ in copy.recommend(user, len(served[user]))] == served[user]
            assert [item for item, _ in copy.recommend(user, among=among)] == sorted_by_server[user]


OWN_RULES = {
    "together": ["buy"],
    "where": {"item": {"not": "i5"}},
    "named": {
        "again": {"had": ["buy"], "where": {"tags": {"all": ["gift", "eco"]}}},
        "cart": {"had": {"types": ["add"], "unless": ["remove", "buy"]}, "order": "recent"},
        "extras": {"for": ["similar", "together"], "differ": ["brand"], "within": {"price": 0.3}},
    },
}


@pytest.mark.long
def test_every_caller_obeys_the_rules_on_a_users_past_and_on_the_viewed_item(redis_url, tmp_path):
    chance = random.Random(0)
    users, items = stream(1200, users=8, items=60)
    types = chance.choices(["add", "remove", "buy"], k=len(users))
    shop = {f"i{k}": {"item": f"i{k}", "brand": "abc"[k % 3], "price": 10 + k} for k in range(60)}
    for item in shop.values():
        item["tags"] = chance.sample(["gift", "eco", "new"], 2)
    stored = Stored(redis_url, {"lists": OWN_RULES, "events": {"weights": {"add": 1, "buy": 1}}})
    stored.store_settings()
    stock(stored, shop.values())
    now = int(time.time())
    raw = RawEvents(users, items, types, 10**6 * (now - 100 + np.arange(len(users)) // 20))
    selection = Selection(stored.settings)
    events, kept = selection.apply(raw)
    stored.pass_on(stored.state.model.admit(events, now, typed=selection.typed(raw, kept, raw.times_us)[0]), now)
    starts = [f"bpr:list:extras:{kind}:" for kind in ("similar", "together")]
    viewed = ["i0", "i7", "i20"]
    own_keys = [f"bpr:list:{name}:user:{user}" for name in ("again", "cart") for user in set(users)]
    publish(stored, own_keys + [start + item for start in starts for item in viewed])
    copy = Recommender.from_redis(redis_url)

    def run(*arguments):
        return CliRunner().invoke(cli, [*arguments, "--redis", redis_url], catch_exceptions=False).stdout

    def key(name):
        return json.loads(stored.client.get(name))["items"]

    with serving(stored.settings, redis_url) as server:
        for name in "again", "cart":
            run("export-lists", str(tmp_path / "out.jsonl"), f"--list={name}")
            rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
            for user in "u0", "u1":
                past = [(item, act) for who, item, act in zip(users, items, types, strict=True) if who == user]
                listed = server.items(user=user, list=name)
                if name == "cart":
                    newest = dict.fromkeys(item for item, _ in past[::-1] if dict(past)[item] == "add" and item != "i5")
                    assert listed == list(newest)[:20]
                else:
                    bought = {item for item, act in past if act == "buy" and "new" not in shop[item]["tags"]}
                    assert set(listed) == bought - {"i5"}
                assert listed == ids(copy.recommend(user, 20, list=name))
                assert listed == [row["item"] for row in rows if row["user"] == user]
                assert set(listed) == set(key(f"bpr:list:{name}:user:{user}"))  # a key is ranked for a later visit
                explained = json.loads(run("explain", user, f"--list={name}", "--json"))["list"]["items"]
                assert [each["item"] for each in sorted(explained, key=itemgetter("place_now"))] == listed
        for item in viewed:
            similar = ids(copy.similar(item, 20, list="extras"))
            together = ids(copy.together([item], 20, list="extras"))
            assert [key(start + item) for start in starts] == [similar, together]
            assert server.ask("/v1/together", items=[item], list="extras")["items"] == together
            brand, price = shop[item]["brand"], shop[item]["price"]
            eligible = {
                k for k, each in shop.items() if each["brand"] != brand and abs(each["price"] - price) <= 0.3 * price
            }
            assert set(similar) == set(together) == eligible - {"i5"}


def test_an_arm_needs_a_list_that_has_keys_for_users(redis_url):
    stored = Stored(redis_url, {"lists": LISTS})
    stored.commit()
    with pytest.raises(InputError, match='lacks "user"'):
        check_start(stored.opened, "trial", [Arm("model", 1), Arm("list:alike", 1)])


def test_exploring_is_a_rule_that_evaluate_leaves_out_of_its_verdict():
    settings = Settings.parse({"lists": {"explore": 2}})
    assert has_rules(settings, "")
    assert not settings.lists.main.plain().explore
