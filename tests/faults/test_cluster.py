"""The real services and commands on a Redis Cluster, through failovers and a slot's migration."""

import json
import re

import numpy as np
import pytest

from bpr_stream.settings import Settings
from bpr_stream.store.keys import Keys
from tests.faults.rig import Rig, open_cluster_rig
from tests.support.processes import Deployment

pytestmark = pytest.mark.long


def test_every_event_and_list_outlives_failovers_and_a_migration(broker, topic, redis_cluster):
    with open_cluster_rig(broker, topic, redis_cluster) as rig:
        trainer, reader = rig.serve("train"), rig.serve("publish")
        rig.click()
        rig.settle(reader)

        with redis_cluster.migrating(rig.keys.head):
            rig.click()
            trainer.wait_for_log("keeps trying")
        rig.settle(reader)

        # One primary holds the model, and another only lists. Each loses its latest writes.
        model = redis_cluster.primary_of(rig.keys.head)
        lists = next(key for key in map(rig.keys.user, rig.users) if redis_cluster.primary_of(key) is not model)
        for key in lists, rig.keys.head:
            redis_cluster.cut_replica(key)
            rig.click()
            rig.settle(reader)
            redis_cluster.fail_over(key)
            rig.click(20)
            rig.settle(reader)
        assert "went back to an older state" in trainer.stderr
        rig.assert_as_calm()

        assert [trainer.stop(), reader.stop()] == [0, 0]
        assert "Traceback" not in trainer.stderr + reader.stderr


def test_shards_outlive_a_failover_and_a_migration(real_broker, topic, redis_cluster):
    real_broker.create_topic(topic, 4)
    with Rig(real_broker.brokers, topic, redis_cluster, None) as rig:
        users, left = [f"u{number}" for number in range(200)], set("abcde")
        rig.send([user for user in users[:30] for _ in left], [*left] * 30)  # so that every shard knows every item
        service, heads = rig.serve("run", settings={"scale.shards": 4}), [Keys(Settings(), s).head for s in range(4)]
        assert len({*map(redis_cluster.primary_of, heads)}) > 1

        def status():
            return json.loads(rig.run("status", "--json", "--redis", redis_cluster.url).stdout)  # a node that is up

        def click(item):
            rig.send(users[30:], [item] * len(users[30:]))
            left.remove(item)

        def settle():
            service.wait_for(lambda: rig.lists() == dict.fromkeys(users[30:], left))
            service.wait_for(lambda: status()["events"] == len(rig.users))

        click("a")
        settle()
        with redis_cluster.migrating(heads[0]):
            click("b")
        settle()
        redis_cluster.cut_replica(heads[1])
        click("c")
        settle()
        redis_cluster.fail_over(heads[1])
        click("d")
        settle()
        assert (service.stop(), status()["events"], status()["users"]) == (0, len(rig.users), len(users))


def test_the_commands_work_on_a_cluster_and_wait_for_a_migration(redis_cluster, tmp_path):
    (tmp_path / "log.csv").write_text("user,item\nu1,a\nu1,b\nu2,a\n")
    with Deployment("unused:1", "unused", redis_cluster.url) as deployment:
        deployment.run("backfill", tmp_path / "log.csv")
        head = Keys(Settings()).head
        source = redis_cluster.primary_of(head)
        source.call("CONFIG", "RESETSTAT")
        with redis_cluster.migrating(head):
            status = deployment.start("status", "--json")
            status.wait_for(lambda: re.search("TRYAGAIN|ASK", str(source.call("INFO", "errorstats"))))
        assert (status.wait(), json.loads(status.stdout)["events"]) == (0, 3)

        deployment.start("publish").wait_for(lambda: deployment.read_list("u2"))
        assert json.loads(deployment.run("recommend", "u2").stdout)["items"] == ["b"]
        assert "personal" in deployment.run("explain", "u2").stdout
        assert deployment.run("dead-letters").stdout == ""
        deployment.run("export", tmp_path / "items.npz")
        assert sorted(np.load(tmp_path / "items.npz")["item_ids"]) == ["a", "b"]
