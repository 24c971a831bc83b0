"""A trainer on a cluster of three real brokers, of which one is lost."""

import time

import pytest

from bpr_stream.errors import ServerError
from tests.support.kafka import ensure_jars, three_brokers
from tests.support.processes import Deployment, wait_for
from tests.support.topics import clicks

pytestmark = pytest.mark.long

PROMISED_SECONDS = 20
HIDES = 'bpr_orders_total{op="hide"}'


@pytest.fixture(scope="module")
def nodes():
    try:
        ensure_jars()
    except ServerError as obstacle:
        pytest.skip(f"needs brokers of its own, but {obstacle}")
    with three_brokers() as nodes:
        yield nodes


def is_in_sync(node, deployment):
    topics = node._admin().list_topics(timeout=30).topics
    ours = [topics[name] for name in (deployment.topic, f"{deployment.topic}.control")]
    return all(len(partition.isrs) == 3 for topic in ours for partition in topic.partitions.values())


def test_events_and_control_messages_flow_again_whichever_broker_is_killed(nodes, topic, redis_url):
    nodes[0].create_topic(topic, 3)
    with Deployment(",".join(node.brokers for node in nodes), topic, redis_url) as deployment:
        deployment.produce(clicks(0, 100))
        trainer = deployment.start("train")
        trainer.wait_for(
            lambda: trainer.events() == 100 and deployment.redis.hexists("bpr:model:{default:0}:head", "manifest")
        )
        deployment.run("hide", "i0")
        for turn, node in enumerate(nodes, 1):
            wait_for(lambda node=node: is_in_sync(node, deployment), pause=0.5)
            node.kill()
            killed_at = time.monotonic()
            with deployment.command("hide", f"i{turn}") as hide:
                deployment.produce(clicks(100 * turn, 100 * turn + 100))
                trainer.wait_for(lambda n=turn + 1: trainer.events() == 100 * n and trainer.metric(HIDES) == n)
                assert time.monotonic() - killed_at < PROMISED_SECONDS
                assert hide.wait() == 0
            node.start()
        assert trainer.stop() == 0
        assert (deployment.status()["events"], deployment.status()["orders"]) == (400, 4)
