"""Trainers, as processes, through a restart of the broker and at gaps in their topics."""

import math
import os
import signal
from contextlib import ExitStack

import pytest

from tests.support.processes import Deployment
from tests.support.topics import clicks

pytestmark = pytest.mark.long

ONLY_AT_EXIT = {"checkpoint.interval_seconds": 3600}
LAG = "bpr_consumer_lag_events"


@pytest.fixture
def deploy(local_broker, topic, redis_url):
    """Gives a running trainer, with a topic and a prefix of its own, and 100 events to learn."""
    with ExitStack() as stack:

        def deploy(name):
            deployment = stack.enter_context(Deployment(local_broker.brokers, f"{topic}-{name}", redis_url, name))
            local_broker.create_topic(deployment.topic, 1)
            deployment.produce(clicks(0, 100))
            return deployment, deployment.start("train", settings=ONLY_AT_EXIT)

        yield deploy


def learns(trainer, count):
    trainer.wait_for(lambda: trainer.events() >= count and trainer.metric(LAG) == 0 and trainer.is_ready())
    assert trainer.events() == count


def check_stop(trainer, text):
    assert trainer.wait() == 1
    assert "Traceback" not in trainer.stderr
    message = trainer.stderr.splitlines()[-1]
    assert text in message
    assert "--accept-gap" in message


def test_an_outage_shows_and_learning_resumes_unless_the_broker_lost_records(deploy, local_broker):
    (steady, running), (late, stopped), (cut, caught_up), (regrown, paused) = map(deploy, "abcd")
    learns(running, 100)
    learns(stopped, 100)
    assert stopped.stop() == 0
    sizes = {each.topic: local_broker.segment(each.topic, 0).stat().st_size for each in (cut, regrown)}
    for deployment, trainer in (cut, caught_up), (regrown, paused):
        deployment.produce(clicks(100, 130))
        learns(trainer, 130)
    paused.send_signal(signal.SIGSTOP)

    local_broker.stop()
    try:
        started = late.start("run")
        for name, size in sizes.items():
            os.truncate(local_broker.segment(name, 0), size)
        for trainer in running, started:
            trainer.wait_for(lambda trainer=trainer: "Kafka at" in trainer.get("/readyz")[1])
            trainer.wait_for(lambda trainer=trainer: math.isnan(trainer.metric(LAG)))
            assert [trainer.get(route)[0] for route in ("/healthz", "/readyz")] == [200, 503]
            assert trainer.metric("bpr_kafka_up") == 0
        started.wait_for(lambda: late.read_list("u7"))
    finally:
        local_broker.start()

    for deployment in steady, late, regrown:
        deployment.produce(clicks(200, 250))
    paused.send_signal(signal.SIGCONT)
    learns(running, 150)
    learns(started, 50)
    running.wait_for(lambda: running.metric("bpr_kafka_up") == 1)  # it is set at the end of the trainer's turn
    assert running.stderr.count("keeps trying") == 1
    for trainer in caught_up, paused:
        check_stop(trainer, "missing 30 records (30 in partition 0) from its end")
    assert cut.status()["events"] == 130


def test_a_gap_stops_the_trainer_with_its_work_saved_until_the_flag_accepts_it(deploy, local_broker):
    deployment, trainer = deploy("bpr")
    learns(trainer, 100)
    local_broker.delete_topic(deployment.topic)
    trainer.wait_for(lambda: "no longer has the topic" in trainer.get("/readyz")[1])
    local_broker.create_topic(deployment.topic, 1)
    check_stop(trainer, "re-created")

    trainer = deployment.start("train", "--accept-gap")
    trainer.wait_for_log("accepts the gap")
    assert trainer.stop() == 0

    # The acceptance was stored, though nothing was learned: the next gap is another one.
    deployment.produce(clicks(100, 200))
    local_broker.expire(deployment.topic, 0, before=60)
    check_stop(deployment.start("run"), "missing 60 records")
    trainer = deployment.start("run", "--accept-gap")
    learns(trainer, 40)
    assert trainer.stop() == 0
    status = deployment.status()
    assert (status["events"], status["items"]) == (140, 140)
