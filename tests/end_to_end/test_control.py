"""Control messages through the real control topic, to real services."""

import json
import random
import signal
import time

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.processes import Deployment
from tests.support.search import keys_holding

ITEMS = [f"sku-{number}" for number in range(12)]
SETTINGS = {"lists.size": 5, "lists.sweep_cpu_share": 0}
SECRET, COOKIE = "jane.doe@example.org", "cookie-5f3a9c"


@pytest.fixture
def shop(real_broker, topic, redis_url):
    real_broker.create_topic(topic, 2)
    with Deployment(real_broker.brokers, topic, redis_url) as deployment:
        clicks = [(f"u{n}", item) for n in range(300) for item in random.Random(n).sample(ITEMS, 3)]
        deployment.produce({"user": user, "item": item} for user, item in clicks)
        yield deployment


def click(shop, user, *items, **fields):
    shop.produce({"user": user, "item": item} | fields for item in items)


def lists(shop):
    keys = [*shop.redis.keys("bpr:user:*"), *shop.redis.keys("bpr:similar:*"), b"bpr:trending"]
    return {
        key.decode(): json.loads(value)["items"]
        for key, value in zip(keys, shop.redis.mget(keys), strict=True)
        if value
    }


def settle(shop, process, events, ignored=0):
    def is_done():
        return (
            process.events() + process.events("ignored")
            and (status := shop.status())["events"] == events
            and status["ignored"] == ignored
        )

    process.wait_for(is_done)


@pytest.mark.long
def test_a_hidden_item_leaves_every_list_until_it_is_shown(shop, tmp_path):
    trainer, reader = shop.start("train"), shop.start("publish", settings=SETTINGS)
    reader.wait_for(lambda: len(lists(shop)) == 300 + 12 + 1)
    first, second, third = shop.read_list()["items"][:3]
    for item in ITEMS:
        assert item not in lists(shop)[f"bpr:similar:{item}"]
    assert json.loads(shop.redis.get("bpr:similar:sku-0"))["source"] == "similar"

    (tmp_path / "sold-out.csv").write_bytes(f'\ufeff{first}\r\n\r\n"{second}",\r\nnot-yet\r\n'.encode())
    assert "3 control messages" in shop.run("hide", "--file", tmp_path / "sold-out.csv", "--wait").stdout
    found = lists(shop)
    assert len(found) == 313
    assert all(len(items) == 5 and not {first, second} & {*items} for items in found.values())

    # Neither service is running when this one is sent.
    trainer.stop(signal.SIGKILL), reader.stop(signal.SIGKILL)
    late = shop.run("hide", third, "--wait", "--timeout", 0.2, check=False)
    assert late.returncode
    assert "no trainer" in late.stderr
    shop.produce({"user": f"u{n}", "item": "not-yet"} for n in range(100))
    # The trending list learns from newcomers. Their clicks count in full only between those of other users.
    shop.produce({"user": user, "item": "not-yet"} for n in range(50) for user in (f"newcomer{n}", f"u{n}"))
    trainer = shop.start("train")
    settle(shop, trainer, 1100)
    shop.start("publish", settings=SETTINGS)
    shop.run("hide", first, "--wait")  # a repeat, which changes nothing
    assert not any({first, second, third, "not-yet"} & {*items} for items in lists(shop).values())

    trending = shop.read_list()
    shop.run("show", "not-yet", first, "--wait")
    assert shop.read_list()["updated_at"] > trending["updated_at"]
    assert "not-yet" in shop.read_list()["items"]
    listed = {item for key, items in lists(shop).items() if key.startswith("bpr:user:") for item in items}
    assert {"not-yet", first} <= listed
    assert trainer.metric('bpr_orders_total{op="show"}') == 2


@pytest.mark.long
def test_a_merged_user_has_one_history_and_an_erased_one_leaves_no_trace(shop):
    click(shop, SECRET, *ITEMS[:3])
    click(shop, COOKIE, *ITEMS[3:6])
    shop.produce([f'{{"user": "{SECRET}", "item": []}}'.encode(), b"of nobody"])
    service = shop.start("run", settings=SETTINGS | {"lists.size": 12})
    settle(shop, service, 906)

    shop.run("merge", SECRET, "--from", COOKIE, "--wait")
    assert {*shop.read_list(SECRET)["items"]} == {*shop.read_list(COOKIE)["items"]} == {*ITEMS[6:]}
    click(shop, COOKIE, ITEMS[6])
    settle(shop, service, 907)
    service.wait_for(lambda: {*shop.read_list(SECRET)["items"]} == {*ITEMS[7:]})
    assert shop.status()["users"] == 301
    assert {b"bpr:model:{default:0}:dead-letters", f"bpr:user:{SECRET}".encode()} < keys_holding(shop.redis, SECRET)

    shop.run("erase", SECRET, "--wait")
    assert not keys_holding(shop.redis, SECRET, COOKIE)
    assert shop.status()["users"] == 300
    assert sorted(each["value"] for each in json.loads(shop.run("dead-letters", "--json").stdout)) == ["", "of nobody"]

    service.stop()
    shop.redis.flushall()
    service = shop.start("run", settings=SETTINGS | {"lists.size": 12})
    settle(shop, service, 900, ignored=7)
    assert not keys_holding(shop.redis, SECRET, COOKIE)

    click(shop, SECRET, ITEMS[0], timestamp="2020-01-01")
    click(shop, SECRET, ITEMS[1])
    settle(shop, service, 901, ignored=8)
    service.wait_for(lambda: shop.read_list(SECRET))
    assert {*shop.read_list(SECRET)["items"]} == {*ITEMS} - {ITEMS[1]}


@pytest.mark.long
def test_an_erasure_outlasts_kills_and_holds_for_a_backfill(shop, tmp_path):
    click(shop, SECRET, *ITEMS[:3])
    service = shop.start("run", settings=SETTINGS)
    settle(shop, service, 903)
    service.wait_for(lambda: shop.read_list(SECRET))
    service.stop(signal.SIGKILL)
    shop.run("erase", SECRET)
    trainer = shop.start("train")
    trainer.wait_for(lambda: not keys_holding(shop.redis, SECRET))

    (tmp_path / "past.csv").write_text(f"user,item,timestamp\n{SECRET},a,2020-01-01\nother,a,2020-01-02\n")
    assert "(1 ignored" in shop.run("backfill", tmp_path / "past.csv", settings={"model.name": "second"}).stdout
    assert not keys_holding(shop.redis, SECRET)


@pytest.mark.long
def test_control_messages_go_ahead_of_a_backlog_and_bad_ones_are_counted(shop, real_broker):
    real_broker.create_topic(f"{shop.topic}.control", 2)
    bad = [
        b"\xff",
        b'{"op": "burn"}',
        b'{"op": ["hide"]}',
        b'{"op": "merge", "user": "u1"}',
        b'{"op":"hide","item":1.5}',
    ]
    with Producer({"bootstrap.servers": shop.brokers, "log_level": 0}) as producer:
        for value in *bad, None, b'{"op": "erase", "user": "u7"}':
            producer.produce(f"{shop.topic}.control", value)
    trainer = shop.start("train")
    settle(shop, trainer, 897, ignored=3)
    assert shop.status()["reasons"] == {"bad_order": len(bad)}
    assert trainer.events("rejected") == len(bad)


@pytest.mark.long
def test_identify_events_merge_and_do_not_undo_an_erasure(real_broker, topic, redis_url):
    def viewed(item, **who):
        return {"type": "track", "event": "Product Viewed", "properties": {"product_id": item}} | who

    real_broker.create_topic(topic, 1)
    with Deployment(real_broker.brokers, topic, redis_url) as shop:
        shop.produce([viewed(item, userId="other") for item in ITEMS[:4]] + [viewed(ITEMS[0], anonymousId=COOKIE)])
        shop.produce([{"type": "identify", "userId": SECRET, "anonymousId": COOKIE}, viewed(ITEMS[1], userId=SECRET)])
        settings = {"events.preset": "segment", "events.merge_identities": True}
        service = shop.start("run", settings=settings)
        settle(shop, service, 6, ignored=1)
        service.wait_for(lambda: {*(shop.read_list(SECRET) or {"items": []})["items"]} == {*ITEMS[2:4]})
        shop.run("erase", SECRET, "--wait")
        service.stop()
        shop.redis.flushall()
        service = shop.start("run", settings=settings)
        settle(shop, service, 4, ignored=3)  # the cookie's erasure has a message of its own
        assert not keys_holding(shop.redis, SECRET, COOKIE)


@pytest.mark.long
def test_an_erasure_reaches_a_model_with_no_trainer_and_a_record_that_is_dated_ahead(shop):
    click(shop, SECRET, ITEMS[0])
    shop.produce([{"user": SECRET, "item": ITEMS[1]}], timestamp=int(1000 * (time.time() + 600)))
    service = shop.start("run", settings=SETTINGS)
    idle = shop.start("train", settings={"model.name": "idle"})
    idle.wait_for(lambda: idle.events() == 902)
    assert idle.stop() == 0
    settle(shop, service, 902)

    shop.run("erase", SECRET, "--wait")
    assert not keys_holding(shop.redis, SECRET)
    service.stop()
    shop.redis.flushall()
    settle(shop, shop.start("train"), 900, ignored=2)


@pytest.mark.long
def test_a_rebuild_gives_a_devices_clicks_to_the_account_that_it_had_then(shop):
    service = shop.start("run", settings=SETTINGS | {"lists.size": 12})
    for user, items in ("ann", ITEMS[:2]), ("bob", ITEMS[2:4]):
        shop.run("merge", user, "--from", COOKIE, "--wait")
        click(shop, COOKIE, *items)
    service.stop()
    shop.redis.flushall()
    service = shop.start("run", settings=SETTINGS | {"lists.size": 12})
    settle(shop, service, 904)

    def unlisted(user):
        return {*ITEMS} - {*(shop.read_list(user) or {"items": ITEMS})["items"]}

    service.wait_for(lambda: (unlisted("ann"), unlisted("bob")) == ({*ITEMS[:2]}, {*ITEMS[2:4]}), 20)


@pytest.mark.long
def test_a_hide_that_the_control_topic_has_lost_outlasts_a_promotion(shop):
    first = shop.start("run", settings=SETTINGS)
    bestseller = first.wait_for(lambda: first.events() == 900 and shop.read_list())["items"][0]
    shop.run("hide", bestseller, "--wait")
    admin = AdminClient({"bootstrap.servers": shop.brokers})
    policy = ConfigEntry("cleanup.policy", "delete", incremental_operation=AlterConfigOpType.SET)
    control = ConfigResource("topic", f"{shop.topic}.control", incremental_configs=[policy])
    admin.incremental_alter_configs([control])[control].result()
    first.wait_for(lambda: deletes_its_records(admin, control.name))

    second = shop.start("run", settings={"model.name": "v2", "lists.size": 12})
    second.wait_for(lambda: second.events() == 900)
    shop.run("promote", "v2", "--timeout", 60)
    second.wait_for(lambda: shop.read_list()["model"] == "v2")
    assert {*shop.read_list()["items"]} == {*ITEMS} - {bestseller}
    click(shop, "late", ITEMS[0])
    assert second.wait_for(lambda: shop.read_list("late"))["model"] == "v2"


def deletes_its_records(admin, topic):
    [answer] = admin.delete_records([TopicPartition(topic, 0, 1)]).values()
    return not answer.exception()
