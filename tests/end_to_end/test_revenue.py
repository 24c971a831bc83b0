"""Orders through real Kafka and Redis, and a trainer whose producer has changed its format."""

import json
import signal

import pytest

from tests.support.orders import order, refund, view
from tests.support.processes import Deployment, wait_for

pytestmark = pytest.mark.long

USERS = [f"user-{number}" for number in range(20)]


@pytest.fixture
def shop(real_broker, topic, redis_url):
    real_broker.create_topic(topic, 4)
    real_broker.create_topic(f"{topic}.control", 1)
    with Deployment(real_broker.brokers, topic, redis_url) as deployment:
        yield deployment


def test_two_shards_count_each_order_once_through_a_kill(shop):
    sent = 0

    def send(messages):
        nonlocal sent
        shop.produce(each | {"user": each["userId"]} for each in messages)  # keyed by user
        sent += len(messages)
        wait_for(lambda: (counts := status()).get("events", 0) + counts.get("ignored", 0) == sent)

    def status():
        return json.loads(shop.run("status", "--json", check=False).stdout or "{}")

    settings = {"scale.shards": 2, "events.preset": "segment", "events.ignore_items": ["postage"]}
    trainer = shop.start("train", settings=settings)
    send([view(user) for user in USERS])
    shop.run("experiment start", "trial", "--arm", "model=50", "--arm", "popular=50")
    orders = [order(user, "o1", 50, "postage", "mug") for user in USERS]
    refunds = [refund(user, "o1", 20, message_id="r1") for user in USERS[:5]]
    send([*map(view, USERS), *orders, *refunds])
    trainer.stop(signal.SIGKILL)
    shop.start("train", settings=settings)
    send([*orders, *refunds])
    arms = json.loads(shop.run("experiment report", "trial", "--json").stdout)["arms"]
    assert sum(arm["value"] for arm in arms.values()) == 20 * 50 - 5 * 20
    assert sum(arm["order_value"]["orders"] for arm in arms.values()) == 20
    assert {(arm["conversion"]["rate"], arm["order_value"]["per_order"]) for arm in arms.values()} == {(1, 50)}
    assert status()["ignored_reasons"] == {"event_type": 5, "duplicate": 25}


def test_a_trainer_is_not_ready_while_it_rejects_everything(shop):
    shop.produce({"user": user, "item": "mug"} for user in USERS)
    trainer = shop.start("train")
    trainer.wait_for(lambda: trainer.events() == 20 and trainer.is_ready())
    shop.produce([view("ann")] * 2000)
    trainer.wait_for(lambda: trainer.events("rejected") == 2000)
    status, text = trainer.get("/readyz")
    assert (status, "rejects nearly all" in text) == (503, True)
    shop.produce({"user": user, "item": "jam"} for user in USERS * 3)
    trainer.wait_for(trainer.is_ready)
