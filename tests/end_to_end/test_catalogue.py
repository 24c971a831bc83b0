"""The catalogue, from Kafka through real services to the lists."""

import json
import signal
from contextlib import ExitStack, closing, contextmanager
from unittest import mock

import pytest
from prometheus_client import CollectorRegistry

from bpr_stream.events.item_checker import ItemChecker
from bpr_stream.kafka.consumer import TopicReader
from bpr_stream.model.control import update_items
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.trainer.inputs import Topics
from bpr_stream.services.trainer.service import Trainer
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.keys import Keys
from tests.support.processes import Deployment, wait_for
from tests.support.registry import SchemaRegistry
from tests.support.stored import Stored

pytestmark = pytest.mark.long

COMPACT = {"cleanup.policy": "compact"}


@pytest.fixture
def shop(real_broker, topic, redis_url):
    real_broker.create_topic(topic, 2)
    with Deployment(real_broker.brokers, topic, redis_url) as deployment:
        yield deployment


def listed(shop, key):
    return set(json.loads(shop.redis.get(f"bpr:{key}") or '{"items": []}')["items"])


def stored(shop, shard=0):
    """The last checkpoint's manifest, and a function that loads its catalogue."""
    checkpoints = Checkpoints(shop.redis, Keys(Settings(), shard))
    return (
        checkpoints.head().manifest,
        lambda: TrainerState(Settings(), checkpoints, checkpoints.manifest()).model.catalogue,
    )


def test_lists_follow_a_table_of_products_and_a_topic_of_stock(shop, real_broker):
    products, stock = f"{shop.topic}.products", f"{shop.topic}.stock"
    settings = {"catalogue.topic": [products, stock], "catalogue.preset": "debezium", "lists.where.in_stock": True}
    settings |= {"lists.match.country": "geo.country", "lists.named.cheap.where.price.max": 2}
    service = shop.start("run", settings=settings)
    shop.produce({"user": user, "item": "0", "geo": {"country": user.upper()}} for user in ("de", "fr"))
    service.wait_for(lambda: service.events() == 2 and service.metric('bpr_lists_blocked{list=""}'))
    service.wait_for_log(f"{stock} does not exist yet")
    assert service.is_ready()

    def comes_to(de, fr, cheap):
        keys = "user:de", "user:fr", "list:cheap:user:de"
        service.wait_for(lambda: [listed(shop, key) for key in keys] == [set(de), set(fr), set(cheap)])

    def change(number, op, **columns):
        return {"id": number}, {"before": None, "after": None if op == "d" else {"id": number} | columns, "op": op}

    for name in products, stock:
        real_broker.create_topic(name, 2, COMPACT)
    shop.produce_items((change(n, "r", price=n, country="DE" if n < 6 else "FR") for n in range(9)), products)
    shop.produce_items(((str(n), {"in_stock": True}) for n in range(9)), stock)
    comes_to("12345", "678", "12")

    shop.produce_items([("1", {"in_stock": False}), ("6", None), ("2", {"in_stock": "soon"})], stock)
    shop.produce_items([change(3, "d"), ({"id": 4}, None), change(5, "u", price=1, country="DE")], products)
    comes_to("5", "78", "5")

    shop.produce([{"user": "de", "item": "2", "geo": {"country": "FR"}}, {"user": "fr", "item": "postage"}])
    comes_to("78", "78", "")
    service.wait_for(lambda: service.events() == 4)
    outcomes = [
        service.metric(f'bpr_catalogue_updates_total{{outcome="{x}"}}') for x in ("applied", "removed", "rejected")
    ]
    others = map(service.metric, ["bpr_catalogue_items", "bpr_catalogue_lag_messages", "bpr_catalogued_events_total"])
    assert (outcomes, list(others)) == ([21, 3, 0], [9, 0, 1])
    assert service.stop() == 0
    [letter] = json.loads(shop.run("dead-letters", "--json").stdout)
    assert (letter["topic"], letter["reason"]) == (stock, "bad_field")
    status = shop.status()
    assert status["catalogue"]["fields"] == {"id": "tags", "price": "number", "country": "tags", "in_stock": "boolean"}
    assert (list(status["topics"]), list(status["catalogue"]["topics"])) == ([shop.topic], [products, stock])
    assert "catalogue   9 items" in shop.run("status").stdout


def test_two_shards_that_are_killed_in_a_load_each_end_with_all_of_it(shop, real_broker):
    count = 60_000
    real_broker.create_topic(f"{shop.topic}.catalogue", 3, COMPACT)
    messages = [(str(n), {"price": n} if n % 10_000 else b"broken") for n in range(count)]
    shop.produce_items(messages[: count // 2])
    shop.produce({"user": f"u{n}", "item": "1"} for n in range(20))
    settings = {"scale.shards": 2, "checkpoint.interval_seconds": 0.05, "kafka.options.session.timeout.ms": 6000}
    trainer = shop.start("train", settings=settings)
    trainer.wait_for(lambda: (manifest := stored(shop)[0]) and manifest.catalogue.items, pause=0.005)
    trainer.stop(signal.SIGKILL)
    shop.produce_items([*messages[count // 2 :], ("1", None), ("2", {"price": 0})])

    trainer = shop.start("train", settings=settings)
    for shard in 0, 1:

        def has_read_all(shard=shard):
            manifest = stored(shop, shard)[0]
            return manifest and sum(sum(at.offsets.values()) for at in manifest.catalogue.topics.values()) == count + 2

        trainer.wait_for(has_read_all)
    assert trainer.stop() == 0
    expected = {str(n): {"price": n} for n in range(3, count) if n % 10_000} | {"2": {"price": 0}}
    for shard in 0, 1:
        catalogue = stored(shop, shard)[1]()
        assert len(catalogue) == len(expected)
        assert all(catalogue.item(item) == fields for item, fields in expected.items())
    status = shop.status()
    assert (status["events"], status["reasons"], status["catalogue"]["items"]) == (20, {"not_json": 6}, len(expected))


@contextmanager
def stepped_trainer(shop, catalogue, **sections):
    """In this process, with a checkpoint at every step. It is dropped at the end, as by a crash."""
    sections |= {"kafka": {"brokers": shop.brokers, "topic": shop.topic}, "checkpoint": {"interval_seconds": 1e-9}}
    settings = Settings.parse(
        sections | {"catalogue": {"fields": {}, "item": "item"} | catalogue}
    )  # nothing is inherited
    with ExitStack() as stack:
        stack.enter_context(mock.patch("bpr_stream.services.trainer.service._TURN_BYTES", 2**30))
        events, control, items = (
            stack.enter_context(closing(TopicReader(settings, True, **role)))
            for role in ({}, {"is_control": True}, {"is_catalogue": True})
        )
        topics = Topics(events, control, None, items)
        trainer = Trainer(settings, shop.redis, lambda _: topics, TrainerMetrics(CollectorRegistry()))

        def until(condition):
            wait_for(lambda: [trainer.step()] and condition(stored(shop)[0]), 60, pause=0)
            return stored(shop)[0]

        trainer.until = until
        yield trainer


def has_fields(*names):
    return lambda manifest: set(manifest.catalogue.fields) == set(names)


def test_a_changed_mapping_is_followed_through_crashes(shop, real_broker, caplog):
    first, second, count = f"{shop.topic}.first", f"{shop.topic}.second", 10_000
    for name in first, second:
        real_broker.create_topic(name, 1, COMPACT)
    shop.produce_items(((str(n), {"price": n, "sku": f"s{n}"}) for n in range(count)), first)
    shop.produce_items([("1", {"stock": 3})], second)
    price = {"price": {}, "stock": {}}
    with stepped_trainer(shop, {"topic": [first, second], "fields": price}) as trainer:
        trainer.until(lambda manifest: manifest.catalogue.items == count and "stock" in manifest.catalogue.fields)
    with stepped_trainer(shop, {"topic": [first, second]}) as trainer:  # more fields: nothing leaves meanwhile
        assert trainer.until(has_fields("price", "sku", "stock")).catalogue.items == count

    with stepped_trainer(shop, {"topic": [second]}) as trainer:
        halfway = trainer.until(lambda manifest: manifest.catalogue.items < count)
        assert halfway.catalogue.items > 1
    with stepped_trainer(shop, {"topic": [second]}) as trainer:
        assert trainer.until(has_fields("stock")).catalogue.items == 1
        real_broker.delete_topic(second)
        wait_for(lambda: trainer.step() or second not in real_broker._admin().list_topics(timeout=10).topics)
        real_broker.create_topic(second, 1, COMPACT)
        shop.produce_items([("2", {"stock": 4})], second)
        trainer.until(lambda manifest: manifest.catalogue.items == 2)
        assert f"{second} was deleted and re-created" in caplog.text

    with stepped_trainer(shop, {"topic": [first], "item": "sku"}) as trainer:
        trainer.until(has_fields("price", "sku"))
        trainer.until(lambda manifest: manifest.catalogue.items == count)
    catalogue = stored(shop)[1]()
    assert (catalogue.item("s1"), "1" in catalogue) == ({"price": 1, "sku": "s1"}, False)


def test_a_change_of_what_may_be_learned_has_the_topic_read_again(shop, real_broker):
    real_broker.create_topic(f"{shop.topic}.catalogue", 1, COMPACT)
    shop.produce_items([("mug", {"brand": "Alp", "price": 8})])

    def attributes():
        checkpoints = Checkpoints(shop.redis, Keys(Settings()))
        model = TrainerState(Settings(), checkpoints, checkpoints.manifest()).model
        return model.attributes.of_items.data["hashes"].astype(bool).sum()

    for learn, count in (True, 2), (False, 1), (True, 2):
        with stepped_trainer(shop, {"fields": {"brand": {}, "price": {"learn": learn}}}) as trainer:
            trainer.until(lambda _, count=count: attributes() == count)


def test_a_backfilled_catalogue_stays_and_events_pass_one_that_waits_for_the_registry(shop, real_broker, redis_url):
    model = Stored(redis_url)
    checker = ItemChecker(model.settings, model.state.model.catalogue)
    model.pass_on(update_items(model.state.model, [checker.check("filed", {"price": 1})], checker.types))
    model.commit()
    with stepped_trainer(shop, {}) as trainer:
        trainer.until(lambda manifest: manifest.trained_with)
    real_broker.create_topic(name := f"{shop.topic}.products", 1, COMPACT)
    with (
        SchemaRegistry() as registry,
        stepped_trainer(shop, {"topic": name}, registry={"url": registry.url}) as trainer,
    ):
        registry.fault = 500, ""
        shop.produce_items([("new", registry.register({}, "JSON") + b'{"price": 2}')], name)
        trainer.until(lambda _: "schema registry" in str(trainer.problem))
        shop.produce([{"user": "u", "item": "filed"}])
        waiting = trainer.until(lambda manifest: manifest.counts.events).catalogue
        assert (waiting.items, waiting.topics[name].offsets) == (1, {0: 0})
        registry.fault = None
        trainer.until(lambda manifest: manifest.catalogue.items == 2 and not trainer.problem)
