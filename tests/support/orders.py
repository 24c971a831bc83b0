"""Segment's messages about orders, and a real trainer that reads them from a list in place of Kafka."""

import itertools
import json
import time

from prometheus_client import CollectorRegistry

from bpr_stream.events.mapper import Mapper
from bpr_stream.records import Record
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.trainer.inputs import Topics
from bpr_stream.services.trainer.service import Trainer
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.connection import connect
from bpr_stream.store.experiments import read_outcomes
from bpr_stream.store.keys import Keys
from bpr_stream.store.stored_model import StoredModel
from tests.faults.simulation.parts import Source

NOW_MS = 1_790_000_000_000


def track(user, event, *items, message_id=None, **properties):
    properties["products"] = [item if isinstance(item, dict) else {"product_id": item} for item in items]
    return {"type": "track", "userId": user, "event": event, "messageId": message_id, "properties": properties}


def view(user, item="mug", **more):
    return track(user, "Product Viewed", item, **more)


def order(user, order_id, total, *items, **more):
    return track(user, "Order Completed", *(items or ["mug"]), order_id=order_id, total=total, **more)


def refund(user, order_id, total, *items, **more):
    return track(user, "Order Refunded", *items, order_id=order_id, total=total, **more)


def login(user, cookie):
    return {"type": "identify", "userId": user, "anonymousId": cookie}


def records_of(messages, time_ms=NOW_MS, start=0):
    return [Record(time_ms, 0, offset, json.dumps(each).encode()) for offset, each in enumerate(messages, start)]


def mapped(*messages, preset="segment", **events):
    return Mapper(Settings.parse({"events": {"preset": preset} | events})).map(records_of(messages))


class ListTrainer:
    """The topics outlive each trainer, as Kafka's do."""

    def __init__(self, redis_url, events, batch_size=1000, prefix="bpr", **sections):
        redis = {"url": redis_url, "prefix": prefix}
        self.settings = Settings.parse({"redis": redis, "events": events} | sections)
        self.client = connect(self.settings)
        self.relay = None
        self._batch_size = batch_size
        self._events = []
        self._control = []
        self.restart()

    def restart(self):
        """As after a crash: the trainer before saves nothing more."""
        self._sources = [
            Source("events", lambda: self._events, lambda: self._batch_size),
            Source("events.control", lambda: self._control, lambda: 1000),
        ]
        self.registry = CollectorRegistry()
        topics = Topics(*self._sources, self.relay)
        self.trainer = Trainer(self.settings, self.client, lambda _: topics, TrainerMetrics(self.registry))

    def produce(self, *messages, time_ms=NOW_MS):
        self._events += records_of(messages, time_ms, len(self._events))

    def send(self, *messages, time_ms=NOW_MS):
        self.produce(*messages, time_ms=time_ms)
        self._catch_up()

    def control(self, message, time_ms=NOW_MS):
        self._control += records_of([message], time_ms, len(self._control))
        self._catch_up()

    def start_experiment(self):
        start = {"op": "start_experiment", "experiment": "trial", "arms": {"model": 1, "popular": 1}, "goal": "value"}
        self.control(start, NOW_MS - 60_000)

    def save(self):
        """Returns what a new trainer would load."""
        self.trainer.finish()
        self.restart()
        checkpoints = Checkpoints(self.client, Keys(self.settings))
        return TrainerState(self.settings, checkpoints, checkpoints.manifest())

    def outcomes(self):
        self.save()
        return read_outcomes(StoredModel(self.client, self.settings), "trial")

    def _catch_up(self):
        """Idle steps take microseconds, so their number alone would not outlast the wait for the next control poll."""
        deadline = time.monotonic() + 2
        for steps in itertools.count():
            self.trainer.step()
            is_caught_up = self.trainer.problem != "starting" and not any(source.lag() for source in self._sources)
            if is_caught_up or (steps > 10_000 and time.monotonic() > deadline):
                break
        self.trainer.step()
