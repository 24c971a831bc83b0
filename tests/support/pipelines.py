"""A trainer's pipeline on topics in memory and a real Redis, stepped by hand."""

import json

from prometheus_client import CollectorRegistry

from bpr_stream.events.control import as_message
from bpr_stream.explain.history import account_of, history_of
from bpr_stream.kafka.ranges import Ranges
from bpr_stream.records import NO_ROW, ControlOp, PartitionEnd, Record, TopicOffsets
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.trainer.inputs import Topics, TrainerInputs
from bpr_stream.services.trainer.pipeline import Pipeline
from tests.support.stored import Stored

SEGMENT = {"preset": "segment", "merge_identities": True}


class Kafka:
    """One partition of events for each shard, the control topic, and a clock that each record moves by a second."""

    def __init__(self, partitions=1):
        self.now = 4e9
        self.events = [[] for _ in range(partitions)]
        self.control = []
        self.first_offset = 0

    def time(self):
        return self.now

    monotonic = time

    def produce(self, message, partition=0, ahead_seconds=0):
        self.now += 1
        records = self.events[partition]
        time_ms = int(1000 * (self.now + ahead_seconds))
        records.append(Record(time_ms, partition, len(records), json.dumps(message).encode(), "events"))

    def click(self, user, item, **options):
        viewed = {"type": "track", "event": "Product Viewed", "properties": {"product_id": item}}
        self.produce(viewed | {"userId": user}, **options)

    def log_in(self, user, cookie, **options):
        self.produce({"type": "identify", "userId": user, "anonymousId": cookie}, **options)

    def command(self, action, id_, alias="", gives_ends=True):
        self.now += 1
        ends = tuple(self.ranges().ends) if action == "erase" and gives_ends else ()
        self.send([ControlOp(action, id_, alias, int(self.now * 10**6), ends=ends)])

    def send(self, ops):
        for op in ops:
            key, value = as_message(op)
            offset = self.control[-1].offset + 1 if self.control else 0
            self.control.append(Record(op.time_us // 1000, 0, offset, value, "events.control", key=key))

    def compact(self):
        latest = {record.key: record for record in self.control}
        self.control[:] = [record for record in self.control if latest[record.key] is record]

    def ranges(self, topics=()):
        starts = [PartitionEnd("events", "id", number, self.first_offset) for number in range(len(self.events))]
        return Ranges(starts, [start._replace(offset=len(self.events[start.partition])) for start in starts])


class Partition:
    """Has the methods of `TopicReader` that a pipeline uses."""

    def __init__(self, topic, records, number, batch_records):
        self._topic = topic
        self._records = records
        self._number = number
        self._batch_records = batch_records
        self._offset = 0

    def seek(self, places):
        self._offset = places[self._topic].offsets[self._number] if self._topic in places else 0

    def poll(self, wait_seconds):
        records = self._unread()[: self._batch_records]
        self._offset = records[-1].offset + 1 if records else self._offset
        return records

    def places(self):
        return {self._topic: TopicOffsets("id", {self._number: self._offset})}

    def lag(self):
        return len(self._unread())

    def _unread(self):
        return [record for record in self._records if record.offset >= self._offset]


class Training(Stored):
    """Takes over one shard of the model of this name, or starts it."""

    def __init__(self, url, kafka, name="default", prefix="bpr", shard=0, batch_records=1000, sections=None):
        shards = len(kafka.events)
        settings = {"model": {"name": name}, "events": SEGMENT, "scale": {"shards": shards}} | (sections or {})
        super().__init__(url, settings, prefix, shard)
        self._kafka = kafka
        self._events = Partition("events", kafka.events[shard], shard, batch_records)
        self._control = Partition("events.control", kafka.control, 0, batch_records)
        topics = Topics(self._events, self._control, kafka.send if shards > 1 else None, erasures=kafka)
        metrics = TrainerMetrics(CollectorRegistry())
        self._inputs = TrainerInputs(topics, self.state, metrics, kafka)
        self._pipeline = Pipeline(self._inputs, self.state, self.writer, metrics, kafka)

    def step(self):
        self._kafka.now += 0.125  # past the pause between two polls of the control topic
        self._pipeline.consume_control()
        self._pipeline.consume_events()
        self.writer.flush()

    def catch_up(self):
        while self._events.lag() or self._control.lag():
            self.step()
        self.step()
        return self

    def save(self):
        self.state.manifest.topics |= self._inputs.places
        self.state.commit(self.writer, self._kafka.now, may_purge=True)
        self.writer.flush()
        return self

    def items_of(self, user_id):
        model = self.state.model
        row = account_of(model, user_id)
        return set() if row == NO_ROW else {event.item for event in history_of(model, row)}
