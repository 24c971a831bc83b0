"""Starting, stopping and restarting the services, and what they make of awkward topics."""

import json
import signal
from collections import Counter

import numpy as np
import pytest

ONLY_AT_EXIT = {"checkpoint.interval_seconds": 3600}


def clicks(start, stop):
    return [{"user": f"u{number % 50}", "item": f"i{number % 61}"} for number in range(start, stop)]


@pytest.mark.long
def test_a_signal_checkpoints_and_a_restart_counts_nothing_twice(deployment, broker):
    broker.create_topic(deployment.topic, 3)
    for start, number in (0, signal.SIGTERM), (300, signal.SIGINT):
        deployment.produce(clicks(start, start + 300))
        service = deployment.start("run", settings=ONLY_AT_EXIT)
        service.wait_for(lambda service=service: service.events() >= 300 and deployment.read_list("u7"))
        assert deployment.status()["events"] == start
        assert service.stop(number) == 0
        assert service.stdout == ""
        assert "Traceback" not in service.stderr
        status = deployment.status()
        assert (status["events"], status["users"], status["items"]) == (start + 300, 50, 61)
        assert sum(status["topics"][deployment.topic]["offsets"].values()) == start + 300


@pytest.mark.long
def test_the_reader_waits_for_a_model_and_the_trainer_for_its_topic(deployment, broker):
    reader = deployment.start("publish")
    reader.wait_for_log("waits for a trainer")
    assert [reader.get(route)[0] for route in ("/healthz", "/readyz")] == [200, 503]

    trainer = deployment.start("train")
    if hasattr(broker, "stop"):  # the embedded broker creates any topic that it is asked about
        trainer.wait_for_log("does not exist yet")
    assert deployment.read_list() is None
    deployment.produce(clicks(0, 100))
    assert reader.wait_for(lambda: deployment.read_list("u7"))["source"] == "personal"
    trainer.wait_for(lambda: trainer.events() == 100)
    assert reader.is_ready()
    assert [reader.stop(signal.SIGINT), trainer.stop(signal.SIGINT)] == [0, 0]


@pytest.mark.long
def test_fixed_settings_stay_with_the_model(deployment, broker, tmp_path):
    broker.create_topic(deployment.topic, 1)
    deployment.produce(clicks(0, 100))
    first = deployment.start("run", settings={"model.kind": "mf", "model.factors": 12})
    first.wait_for(lambda: first.events() == 100 and deployment.read_list("u7"))

    refused = deployment.run("train", settings={"model.factors": 64}, check=False)
    assert refused.returncode == 1
    [line] = refused.stderr.splitlines()
    assert "model.factors=12" in line
    assert first.metric("bpr_trainer_active") == 1
    assert first.stop() == 0

    deployment.produce([{"user": "zoë", "item": "茶/007"}])
    second = deployment.start("run")
    assert len(second.wait_for(lambda: deployment.read_list("zoë"))["items"]) == 20
    assert second.stop() == 0
    status = deployment.status()
    assert (status["events"], status["settings"]["model.kind"]) == (101, "mf")
    deployment.run("export", tmp_path / "items.npz")
    with np.load(tmp_path / "items.npz") as arrays:
        assert arrays["item_factors"].shape == (62, 12)
        assert "茶/007" in arrays["item_ids"]


@pytest.mark.long
def test_unreadable_messages_are_counted_kept_and_passed(deployment, broker):
    bad = [b"not json", b"\xff\xfe", b"", b"[1]", {"user": "u"}, {"item": "i"}, {"user": "u", "item": "x" * 257}]
    bad.append({"user": "u", "item": "i", "timestamp": "yesterday"})
    broker.create_topic(deployment.topic, 1)
    deployment.produce([{"user": "007", "item": "a"}, *bad, None, None, {"user": 7, "item": "b"}])
    service = deployment.start("run")
    assert service.wait_for(lambda: deployment.read_list("7"))["items"] == ["a"]
    service.wait_for(lambda: (deployment.read_list("007") or {}).get("items") == ["b"])
    assert [service.events(each) for each in ("learned", "ignored", "rejected")] == [2, 2, len(bad)]
    assert service.stop() == 0

    status = deployment.status()
    assert (status["events"], status["ignored"], status["rejected"], status["users"]) == (2, 2, len(bad), 2)
    [key] = deployment.redis.keys("bpr:*:dead-letters")
    letters = [json.loads(letter) for letter in reversed(deployment.redis.lrange(key, 0, -1))]
    assert [letter["offset"] for letter in letters] == list(range(1, len(bad) + 1))
    assert letters[0].items() >= {"topic": deployment.topic, "partition": 0, "value": "not json"}.items()
    assert Counter(letter["reason"] for letter in letters) == status["reasons"]


@pytest.mark.long
def test_a_catalogue_of_one_item_leaves_only_the_trending_list(deployment, broker):
    broker.create_topic(deployment.topic, 1)
    deployment.produce([{"user": f"u{number % 5}", "item": "only"} for number in range(200)])
    service = deployment.start("run")
    service.wait_for(lambda: service.metric("bpr_reader_events") == 200 and deployment.read_list())
    assert deployment.read_list()["items"] == ["only"]
    assert deployment.redis.keys("bpr:user:*") == []

    deployment.produce([{"user": "other", "item": "second"}])
    assert service.wait_for(lambda: deployment.read_list("u0"))["items"] == ["second"]
    assert service.stop() == 0


@pytest.mark.long
def test_a_trainer_that_is_stopped_while_compiling_claims_nothing(deployment, tmp_path):
    trainer = deployment.start("train", env={"NUMBA_CACHE_DIR": tmp_path})
    trainer.wait_for_log("compiling")
    assert [trainer.get(route)[0] for route in ("/healthz", "/readyz")] == [200, 503]
    assert trainer.stop() == 0
    assert "Traceback" not in trainer.stderr
    assert deployment.redis.keys() == []
