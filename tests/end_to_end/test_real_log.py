"""A real log through `send`, `train` and `publish`, each in its own process."""

import csv
import gzip
import json
import math
import time
from collections import defaultdict

import numpy as np
import pytest
from confluent_kafka import Consumer, TopicPartition

from bpr_stream.demo.embedded import EmbeddedRedis
from tests.support.processes import Deployment, wait_for

pytestmark = pytest.mark.long

EVENTS, USERS, ITEMS = 141_695, 21_081, 12_611
YEAR_SECONDS = 365 * 24 * 3600


@pytest.fixture(scope="module")
def had(data_dir):
    items = defaultdict(list)
    with gzip.open(data_dir / "movietweetings.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            items[row["user"]].append(row["item"])
    return items


@pytest.fixture(scope="module")
def played(data_dir, real_broker, had):
    real_broker.create_topic("movies", 4)
    with EmbeddedRedis() as redis, Deployment(real_broker.brokers, "movies", redis.url) as played:
        played.trainer, played.reader = played.start("train"), played.start("publish")
        assert "141,695" in played.run("send", data_dir / "movietweetings.csv.gz").stdout
        played.trainer.wait_for(lambda: played.status()["events"] >= EVENTS)
        played.reader.wait_for(lambda: played.reader.metric("bpr_reader_events") >= EVENTS)
        played.reader.wait_for(lambda: played.reader.metric("bpr_publish_queue_users") == 0)
        # The log comes as one burst, in which old keys give way to the trending list. They return once it is over.
        played.reader.wait_for(lambda: played.redis.exists(*(f"bpr:user:{user}" for user in had)) == USERS, pause=0.5)
        yield played


def check_shape(value, source):
    assert (value["source"], value["model"]) == (source, "default")
    assert len(set(value["items"])) == len(value["items"]) == len(value["scores"]) == 20
    assert all(type(item) is str for item in value["items"])
    assert all(map(math.isfinite, value["scores"]))
    assert value["scores"] == sorted(value["scores"], reverse=True)
    assert abs(value["updated_at"] - time.time()) < 3600


def test_status_counts_exactly(played):
    status = played.status()
    assert [status[key] for key in ("events", "users", "items", "ignored", "rejected")] == [EVENTS, USERS, ITEMS, 0, 0]
    assert "141,695" in played.run("status").stdout


def test_every_user_has_a_list_of_their_own(played, had):
    lists = [json.loads(value) for value in played.redis.mget(f"bpr:user:{user}" for user in had)]
    catalogue = set().union(*had.values())
    assert len(lists) == USERS
    for items, value in zip(had.values(), lists, strict=True):
        check_shape(value, "personal")
        assert set(value["items"]).isdisjoint(items)
        assert set(value["items"]) <= catalogue
    assert len({tuple(value["items"]) for value in lists}) > USERS / 2


def test_only_personal_lists_expire(played, had):
    pipeline = played.redis.pipeline(transaction=False)
    for user in had:
        pipeline.ttl(f"bpr:user:{user}")
    assert all(YEAR_SECONDS - 3600 < ttl <= YEAR_SECONDS for ttl in pipeline.execute())
    assert played.redis.ttl("bpr:trending") == -1
    check_shape(played.read_list(), "trending")


def test_recommend_prints_what_an_application_reads(played, had):
    check_shape(json.loads(played.run("recommend", next(iter(had))).stdout), "personal")
    assert json.loads(played.run("recommend", "stranger").stdout)["items"] == played.read_list()["items"]


def test_export_needs_no_pickle(played, had, tmp_path):
    played.run("export", tmp_path / "items.npz")
    with np.load(tmp_path / "items.npz", allow_pickle=False) as arrays:
        ids, factors = arrays["item_ids"], arrays["item_factors"]
    assert (ids.dtype.kind, factors.dtype, factors.shape) == ("U", np.float32, (ITEMS, 64))
    assert set(ids) == set().union(*had.values())
    assert np.isfinite(factors).all()
    assert factors.any(axis=1).all()


def test_metrics_describe_the_run(played):
    trainer, reader = played.trainer.metrics(), played.reader.metrics()
    assert [played.trainer.events(each) for each in ("learned", "ignored", "rejected")] == [EVENTS, 0, 0]
    assert trainer["bpr_sgd_steps_total"] > EVENTS
    assert 0 < trainer["bpr_training_loss"] < math.log(2)
    assert 0.5 < trainer["bpr_prequential_auc"] < 1
    assert trainer["bpr_consumer_lag_events"] == 0
    assert trainer["bpr_checkpoint_timestamp_seconds"] == pytest.approx(played.status()["saved_at"], abs=0.01)
    assert reader["bpr_lists_published_total"] > USERS
    assert reader['bpr_freshness_seconds_bucket{le="+Inf"}'] == reader["bpr_freshness_seconds_count"] > 0


def test_both_services_answer_probes(played):
    for service in played.trainer, played.reader:
        assert [service.get(route)[0] for route in ("/healthz", "/readyz", "/other")] == [200, 200, 404]


def test_offsets_are_copied_to_the_group(played):
    partitions = [TopicPartition(played.topic, number) for number in range(4)]
    with Consumer({"bootstrap.servers": played.brokers, "group.id": "bpr.default"}) as consumer:
        ends = [consumer.get_watermark_offsets(partition, 30)[1] for partition in partitions]
        wait_for(lambda: [place.offset for place in consumer.committed(partitions, 30)] == ends)
    assert sum(ends) == EVENTS
    assert min(ends) > 0


# Last, as it adds to the counts that the others check.
def test_a_new_user_has_a_list_after_one_event(played):
    item = played.read_list()["items"][0]
    played.produce([{"user": "newcomer", "item": item}])
    value = played.reader.wait_for(lambda: played.read_list("newcomer"))
    check_shape(value, "personal")
    assert item not in value["items"]
    assert [played.trainer.stop(), played.reader.stop()] == [0, 0]
