"""A model's whole life on a Redis that restricts scripts as managed services do."""

import json

import pytest

from bpr_stream.store.list_ownership import _END_PIPELINE
from bpr_stream.store.scripts import run_script
from tests.support.processes import Deployment
from tests.support.search import keys_holding
from tests.support.strict import StrictRedis

USERS = [f"user-{number:02}" for number in range(40)]


@pytest.mark.long
def test_every_step_from_training_to_drop_works(real_broker, topic, redis_server, redis_url, tmp_path):
    real_broker.create_topic(topic, 2)
    with StrictRedis(redis_server.port) as strict, Deployment(real_broker.brokers, topic, strict.url) as shop:

        def lists():
            return [each for each in map(shop.read_list, USERS) if each]

        def is_clean():
            return ["sku-0" in each["items"] for each in lists()] == [False] * (len(USERS) - 1)

        shop.produce({"user": user, "item": f"sku-{(n + k) % 12}"} for n, user in enumerate(USERS) for k in range(3))
        settings = {"scale.shards": 2, "lists.size": 12, "lists.sweep_cpu_share": 0}
        first = shop.start("run", settings=settings)
        first.wait_for(lambda: len(lists()) == len(USERS))
        assert "lists go in pipelines" in first.stderr
        stale = {key: shop.redis.get(key) for key in shop.redis.keys("bpr:user:*")}
        shop.run("hide", "sku-0", "--wait")
        shop.run("erase", USERS[0], "--wait")
        assert is_clean()

        # What readers that were replaced before the hide would do, if they woke in the middle of a batch.
        for key, value in stale.items():
            shop.redis.set(key, value)
        for shard in range(2):
            assert run_script(shop.redis, _END_PIPELINE, [f"bpr:reader:{shard}"], "earlier", 1, 2) == b"displaced"
        first.wait_for(is_clean)

        shop.run("backup", tmp_path / "backup.bpr")
        shop.run("restore", tmp_path / "backup.bpr", "--as", "v2")
        shop.run("promote", "default")
        second = shop.start("run", settings=settings | {"model.name": "v2"})
        second.wait_for(lambda: shop.redis.hexists("bpr:model:{v2:0}:head", "heartbeat"))
        shop.run("promote", "v2", "--timeout", 120)
        second.wait_for(lambda: [each["model"] for each in lists()] == ["v2"] * (len(USERS) - 1))
        assert first.stop() == 0
        shop.run("drop", "default", "--lists", "--yes")
        assert [each["model"] for each in json.loads(shop.run("models", "--json").stdout)] == ["v2"]
        assert second.stop() == 0
        assert not keys_holding(shop.redis, USERS[0])
        assert "keeps trying" not in first.stderr + second.stderr
