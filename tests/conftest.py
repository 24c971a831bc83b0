"""Fixtures for the whole suite: a Kafka broker, a Redis server and the real logs."""

import uuid

import hypothesis
import pytest
import redis

from bpr_stream.demo.embedded import EmbeddedKafka, EmbeddedRedis
from bpr_stream.errors import ServerError
from tests.support import containers, kafka
from tests.support.cluster import Cluster
from tests.support.data import NO_DATA, find_data_dir

pytest_plugins = ["tests.support.browser", "tests.support.long", "tests.support.skips", "tests.support.workers"]

# No deadline, because the first example may have to wait for numba to compile.
hypothesis.settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
hypothesis.settings.load_profile("quick")

BROKER_USED = pytest.StashKey[str]()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    if description := getattr(node, "workeroutput", {}).get("broker"):
        node.config.stash[BROKER_USED] = description


def pytest_addoption(parser):
    parser.addoption("--examples", default="python", help="languages of examples/ to run, with commas; or `all`")


def pytest_configure():
    containers.check_choice()


def pytest_terminal_summary(terminalreporter, config):
    if BROKER_USED in config.stash:
        terminalreporter.line(f"Kafka broker: {config.stash[BROKER_USED]}")


@pytest.fixture(scope="session")
def broker(pytestconfig):
    """Apache Kafka as a process, or a container if those are chosen; else the embedded broker. Each worker has its own.

    Use `brokers` and `create_topic`.
    """
    if containers.are_chosen():
        server, description = containers.ContainerKafka(), f"{containers.image('kafka')} in a container"
    else:
        try:
            kafka.ensure_jars()
        except ServerError as obstacle:
            server, description = EmbeddedKafka(), f"embedded (librdkafka's mock cluster), because {obstacle}"
        else:
            server, description = kafka.ApacheKafka(), f"Apache Kafka {kafka.VERSION}"
    pytestconfig.stash[BROKER_USED] = description
    getattr(pytestconfig, "workeroutput", {})["broker"] = description
    with server:
        yield server


@pytest.fixture(scope="session")
def real_broker(broker, pytestconfig):
    """The same broker, for tests that need Apache Kafka. A test that stops it must start it again."""
    if not isinstance(broker, kafka.ApacheKafka):
        pytest.skip(f"needs a real broker; this one is {pytestconfig.stash[BROKER_USED]}")
    return broker


@pytest.fixture(scope="session")
def local_broker(broker):
    """Apache Kafka as a process, for tests that touch its files."""
    if type(broker) is kafka.ApacheKafka:
        yield broker
        return
    try:
        kafka.ensure_jars()
    except ServerError as obstacle:
        pytest.skip(f"needs the broker's files, but {obstacle}")
    with kafka.ApacheKafka() as server:
        yield server


@pytest.fixture
def topic():
    """A name that no topic has yet."""
    return f"events-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def redis_server(pytestconfig):
    """The worker's shared server. A test that stops or reconfigures Redis should run its own EmbeddedRedis."""

    def announce(message):
        with pytestconfig.pluginmanager.get_plugin("capturemanager").global_and_fixture_disabled():
            print(f"\n{message}")

    with containers.ContainerRedis() if containers.are_chosen() else EmbeddedRedis(announce=announce) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """The address of the shared server, emptied for this test."""
    with redis.Redis.from_url(redis_server.url) as client:
        client.flushall()
    return redis_server.url


@pytest.fixture(scope="session")
def _cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def redis_cluster(_cluster):
    """The worker's Redis Cluster, whole and emptied for this test, which may fail it over and move its slots."""
    _cluster.reset()
    return _cluster


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real logs."""
    return find_data_dir() or pytest.skip(NO_DATA)
