"""Evicted users and items lose their lists, whether or not a reader was there to see them go."""

import numpy as np
import pytest

pytestmark = pytest.mark.long

LIMITS = {"limits.max_users": 200, "limits.max_items": 100}
REGULARS = [{"user": f"regular-{number % 20}", "item": f"i{number % 61}"} for number in range(200)]


def visitors(start, stop):
    return [{"user": f"visitor-{number}", "item": f"i{number // 10}"} for number in range(start, stop)]


def test_lists_leave_with_their_users(deployment, broker, tmp_path):
    broker.create_topic(deployment.topic, 1)
    trainer, reader = deployment.start("train", settings=LIMITS), deployment.start("publish")

    def settle(events):
        trainer.wait_for(lambda: trainer.events() == events and deployment.status()["events"] == events)
        users = deployment.status()["users"]
        assert 180 <= users <= 200
        return lambda: len(deployment.redis.keys("bpr:user:*")) == users

    deployment.produce(REGULARS + visitors(0, 100))
    reader.wait_for(lambda: deployment.read_list("visitor-99"))
    deployment.produce(visitors(100, 1000))
    is_tidy = settle(1200)
    reader.wait_for(lambda: deployment.read_list("visitor-999") and is_tidy())
    assert deployment.read_list("visitor-99") is None
    assert reader.stop() == 0

    deployment.produce(visitors(1000, 2000))
    is_tidy, reader = settle(2200), deployment.start("publish")
    reader.wait_for(lambda: deployment.read_list("visitor-1999") and is_tidy())
    assert deployment.read_list("visitor-999") is None
    assert all(deployment.read_list(f"regular-{number}") for number in range(20))

    deployment.run("export", tmp_path / "items.npz")
    with np.load(tmp_path / "items.npz") as arrays:
        assert len(set(arrays["item_ids"]) - {""}) == len(arrays["item_factors"]) == deployment.status()["items"] <= 100
        similar = {f"bpr:similar:{item}".encode() for item in arrays["item_ids"]}
    reader.wait_for(lambda: set(deployment.redis.keys("bpr:similar:*")) == similar)
