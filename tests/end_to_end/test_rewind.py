"""The runbook's rewind, and `backup`, `restore` and `promote` around it, with real processes."""

import json
import re
import shlex
import time

import pytest
from click.testing import CliRunner

from bpr_stream import Recommender
from bpr_stream.commands.main import cli
from bpr_stream.kafka.partitioner import partition_of
from tests.support import CHECKOUT
from tests.support.models import state_bytes, stream
from tests.support.processes import Deployment
from tests.support.search import keys_holding
from tests.support.server import asker_of

pytestmark = pytest.mark.long


@pytest.fixture
def shop(real_broker, topic, redis_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--kafka", real_broker.brokers, "--topic", topic, "--redis", redis_url]
    with Deployment(real_broker.brokers, topic, redis_url) as shop:
        shop.ask = lambda *words: CliRunner().invoke(cli, [*words, *flags], catch_exceptions=False).stdout
        yield shop


def runbook_commands():
    entry = (CHECKOUT / "docs" / "runbook.md").read_text().partition("## Rewind a bad day")[2].partition("\n## ")[0]
    return [shlex.split(line) for line in re.findall(r"(?m)^ {4,}bpr-stream (.*)$", entry)]


def saved_events(shop):
    return {each["model"]: each["events"] for each in json.loads(shop.ask("models", "--json"))}


def makers(shop):
    """The model that made each user's list."""
    users = (key.decode().removeprefix("bpr:user:") for key in shop.redis.scan_iter("bpr:user:*"))
    return {user: listed["model"] for user in users if (listed := shop.read_list(user))}


def learned_bytes(model):
    return {name: value for name, value in state_bytes(model).items() if not name.startswith("consumed_at")}


def test_the_runbooks_commands_give_a_model_that_never_saw_the_bad_hours(shop, real_broker):
    def produce(users, items, at, minutes_ago):
        """The records' times span two minutes, which is a window in which to notice a surge."""
        events = [{"user": user, "item": item, "timestamp": at} for user, item in zip(users, items, strict=True)]
        shop.produce(events[:-1], timestamp=now_ms - 60_000 * minutes_ago)
        shop.produce(events[-1:], timestamp=now_ms - 60_000 * (minutes_ago - 2))

    backup, restore, train, promote, drop = runbook_commands()
    before, morning, after = stream(1200), stream(100, seed=1), stream(300, seed=2)
    now_ms = int(1000 * time.time())
    real_broker.create_topic(shop.topic, 1)
    produce(*before, "2026-03-13T12:00:00Z", 20)
    old = shop.start("run")
    old.wait_for(lambda: saved_events(shop) == {"default": 1200})
    shop.run(*backup)
    assert not re.search(r"warning +surge", shop.ask("doctor"))

    produce(*morning, "2026-03-14T08:59:59.999999Z", 18)
    produce([f"u{number % 60}" for number in range(1000)], ["sku-broken"] * 1000, "2026-03-14T09:00:00Z", 16)
    old.wait_for_log("The item 'sku-broken' took up to 9[01]%")
    old.wait_for(lambda: old.metric('bpr_surge_ratio{of="item"}') > 0.85)
    assert "sku-broken" not in old.get("/metrics")[1]
    produce(*after, "2026-03-14T12:00:00Z", 14)
    old.wait_for(lambda: saved_events(shop) == {"default": 2600} and "u59" in makers(shop))
    assert re.search(r"warning +surge +The item 'sku-broken'", shop.ask("doctor"))
    assert keys_holding(shop.redis, "sku-broken")

    shop.run(*restore)
    trainer = shop.start(*train)
    shop.run(*promote)
    old.wait_for(lambda: dict.fromkeys(before[0], "v2").items() <= makers(shop).items())
    old.wait_for(lambda: "u59" not in makers(shop))  # only the old model knew them
    assert old.stop() == 0
    shop.run(*drop)

    assert makers(shop) == dict.fromkeys(before[0], "v2")
    assert trainer.metric('bpr_ignored_total{reason="ignored_period"}') == 1000
    assert not keys_holding(shop.redis, "sku-broken")
    assert trainer.stop() == 0
    clean = Recommender()
    for part in before, morning, after:
        clean.learn(*part)
    shop.ask("backup", "today.bpr")
    assert learned_bytes(Recommender.load("today.bpr")) == learned_bytes(clean)


def test_erasures_hold_in_a_restored_model_and_a_server_follows_each_promotion(shop, real_broker):
    def click(users, items):
        shop.produce({"user": user, "item": item} for user, item in zip(users, items, strict=True))

    def follows(name, shards):
        """Every shard's lists and the server's answers are that model's."""
        server.wait_for(lambda: makers(shop) == dict.fromkeys(users, name))
        info = re.compile(r'bpr_model_info{.*model="(\w+)".*role="server"')
        server.wait_for(lambda: info.findall(server.get("/metrics")[1]) == [name] * shards)

        def answers():
            given = (asker.send("/v1/recommend", {"user": user})[1] for user in set(users))
            return {(each.get("model"), each.get("source")) for each in given}

        server.wait_for(lambda: answers() == {(name, "personal")})

    # The alias is on the other shard, and is merged only after the backup.
    account = "erased-account"
    alias = next(id_ for n in range(99) if partition_of(id_ := f"erased-{n}", 2) != partition_of(account, 2))
    users, items = stream(400, users=12)
    real_broker.create_topic(shop.topic, 2)
    click([*users, account, alias], [*items, "i1", "i2"])
    old = shop.start("run", settings={"scale.shards": 2})
    old.wait_for(lambda: saved_events(shop) == {"default": 402} and {account, alias} <= makers(shop).keys())
    assert "402 events on 2 shards" in shop.ask("backup", "before.bpr")
    shop.ask("merge", account, "--from", alias)
    shop.ask("erase", account, "--wait")
    click(users[:50], items[50:100])
    assert old.stop() == 0

    shop.redis.flushall()
    shop.ask("restore", "before.bpr", "--as", "v2")
    assert keys_holding(shop.redis, "erased-")
    reader = shop.start("publish", settings={"model.name": "v2"})
    reader.wait_for(lambda: reader.stderr.count("The model was restored") == 2)
    assert not makers(shop)
    with shop.redis.monitor() as monitor:
        trainer = shop.start("train", settings={"model.name": "v2"})
        trainer.wait_for(lambda: saved_events(shop) == {"v2": 452} and makers(shop).keys() >= set(users))
        shop.redis.echo("the end")
        written = set()
        while "the end" not in (command := monitor.next_command()["command"]):
            written.update(re.findall(r"^SET bpr:user:(\S+)", command))
    assert written == set(users)
    trainer.wait_for(lambda: not keys_holding(shop.redis, "erased-"))

    shop.ask("promote", "v2")
    server, single = shop.start("serve", "--port", 0), shop.start("run", settings={"model.name": "single"})
    asker = asker_of(server)
    follows("v2", 2)
    single.wait_for(lambda: saved_events(shop).get("single"))
    assert "To go back, promote 'v2'" in shop.ask("promote", "single", "--timeout", "120")
    follows("single", 1)
    shop.ask("promote", "v2")
    follows("v2", 2)
