"""A shop's model in Redis and its reader, with a clock that the tests move."""

import json

import pytest
from prometheus_client import CollectorRegistry

from bpr_stream.events.item_checker import ItemChecker
from bpr_stream.model.control import update_items
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from tests.support.models import stream
from tests.support.shop import NOW, catalogue
from tests.support.stored import Stored


class Site:
    """A model of 100 users and 400 items, and a reader that is stepped by hand."""

    def __init__(self, url, lists, with_catalogue=True, **sections):
        self.stored = Stored(url, {"lists": {"sweep_cpu_share": 0} | lists, **sections})
        self.client, self.items, self.seconds = self.stored.client, {}, 0.0
        if with_catalogue:
            self.update(*catalogue())
        self.stored.learn(*stream(3000, users=100, items=300))
        self.stored.commit()
        self.start_reader()

    def time(self):
        return NOW + self.seconds

    def monotonic(self):
        return self.time()  # never below 0, as a real one

    def start_reader(self, lists=None):
        settings = self.stored.settings
        if lists is not None:
            settings = settings.parse(
                settings.model_dump(exclude_unset=True) | {"lists": {"sweep_cpu_share": 0} | lists}
            )
        self.registry = CollectorRegistry()
        self.reader = Reader(settings, self.client, ReaderMetrics(self.registry), self)
        self.settle()

    def settle(self):
        """Until the reader has had nothing to do for a while."""
        for _ in range(2):
            self.seconds += 1.5
            for _ in range(1000):
                self.reader.step()
                self.seconds += 0.001
                if self.reader._loop._scheduler.idle_seconds():
                    break
            else:
                pytest.fail("The reader never comes to rest.")

    def update(self, *items, removed=()):
        model = self.stored.state.model
        checker = ItemChecker(self.stored.settings, model.catalogue)
        updates = [checker.check(item["item"], item) for item in items] + [
            checker.check(each, None) for each in removed
        ]
        self.stored.pass_on(update_items(model, updates, checker.types))
        self.items = {key: item for key, item in self.items.items() if key not in removed}
        self.items |= {item["item"]: item for item in items}

    def change(self, item, **fields):
        self.update(self.items[item] | fields)

    def lists(self, start="bpr:user:"):
        keys = self.client.keys(f"{start}*")
        values = self.client.mget(keys) if keys else []
        return {key.decode().removeprefix(start): json.loads(value) for key, value in zip(keys, values, strict=True)}

    def holders(self, item, start="bpr:user:"):
        return {owner for owner, value in self.lists(start).items() if item in value["items"]}

    def everywhere(self, item):
        starts = ("bpr:user:", "bpr:trending", "bpr:similar:", "bpr:list:", "bpr:market:")
        return sum(len(self.holders(item, start)) for start in starts)

    def bestseller(self):
        return self.lists("bpr:trending")[""]["items"][0]

    def metric(self, name, **labels):
        return self.registry.get_sample_value(name, labels)


def rewritten(before, after):
    return {owner for owner, value in after.items() if value != before.get(owner)}
