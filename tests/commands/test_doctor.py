"""`doctor`, in process, against real servers that are set up well and badly."""

import re

import pytest
import redis
from click.testing import CliRunner
from confluent_kafka.admin import AdminClient

from bpr_stream.commands.main import cli
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.demo.embedded.process import find_free_port
from bpr_stream.events.item_checker import ItemChecker
from bpr_stream.kafka import client as kafka_client
from bpr_stream.model.control import update_items
from bpr_stream.records import TopicOffsets
from tests.support.processes import Deployment
from tests.support.registry import SchemaRegistry, avro
from tests.support.stored import Stored

SECRET = "hunter2"
CHECKS = ["redis", "eviction", "memory", "persistence", "scripts", "model", "services"]
CHECKS += ["broker", "topic", "mapping", "orders"]


@pytest.fixture
def own(broker, topic):
    """A deployment whose Redis may be reconfigured."""
    with EmbeddedRedis("--appendonly", "yes") as server, Deployment(broker.brokers, topic, server.url) as deployment:
        deployment.url = server.url
        yield deployment


def doctor(own, *arguments, more=()):
    """Each check's status, with the output. It holds every run to the rules of the command."""
    flags = ["--kafka", own.brokers, "--topic", own.topic, "--redis", own.url]
    done = CliRunner().invoke(cli, ["doctor", *flags, *arguments])
    statuses = re.findall(r"^(\w+) +(\w+)", done.stdout, re.MULTILINE)
    assert list(dict.fromkeys(check for _, check in statuses)) == [*CHECKS, *more], done.exception
    assert bool(done.exit_code) == ("failed" in dict(statuses))
    assert SECRET not in done.output + str(done.exception)
    assert "\x1b" not in done.output
    return {check: status for status, check in statuses if status != "ok"}, done.stdout


def test_it_follows_a_setup_from_nothing_to_health_and_writes_nothing(own, real_broker):
    admin, keen = AdminClient({"bootstrap.servers": own.brokers}), "--set=kafka.options.allow.auto.create.topics=true"
    problems, text = doctor(own, keen)
    assert problems == {"services": "skipped", "topic": "failed", "mapping": "skipped"}
    assert "does not exist. Create it" in text

    real_broker.create_topic(own.topic, 2)  # it would refuse a topic that the check had made
    assert doctor(own)[0] == {"services": "skipped", "mapping": "warning"}

    own.produce({"who": {"id": f"u\x1b{n}", "token": SECRET}, "item": "sku", "\x1b[2J": 1} for n in range(300))
    problems, text = doctor(own)
    assert problems["mapping"] == "failed"
    assert re.search(r"missing_user.*\n.*\n.*its fields: who.id, who.token, item", text)

    mended = "--set=events.user=who.id"
    problems, text = doctor(
        own, mended, "--set=kafka.options.enable.auto.commit=true", f"--set=kafka.group={own.topic}"
    )
    assert problems == {"services": "skipped"}
    assert re.search(r"200 learned, 0 ignored, 0 rejected. Events: 200.\n +user 'u\\x1b\d+', item 'sku'", text)
    assert "2 partitions, too few for 3 shards" in doctor(own, "--set=scale.shards=3")[1]
    assert "events.weights" in doctor(own, mended, "--set=events.weights.buy=1")[1]
    own.produce([b"\xff not JSON", {"who": {"id": "u"}, "item": "sku", "timestamp": SECRET}])
    assert doctor(own, mended)[0]["mapping"] == "warning"

    assert own.redis.keys() == []
    assert own.topic not in [group.group_id for group in admin.list_consumer_groups().result().valid]


def test_it_finds_each_fault_of_redis_and_the_model_in_one_run(own, real_broker):
    real_broker.create_topic(own.topic, 1)
    own.produce([{"user": "u", "item": "i"}])
    model = Stored(own.url)
    model.state.manifest.topics[own.topic] = TopicOffsets("an earlier topic", {0: 5})
    model.commit()
    own.redis.config_set("appendonly", "no", "maxmemory-policy", "allkeys-lru")
    problems, text = doctor(own, "--set=model.factors=32")
    failed, warned = ["eviction", "model", "topic"], ["persistence", "services"]
    assert problems == dict.fromkeys(failed, "failed") | dict.fromkeys(warned, "warning")
    assert all(words in text for words in ("noeviction", "model.factors=64", "--accept-gap", "appendonly yes"))

    own.redis.append(own.redis.srandmember(model.keys.pages), "x")
    own.redis.config_set("maxmemory-policy", "noeviction", "maxmemory", 1)
    problems, text = doctor(own)
    assert (problems["memory"], problems["model"], "eviction" in problems) == ("failed", "failed", False)
    assert "is damaged" in text


@pytest.mark.parametrize(("policy", "status"), [("compact", None), ("delete", "warning")])
def test_it_warns_of_a_control_topic_that_forgets(own, real_broker, policy, status):
    real_broker.create_topic(f"{own.topic}.control", 1, {"cleanup.policy": policy})
    problems, text = doctor(own)
    assert problems.get("orders") == status
    assert ("may miss older hides" in text) == bool(status)


def test_it_tries_each_topic_with_the_preset(own, real_broker):
    real_broker.create_topic(own.topic, 1)
    products = [{"product_id": "a"}, {"product_id": "b"}]
    order = {"userId": "u", "event": "Order Completed", "properties": {"products": products}}
    own.produce([order, {"type": "identify", "userId": "u", "anonymousId": "cookie"}])
    assert "properties.products[*].product_id" in doctor(own, "--set=events.user=anonymousId")[1]
    preset = "--set=events.preset=segment", "--set=events.merge_identities=true"
    problems, text = doctor(own, *preset, "--topic", f"{own.topic},{own.topic}-absent")
    assert problems == {"services": "skipped", "topic": "failed", "mapping": "skipped"}
    assert "1 learned, 1 ignored, 0 rejected. Events: 2. Merged ids: 1." in text
    assert "types: 'Order Completed' (1)" in doctor(own, "--set=events.weights.buy=1")[1]
    assert f"{own.topic}-absent does not exist" in text


def test_it_leads_from_avro_that_cannot_be_read_to_events(own, real_broker):
    real_broker.create_topic(own.topic, 1)
    schema = {"type": "record", "name": "Click", "fields": [{"name": n, "type": "string"} for n in ("who", "item")]}
    with SchemaRegistry(login=f"me:{SECRET}".encode()) as registry:
        own.produce([registry.register(schema) + avro(schema, {"who": "u", "item": "sku"})])
        assert "is registry.url set?" in doctor(own)[1]
        assert "refused the login" in doctor(own, f"--set=registry.url={registry.url}")[1]
        login = f"--set=registry.url={registry.url.replace('//', f'//me:{SECRET}@')}"
        assert "its fields: who, item" in doctor(own, login)[1]
        assert "mapping" not in doctor(own, login, "--set=events.user=who")[0]


def test_it_leads_from_rules_with_no_catalogue_to_lists_that_can_be_filled(own, real_broker):
    def check(*settings, more=("catalogue", "rules")):
        problems, text = doctor(own, *(f"--set={each}" for each in settings), more=more)
        return [problems.get(name, "ok") for name in more], text

    name, in_stock = f"{own.topic}.catalogue", "lists.where.in_stock=true"
    real_broker.create_topic(own.topic, 1)
    own.produce({"user": "u", "item": item, "country": "DE"} for item in ("a", "b", "postage", "postage"))
    statuses, text = check(in_stock)
    assert (statuses, "catalogue load" in text, "catalogue is empty" in text) == (["failed", "failed"], True, True)

    real_broker.create_topic(name, 1, {"cleanup.policy": "compact"})
    items = {item: {"item": item, "in_stock": True, "price": 5, "countries": ["DE"]} for item in "ab"}
    own.produce_items(items.items())
    assert check(more=["catalogue"])[0] == ["ok"]
    assert check(in_stock)[0] == ["ok", "warning"]  # no trainer has saved it yet

    model = Stored(own.url)
    checker = ItemChecker(model.settings, model.state.model.catalogue)
    model.pass_on(update_items(model.state.model, [checker.check(*pair) for pair in items.items()], checker.types))
    model.commit()
    statuses, text = check(in_stock, "lists.match.countries=country")
    assert statuses == ["ok", "ok"]
    assert all(words in text for words in ("has 2 items", "50% of the latest 4", "lacks 'postage'", "is compacted"))
    statuses, text = check(
        "catalogue.complete=true", "lists.named.dear.where.price.min=9", "lists.match.countries=land"
    )
    assert statuses == ["warning", "warning"]
    assert all(words in text for words in ("never listed", "[lists.named.dear]", "a market at land"))
    assert "Did you mean 'in_stock'?" in check("lists.where.instock=true")[1]

    real_broker.create_topic(stock := f"{own.topic}.stock", 1)
    own.produce_items([("7", items["a"]), ("a", items["a"]), ("b", {"item": "b", "price": SECRET})], stock)
    statuses, text = check(f"catalogue.topic={name},{stock}", more=["catalogue"])
    assert statuses == ["warning"]
    assert all(words in text for words in ("1 bad_field", "cleanup.policy=delete", "not keyed by their item's id"))
    assert check(f"catalogue.topic={name}-absent", more=["catalogue"])[0] == ["failed"]


def test_a_cluster_is_as_healthy_as_its_worst_primary(own, redis_cluster):
    own.url, bad = redis_cluster.url, redis_cluster.primaries()[-1]
    Stored(own.url).commit()
    bad.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    try:
        problems, text = doctor(own)
    finally:
        bad.call("CONFIG", "SET", "maxmemory-policy", "noeviction")
    assert (problems["eviction"], problems.keys() & {"redis", "memory", "model"}) == ("failed", set())
    assert f"1 of 3 primaries. 127.0.0.1:{bad.port}: " in text


def test_it_goes_on_past_servers_that_are_absent_or_refuse(own, monkeypatch):
    monkeypatch.setattr(kafka_client, "_CONNECT_SECONDS", [0.3])
    kafka = ["--kafka", f"127.0.0.1:{find_free_port()}", f"--set=kafka.options.sasl.password={SECRET}"]
    login = ["--redis", own.url.replace("//", f"//limited:{SECRET}@")]
    problems, text = doctor(own, *kafka, *login)
    assert problems == dict.fromkeys(CHECKS, "skipped") | {"redis": "failed", "broker": "failed"}
    assert "refused the login" in text

    with redis.Redis.from_url(own.url) as client:
        client.execute_command(f"ACL SETUSER limited on >{SECRET} ~* +@all -info -eval")
    problems, _ = doctor(own, "--set=kafka.options.nonsense=1", *login)
    assert [problems[check] for check in ("redis", "eviction", "model", "broker")] == [
        *("warning", "skipped", "failed", "failed")
    ]


def test_it_checks_that_impressions_come_and_are_used(own, real_broker):
    real_broker.create_topic(own.topic, 1)
    own.produce({"user": f"u{n % 3}", "item": f"i{n}", "event": "seen"} for n in range(9))
    seen, fatigue = "--set=events.impressions=seen", "--set=lists.fatigue.after=5"

    def check(*flags):
        problems, text = doctor(own, *flags, more=["impressions"])
        return problems.get("impressions"), " ".join(text.split())

    assert "None is a click" in check(seen)[1]
    own.produce([{"user": "u0", "item": "i0", "event": "click"}])
    for flags, status, words in [
        ([seen, fatigue], None, "1 learned, 0 ignored, 0 rejected. Events: 1. Messages of impressions: 9."),
        ([seen], None, "show 9 items to 3 users. No list has `fatigue` or `explore`"),
        ([fatigue], "failed", "Name their types in events.impressions"),
        (["--set=events.impressions=Seen"], "warning", "Check its spelling"),
    ]:
        found, text = check(*flags)
        assert (found, words in text) == (status, True), text
