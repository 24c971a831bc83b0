"""A stop ends within ten seconds, whatever is down."""

import signal
import time

import pytest

from bpr_stream.demo.embedded import EmbeddedRedis
from tests.support.processes import Deployment
from tests.support.topics import clicks

pytestmark = pytest.mark.long

PROMISED_SECONDS = 10


def stop_all(*processes):
    for process in processes:
        process.send_signal(signal.SIGTERM)
    deadline = time.monotonic() + PROMISED_SECONDS
    return [process.wait(deadline - time.monotonic()) for process in processes]


def test_with_a_commit_in_flight_to_a_broker_that_then_dies(local_broker, topic):
    local_broker.create_topic(topic, 2)
    with (
        EmbeddedRedis() as server,
        Deployment(local_broker.brokers, topic, server.url) as plain,
        Deployment(local_broker.brokers, topic, server.url, "sharded") as sharded,
    ):
        plain.produce(clicks(0, 100))
        services = [plain.start("run", settings={"checkpoint.interval_seconds": 2})]
        services.append(sharded.start("train", settings={"scale.shards": 2}))
        sender = plain.enter_context(plain.command("send", "--shop", 200))
        for service in services:
            service.wait_for(service.is_ready)
        services[0].wait_for(lambda: services[0].events() > 200)
        local_broker.freeze()
        try:
            time.sleep(3)
            local_broker.kill()
            server.stop()
            *statuses, sent = stop_all(*services, sender)
        finally:
            local_broker.kill()
            local_broker.start()
        assert (statuses, sent) == ([0, 0], 1)
        assert not any("Stopping without" in service.stderr for service in services)


def test_with_a_redis_that_never_answers(broker, topic):
    broker.create_topic(topic, 1)
    with EmbeddedRedis() as server, Deployment(broker.brokers, topic, f"{server.url}?socket_timeout=600") as deployment:
        deployment.produce(clicks(0, 100))
        service = deployment.start("run")
        service.wait_for(lambda: deployment.read_list("u7"))
        deployment.redis.client_pause(60_000)
        assert stop_all(service) == [0]
        assert "Stopping without the work that is not yet saved" in service.stderr
