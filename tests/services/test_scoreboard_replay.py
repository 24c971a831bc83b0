"""The real trainer and reader on a paced replay, by a simulated clock."""

import json

import numpy as np
import pytest
import redis
from prometheus_client import CollectorRegistry

from bpr_stream.demo.shop import shop_events
from bpr_stream.evaluate.comparison import compare
from bpr_stream.evaluate.log import read_log
from bpr_stream.records import Record
from bpr_stream.services.metrics import ReaderMetrics, TrainerMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.services.trainer.inputs import Topics
from bpr_stream.services.trainer.service import Trainer
from bpr_stream.settings import Settings
from tests.faults.simulation.parts import Clock, Source

pytestmark = pytest.mark.long

EVENTS, BACKLOG, LATER = 2500, 500, 1000  # `evaluate` scores nothing in the first fifth


def test_it_agrees_with_evaluate_and_shows_a_reader_that_has_stopped(redis_url):
    events, settings, records = shop_events(EVENTS + LATER, shoppers=400), Settings(), []
    client, clock, registry = redis.Redis.from_url(redis_url), Clock(), CollectorRegistry()
    topics = Topics(Source("events", lambda: records, lambda: EVENTS), Source("events.control", list, int), None)
    trainer = Trainer(settings, client, lambda _: topics, TrainerMetrics(registry), clock)
    reader = Reader(settings, client, ReaderMetrics(registry), clock)

    def counts():
        hits = [registry.get_sample_value("bpr_served_hits_total", {"list": name}) for name in ("served", "trending")]
        return np.array([registry.get_sample_value("bpr_served_trials_total"), *hits])

    def play(stop, services, size=4, age_seconds=0):
        before = counts()
        while len(records) < stop:
            for offset in range(len(records), len(records) + size):
                value = json.dumps({"user": events.users[offset], "item": events.items[offset]}).encode()
                records.append(Record(int(1000 * (clock.now - age_seconds)), 0, offset, value, "events"))
            for service in services:
                service.step()
            clock.now += size / 50
        return counts() - before

    assert not play(BACKLOG, [trainer, reader], BACKLOG, age_seconds=60).any()

    trials, served, trending = play(EVENTS, [trainer, reader])
    evaluated = compare(read_log([events[:EVENTS]], True, settings), settings, {}, lambda _: None)
    assert trials == evaluated.trials.scorable
    recall = evaluated.summary.methods["bpr-stream"].recall
    assert served / trials == pytest.approx(recall, abs=2 * np.sqrt(recall * (1 - recall) / trials))
    assert served > 2 * trending

    later_trials, later_served, _ = play(EVENTS + LATER, [trainer], size=20)
    assert later_served / later_trials < recall - 4 * np.sqrt(recall * (1 - recall) / later_trials)
