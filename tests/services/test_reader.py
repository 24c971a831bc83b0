import json
import logging
import subprocess
import sys

from prometheus_client import CollectorRegistry

from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from tests.support.models import stream
from tests.support.stored import Stored

USERS = 1000


def backfilled(redis_url):
    stored = Stored(redis_url, {"lists": {"sweep_cpu_share": 0}})
    stored.learn([f"u{number}" for number in range(USERS)], [f"i{number % 50}" for number in range(USERS)])
    stored.commit()
    return stored


def new_reader(stored):
    registry = CollectorRegistry()
    return Reader(stored.settings, stored.client, ReaderMetrics(registry)), registry.get_sample_value


def test_a_click_does_not_wait_for_the_users_of_a_backfill_and_a_restart_loses_none(redis_url):
    stored = backfilled(redis_url)
    reader, _ = new_reader(stored)
    reader.step()
    stored.feed(["late"], ["i1"])
    stored.commit()
    reader.step()
    assert stored.client.exists("bpr:user:late")
    assert not stored.client.exists(f"bpr:user:u{USERS - 1}")

    reader.finish()
    reader, metric = new_reader(stored)
    reader.step()
    while metric("bpr_publish_queue_users"):
        reader.step()
    assert len(stored.client.keys("bpr:user:*")) == USERS + 1
    assert metric("bpr_lists_published_total") < USERS


def test_the_gauges_describe_the_model_and_its_lists(redis_url):
    stored = Stored(redis_url, {"lists": {"size": 3}})
    stored.learn(*stream(2000, users=40, items=300))
    stored.commit()
    reader, metric = new_reader(stored)
    reader.step()
    keys = [*stored.client.keys("bpr:user:*"), "bpr:trending"]
    listed = {item for value in stored.client.mget(keys) for item in json.loads(value)["items"]}
    model = stored.state.model
    assert metric("bpr_catalogue_coverage_ratio") == len(listed) / len(model.item_ids) < 1
    weights = model.blend.linear.data
    assert metric("bpr_blend_weight", {"feature": "near", "gate": "always"}) == weights["near"][0] != 0
    assert metric("bpr_blend_weight", {"feature": "trend_3000", "gate": "always"}) == weights["trends"][0, 2]
    assert metric("bpr_model_info", {"model": "default", "shard": "0", "kind": "context", "role": "reader"}) == 1


def test_a_start_and_a_new_trainer_are_one_line_each(redis_url, caplog):
    caplog.set_level(logging.INFO, "bpr_stream")
    reader, metric = new_reader(backfilled(redis_url))
    reader.step()
    Stored(redis_url)
    for _ in range(3):
        reader.step()
    assert metric("bpr_reader_loads_total") == 2
    assert caplog.messages == [
        "Publishing the model 'default', from 1,000 events.",
        "The reader loads the model again: the trainer has started anew, or another has taken over.",
    ]


def test_a_reader_loads_neither_kafka_nor_a_learner():
    program = "import sys, bpr_stream.services.process; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "bpr_stream.lists.make" in loaded
    assert [name for name in loaded if name.startswith(("confluent_kafka", "bpr_stream.learn.learner"))] == []
