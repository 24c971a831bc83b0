"""The small shop as a model in Redis, with its lists as a real reader publishes them."""

import time
from dataclasses import replace

import numpy as np
from prometheus_client import CollectorRegistry

from bpr_stream.events.item_checker import ItemChecker
from bpr_stream.model.control import update_items
from bpr_stream.records import Events
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader


def stock(stored, items, removed=()):
    """Change the catalogue, and tell readers through the feed."""
    model = stored.state.model
    checker = ItemChecker(stored.settings, model.catalogue)
    updates = [checker.check(item["item"], item) for item in items] + [checker.check(each, None) for each in removed]
    stored.pass_on(update_items(model, updates, checker.types))


def learn(stored, users, items, markets=()):
    count = len(users)
    events = Events(users, items, np.ones(count, np.float32), np.zeros(count, bool), np.zeros(count, np.int64))
    now = int(time.time())
    stored.pass_on(stored.state.model.admit(replace(events, markets=markets), now), now)


def publish(stored, keys):
    """Take a checkpoint, and run a new reader until these keys exist."""
    stored.commit()
    reader = Reader(stored.settings, stored.client, ReaderMetrics(CollectorRegistry()))
    deadline = time.monotonic() + 300  # it may have to compile
    while missing := [key for key in keys if not stored.client.exists(key)]:
        assert time.monotonic() < deadline, f"The reader did not write {missing}."
        reader.step()
    reader.finish()
