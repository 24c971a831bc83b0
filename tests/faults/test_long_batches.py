"""No input keeps a trainer from its heartbeat, so that a standby leaves it alone."""

import json

import pytest

from bpr_stream.events.mapper import Mapper
from bpr_stream.records import Record
from bpr_stream.settings import Settings
from tests.support.processes import Deployment
from tests.support.registry import SchemaRegistry

BASKETS = {"events.item": "items[*]"}


def basket(user):
    return {"user": f"u{user}", "items": list(range(user, user + 10_000))}


def test_mapping_stops_after_enough_events_or_when_time_is_up():
    mapper = Mapper(Settings().replace(BASKETS))
    records = [Record(0, 0, n, json.dumps(basket(n)).encode()) for n in range(40)]
    assert len(mapper.map(records).events) == 400_000
    for has_time in lambda: True, lambda: False:
        mapped = mapper.map(records, has_time)
        assert 1 <= mapped.records <= 3
        assert len(mapped.events) == 10_000 * mapped.records


@pytest.mark.long
def test_a_backlog_of_huge_messages_is_saved_as_it_goes_and_counts_once(real_broker, topic, redis_url):
    real_broker.create_topic(topic, 2)
    with Deployment(real_broker.brokers, topic, redis_url) as deployment:
        deployment.produce(map(basket, range(60)))
        trainer = deployment.start("train", settings=BASKETS)
        trainer.wait_for(lambda: trainer.metric("bpr_items"), pause=0.01)
        trainer.stop(9)
        assert 0 < deployment.status()["events"] < 600_000
        trainer = deployment.start("train", settings=BASKETS)
        trainer.wait_for(lambda: trainer.metric("bpr_consumer_lag_events") == 0 and trainer.is_ready())
        assert trainer.stop() == 0
        assert deployment.status()["events"] == 600_000


def test_an_unknown_schema_is_asked_for_once(real_broker, topic, redis_url):
    real_broker.create_topic(topic, 1)
    with SchemaRegistry() as registry, Deployment(real_broker.brokers, topic, redis_url) as deployment:
        deployment.produce([b"\0" + (77).to_bytes(4) + b"payload"] * 4000)
        trainer = deployment.start("train", settings={"registry.url": registry.url})
        trainer.wait_for(lambda: trainer.events("rejected") == 4000)
        assert trainer.stop() == 0
        assert (deployment.status()["reasons"], registry.requests) == ({"unknown_schema": 4000}, 1)
