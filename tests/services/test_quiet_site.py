"""What an event costs in refreshed lists, on a simulated clock."""

import gc
import json
import weakref

from prometheus_client import CollectorRegistry

from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.store.replica import Replica
from tests.faults.simulation.parts import Client, Clock
from tests.support.models import stream
from tests.support.stored import CONSUMED_AT, Stored


class Site:
    def __init__(self, url):
        self.stored, self.clock, self.metrics = (
            Stored(url, {"lists": {"ttl_seconds": 10**9}}),
            Clock(),
            ReaderMetrics(CollectorRegistry()),
        )
        self.clock.now, self.calls = CONSUMED_AT, 0
        self.stored.learn(*stream(20_000, users=3000, items=1500))
        self.stored.commit()
        self.reader = Reader(
            self.stored.settings, Client(self.stored.client, self.clock, self._count), self.metrics, self.clock
        )
        self.settle()

    def _count(self, send):
        self.calls += 1
        return send()

    def settle(self):
        self.reader.step()
        while self.reader._loop._scheduler.idle_seconds() < 10:
            self.clock.now += 0.01
            self.reader.step()

    @property
    def refreshed(self):
        return self.metrics.swept._value.get() + self.metrics.similar._value.get()


def test_a_few_events_refresh_few_lists_and_many_refresh_all(redis_url):
    site = Site(redis_url)
    stored, before = site.stored, site.refreshed
    for user, item in zip(*stream(40, users=3000, items=1500, seed=1), strict=True):
        stored.feed([user], [item])
        site.settle()
        assert item not in json.loads(stored.client.get(stored.keys.user(user)))["items"]
    assert 0 < site.refreshed - before < 50 * 40

    started_at = site.clock.now = site.clock.now + 1
    stored.feed(*stream(2000, users=3000, items=1500, seed=2))
    site.settle()
    lists = stored.client.mget(stored.client.keys(stored.keys.user("*")))
    assert min(json.loads(each)["updated_at"] for each in lists) >= started_at - 0.001


def test_an_idle_reader_checks_redis_only_every_few_seconds(redis_url):
    site = Site(redis_url)
    for second in range(35):
        site.calls = site.calls if second != 5 else 0
        site.clock.now += 1
        site.reader.step()
    # A read of the feed for each second, a check and a mark for every three, and for every two a look at the settings
    # and the promotion. The reader names its connection once.
    assert site.calls <= 30 + 2 * 10 + 2 * 15 + 1


def test_a_reader_lets_go_of_its_copy_before_it_loads_another(redis_url, monkeypatch):
    """With no help from the garbage collector, which may not come by for a long time."""
    site, load, held = Site(redis_url), Replica.__init__, []
    old = weakref.ref(site.reader._loop._replica.model)
    monkeypatch.setattr(Replica, "__init__", lambda *arguments: (held.append(old()), load(*arguments))[1])
    Stored(redis_url)  # another trainer
    gc.disable()
    try:
        site.reader.step(), site.reader.step()
    finally:
        gc.enable()
    assert held == [None]
