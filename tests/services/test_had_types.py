"""The recipes that go by a user's past, from messages of each preset through a trainer and a reader to their keys."""

import csv
import json
import re
import tomllib

import pytest
from click.testing import CliRunner
from prometheus_client import CollectorRegistry

from bpr_stream import Recommender
from bpr_stream.commands.doctor.rule_checks import check_had_types
from bpr_stream.commands.main import cli
from bpr_stream.records import ControlOp
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.settings import Settings
from tests.support.pipelines import Kafka, Training
from tests.support.processes import wait_for
from tests.support.shop import ids
from tests.support.stored import Stored
from tests.test_recipes import BY_TYPE, block

TYPES = {
    "segment": {
        "view": "Product Viewed",
        "add": "Product Added",
        "remove": "Product Removed",
        "buy": "Order Completed",
    },
    "ga4": {"view": "view_item", "add": "add_to_cart", "remove": "remove_from_cart", "buy": "purchase"},
}


def lists_of(preset):
    """The recipes' own, with the preset's names for their types."""
    text = "".join(block(title, "toml") for title in ("Recently viewed", *sorted(BY_TYPE)))
    for act, name in TYPES["segment"].items():
        text = text.replace(name, TYPES[preset][act])
    return tomllib.loads(text)["lists"]


class Shop:
    """A trainer and a reader for each partition."""

    def __init__(self, url, preset="segment", partitions=1, **events):
        self.url = url
        self.preset = preset
        self.kafka = Kafka(partitions)
        sections = {"events": {"preset": preset, "merge_identities": True} | events, "lists": lists_of(preset)}
        shards = range(len(self.kafka.events))
        self.trainers = [Training(self.url, self.kafka, shard=shard, sections=sections).save() for shard in shards]
        self.trainers[0].store_settings()
        self.readers = [
            Reader(each.settings, each.client, ReaderMetrics(CollectorRegistry()), self.kafka, shard=each.keys.shard)
            for each in self.trainers
        ]

    def send(self, user, act, *items, partition=0, seconds_ago=0):
        name = TYPES[self.preset][act]
        seconds = int(self.kafka.now + 1 - seconds_ago)
        if self.preset == "ga4":
            message = {"user_id": user, "event_name": name, "event_timestamp": seconds * 10**6}
            message["items"] = [{"item_id": item} for item in items]
        else:
            products = [{"product_id": item} for item in items]
            message = {"type": "track", "userId": user, "event": name, "timestamp": seconds}
            message["properties"] = {"products": products} if act == "buy" else products[0]
        self.kafka.produce(message, partition)

    def key(self, name, user="ann"):
        value = self.trainers[0].client.get(f"bpr:list:{name}:user:{user}")
        return json.loads(value)["items"] if value else None

    def expect(self, name, items, user="ann"):
        def has_them():
            for trainer, reader in zip(self.trainers, self.readers, strict=True):
                trainer.catch_up()
                reader.step()
            return self.key(name, user) == items

        wait_for(has_them, 60, lambda: self.key(name, user), pause=0)  # the reader may have to compile

    def run(self, *arguments):
        return CliRunner().invoke(cli, [*arguments, "--redis", self.url], catch_exceptions=False).stdout


@pytest.mark.long
@pytest.mark.parametrize(("preset", "weights"), [("segment", {}), ("ga4", {}), ("ga4", {"remove_from_cart": -1})])
def test_a_cart_follows_each_event_of_a_preset(redis_url, preset, weights):
    given = {"weights": dict.fromkeys(TYPES[preset].values(), 1) | weights} if weights else {}
    shop = Shop(redis_url, preset, **given)
    for act, item in ("view", "pot"), ("add", "mug"), ("add", "tea"), ("add", "jug"), ("view", "cup"):
        shop.send("ann", act, item)
    shop.expect("abandoned", ["jug", "tea", "mug"])
    assert (shop.key("recent"), shop.key("again")) == (["cup", "jug", "tea", "mug", "pot"], None)
    shop.send("ann", "remove", "tea")
    shop.expect("abandoned", ["jug", "mug"])
    assert shop.trainers[0].state.model.clock == 5 + bool(weights)
    shop.send("ann", "add", "tea")
    shop.expect("abandoned", ["tea", "jug", "mug"])
    shop.send("ann", "buy", "mug", "jug")
    shop.send("ann", "add", "mug", seconds_ago=3)  # a phone has sent it late
    shop.expect("abandoned", ["tea"])
    assert sorted(shop.key("again")) == ["jug", "mug"]
    shop.send("ann", "remove", "tea")
    shop.expect("abandoned", None)


@pytest.mark.long
def test_an_order_on_one_shard_ends_a_cart_on_another_for_every_caller(redis_url, tmp_path):
    shop = Shop(redis_url, partitions=2, weights={"Product Viewed": 1, "Product Added": 1})
    for item in "mug", "tea":
        shop.send("bob", "view", item, partition=1)
        shop.send("cookie", "add", item)
    shop.kafka.log_in("ann", "cookie")
    shop.expect("abandoned", ["tea", "mug"])
    shop.send("ann", "buy", "mug", partition=1)
    shop.expect("abandoned", ["tea"])
    shop.expect("again", ["mug"], "cookie")
    for trainer in shop.trainers:
        trainer.save()

    assert json.loads(shop.run("recommend", "ann", "--list=abandoned", "-n5"))["items"] == ["tea"]
    shop.run("export-lists", str(tmp_path / "carts.csv"), "--list=abandoned")
    rows = csv.DictReader((tmp_path / "carts.csv").read_text().splitlines())
    assert [(row["user"], row["item"]) for row in rows] == [("ann", "tea")]
    assert '`unless` names "Order Completed"' in shop.run("explain", "ann", "--list=abandoned", "--item=mug")
    data = json.loads(shop.run("explain", "ann", "--json"))["stored"]
    recorded = {(each["type"], each["item"]) for shard in data["shards"] for each in shard["events_by_type"]}
    assert recorded == {("Product Added", "mug"), ("Product Added", "tea"), ("Order Completed", "mug")}

    shop.kafka.command("erase", "ann")
    shop.expect("abandoned", None)
    shop.expect("again", None)
    assert not any(len(trainer.state.model.typed.users) for trainer in shop.trainers)


@pytest.mark.long
def test_an_item_and_a_user_with_no_learned_event_keep_their_key_through_repairs(redis_url):
    shop = Shop(redis_url, weights={"Product Viewed": 1})
    shop.send("bob", "view", "tea")
    shop.send("ann", "buy", "mug", "tea")
    shop.send("ann", "add", "mug")
    shop.send("ann", "add", "tea")
    shop.expect("abandoned", ["tea", "mug"])
    shop.trainers[0].apply(ControlOp("hide", "tea"))
    shop.expect("abandoned", ["mug"])
    shop.expect("again", ["mug"])
    assert not shop.trainers[0].client.exists("bpr:user:ann")
    shop.trainers[0].save()
    assert "one of their latest items" in shop.run("explain", "ann", "--list=abandoned")
    assert json.loads(shop.run("explain", "ann", "--list=again", "--json"))["list"]["items"][0]["place_now"] == 1


@pytest.mark.long
def test_a_backfill_records_types_and_doctor_names_one_that_never_occurs(redis_url, tmp_path):
    events = "ann,mug,view\nann,mug,add\nann,tea,add\nann,mug,buy\nbob,tea,view\n"
    (tmp_path / "log.csv").write_text(f"user,item,event\n{events}")
    named = {"cart": {"had": {"types": ["add"], "unless": ["buy", "remove"]}}}
    flags = ["--set=events.weights.view=1", "--set=lists.named.cart.had={types=['add'], unless=['buy', 'remove']}"]
    CliRunner().invoke(
        cli, ["backfill", str(tmp_path / "log.csv"), "--redis", redis_url, *flags], catch_exceptions=False
    )
    assert ids(Recommender.from_redis(redis_url).recommend("ann", list="cart")) == ["tea"]

    stored = Stored(redis_url, {"lists": {"named": named}})
    (finding,) = check_had_types(stored.settings, stored.opened, None)
    assert finding.status == "warning"
    assert re.findall(r"the type '(\w+)'", finding.text) == ["remove"]
    assert not list(check_had_types(Settings(), stored.opened, None))


@pytest.mark.long
def test_evaluate_gives_the_cost_of_the_types(tmp_path):
    """Each user comes back to three items, and has bought the first."""
    rows = [f"u{k % 30},i{k % 90},view\n" + (f"u{k},i{k},buy\n" if k < 30 else "") for k in range(450)]
    (tmp_path / "log.csv").write_text("user,item,event\n" + "".join(rows))
    flags = ["--set=events.weights.view=1", "--list=again", "--set=lists.named.again.had=['buy']", "--json"]
    cost = json.loads(CliRunner().invoke(cli, ["evaluate", str(tmp_path / "log.csv"), *flags]).stdout)["rules"]
    assert (cost["recall@10"], cost["excluded_share"]) == pytest.approx((1 / 3, 2 / 3), abs=1e-4)
