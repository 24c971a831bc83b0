"""The order in which a backlog over many partitions reaches the trainer."""

import json
from collections import Counter

import pytest

from bpr_stream.kafka import consumer
from tests.support.topics import Topic, fill_by_producer, fill_by_send, read

pytestmark = pytest.mark.long

EVENTS = 30_000


@pytest.mark.parametrize("fill", [fill_by_send, fill_by_producer])
def test_no_event_moves_further_than_those_of_its_millisecond(real_broker, topic, monkeypatch, fill):
    # Small fetches and buffers make this backlog behave as a long one: partitions arrive in runs, and are paused.
    monkeypatch.setattr(consumer, "_BUFFERED_RECORDS", 1)
    monkeypatch.setattr(consumer, "_LAG_WAIT_SECONDS", 120)
    real_broker.create_topic(topic, 8)
    with Topic(real_broker, topic) as events:
        fill(events, [f"u{row % 997}" for row in range(EVENTS)], ["item"] * EVENTS)
        small = {"max.partition.fetch.bytes": 1, "fetch.max.bytes": 1000, "message.max.bytes": 1000}
        events.settings = events.settings.replace({"kafka.options": small})
        records = read(events.reader(), EVENTS, decode=lambda record: record)

    rows, times = [int(json.loads(each.value)["event"]) for each in records], [each.time_ms for each in records]
    assert sorted(rows) == [*range(EVENTS)]
    assert times == sorted(times)
    assert max(abs(place - row) for place, row in enumerate(rows)) < max(Counter(times).values())
