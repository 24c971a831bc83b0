"""A topic of the real broker, written and read in this process."""

import json
from contextlib import ExitStack, closing

import numpy as np
from confluent_kafka import Producer

from bpr_stream.kafka.consumer import TopicReader
from bpr_stream.kafka.producer import EventProducer
from bpr_stream.records import RawEvents
from bpr_stream.settings import Settings
from tests.support.processes import TIMEOUT_SECONDS, wait_for


def clicks(start, stop):
    return [{"user": f"u{number % 50}", "item": f"i{number}"} for number in range(start, stop)]


class Topic(ExitStack):
    def __init__(self, broker, name):
        super().__init__()
        self.broker, self.name = broker, name
        self.settings = Settings.parse({"kafka": {"brokers": broker.brokers, "topic": name}})

    def producer(self, **options):
        options = {key.replace("_", "."): value for key, value in options.items()}
        return Producer(
            {"bootstrap.servers": self.broker.brokers, "enable.idempotence": True, "log_level": 0} | options
        )

    def write(self, partition, numbers, producer=None):
        """Each record's value is its number."""
        producer = self.producer() if producer is None else producer
        for number in numbers:
            producer.produce(self.name, str(number), partition=partition)
        assert producer.flush(TIMEOUT_SECONDS) == 0

    def reader(self, places=None, accept_gap=False, **options):
        reader = self.enter_context(closing(TopicReader(self.settings, accept_gap, **options)))
        reader.seek(places or {})
        return reader


def read(reader, count, into=None, decode=lambda record: int(record.value)):
    """The decoded values of the next records, once there are `count` or more and the lag is zero."""
    values = [] if into is None else into

    def is_done():
        while records := reader.poll(0.01):
            values.extend(map(decode, records))
        return len(values) >= count and reader.lag() == 0

    wait_for(is_done, 60, lambda: f"Read {len(values)}; the lag is {reader.lag()}; {reader.outage}")
    return values


def fill_by_send(topic, users, items):
    """With the producer behind `send`. Each event's type is its row."""
    producer, rows = EventProducer(topic.settings), [str(row) for row in range(len(users))]
    producer.send(RawEvents(users, items, rows, np.zeros(len(users), np.int64)), with_times=False)
    producer.flush()


def fill_by_producer(topic, users, items):
    """With librdkafka's own partitioner and record times, as fast as they go."""
    producer = topic.producer(queue_buffering_max_messages=0)
    values = [json.dumps({"user": users[row], "item": items[row], "event": row}) for row in range(len(users))]
    for user, value in zip(users, values, strict=True):
        producer.produce(topic.name, value, user)
    assert producer.flush(TIMEOUT_SECONDS) == 0


def backlog_order(topic, count):
    """The rows of a filled topic as the trainer gets them, and as they are in one partition after another."""
    records = read(
        topic.reader(), count, decode=lambda record: (record.partition, int(json.loads(record.value)["event"]))
    )
    return [row for _, row in records], [row for _, row in sorted(records)]
