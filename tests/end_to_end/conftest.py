import pytest

from tests.support.processes import Deployment


@pytest.fixture
def deployment(broker, topic, redis_url):
    """An empty Redis and a topic that does not exist yet."""
    with Deployment(broker.brokers, topic, redis_url) as deployment:
        yield deployment
