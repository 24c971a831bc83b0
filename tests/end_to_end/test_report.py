"""What each row earns, through real Kafka and Redis."""

import json
import signal
import time

import pytest

from tests.support.processes import Deployment
from tests.support.rows import plain_count, shop_messages

pytestmark = pytest.mark.long


def events_of(trainer):
    return sum(value for name, value in trainer.metrics().items() if name.startswith("bpr_events_total"))


def outcomes(messages):
    """As `events_of` counts them: one for each message, and one more for each further line of a new order."""
    orders = {each["timestamp"]: each["properties"] for each in messages if each["event"] == "Order Completed"}
    return len(messages) + sum(len(each["products"]) - 1 for each in orders.values())


def test_the_report_of_two_shards_equals_a_plain_count_through_a_kill(real_broker, topic, redis_url):
    real_broker.create_topic(topic, 4)
    real_broker.create_topic(f"{topic}.control", 1)
    messages = [each | {"user": each["userId"]} for each in shop_messages(3000, int(1000 * time.time()))]
    settings = {"scale.shards": 2, "events.preset": "segment", "checkpoint.interval_seconds": 3600}

    def wait_until_read(trainer, start, stop):
        expected = outcomes(messages[:stop]) - outcomes(messages[:start])
        trainer.wait_for(lambda: events_of(trainer) == expected)

    with Deployment(real_broker.brokers, topic, redis_url) as shop:

        def rows():
            return json.loads(shop.run("report", "--days", "30", "--json").stdout)["rows"]

        shop.produce(messages[:1000])
        trainer = shop.start("train", settings=settings)
        wait_until_read(trainer, 0, 1000)
        trainer.stop()
        trainer = shop.start("train", settings=settings)
        shop.produce(messages[1000:2000])
        wait_until_read(trainer, 1000, 2000)
        trainer.stop(signal.SIGKILL)  # it has counted messages that no checkpoint has
        assert rows() == plain_count(messages[:1000])
        shop.produce(messages[2000:])
        trainer = shop.start("train", settings=settings)
        wait_until_read(trainer, 1000, None)
        trainer.stop()
        assert rows() == plain_count(messages)
