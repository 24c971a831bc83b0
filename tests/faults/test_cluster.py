"""The real services and commands on a Redis Cluster, through failovers and a slot's migration."""

from tests.faults.rig import open_cluster_rig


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
            rig.redis.nodes_manager.initialize()
            rig.click(20)
            rig.settle(reader)
        assert "went back to an older state" in trainer.stderr
        rig.assert_as_calm()

        assert [trainer.stop(), reader.stop()] == [0, 0]
        assert "Traceback" not in trainer.stderr + reader.stderr
