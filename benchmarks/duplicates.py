"""What dropping duplicates costs an event in `train`: the same backlog in Apache Kafka, with and without `events.id`.

python -m benchmarks.duplicates

Every message has a UUID of its own, so each is hashed, looked up, remembered and saved. There are more messages than
the window holds. The two trainers take turns at each batch, so that a change in the machine's speed meets both alike.
"""

import gc
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack

import msgspec
import numpy as np
from confluent_kafka import Producer
from prometheus_client import CollectorRegistry

from benchmarks.common import Comparison, cpu_seconds, print_comparisons, real_log
from benchmarks.ingest import PARTITIONS
from benchmarks.stack import real_broker
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.records import Shard
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.trainer.service import Trainer
from bpr_stream.services.trainer.topics import TopicOpener
from bpr_stream.settings import Settings
from bpr_stream.store.connection import connect

EVENTS = 600_000


def plain(user: str, item: str, message_id: str) -> dict:
    return {"user": user, "item": item, "event": "click", "messageId": message_id}


def segment(user: str, item: str, message_id: str) -> dict:
    message = {"type": "track", "userId": user, "event": "Product Viewed", "messageId": message_id}
    return message | {"properties": {"product_id": item}}


FORMATS = {"plain": (plain, {"events.id": "messageId"}), "segment": (segment, {"events.preset": "segment"})}


def fill(settings: Settings, count: int, message_of) -> None:
    log = real_log("globo", count)
    with Producer({"bootstrap.servers": settings.kafka.brokers[0], "queue.buffering.max.messages": 0}) as producer:
        for number, (user, item) in enumerate(zip(log.users, log.items, strict=True)):
            message = message_of(user, item, str(uuid.UUID(int=number)))
            producer.produce(settings.kafka.topic, msgspec.json.encode(message), user)
        producer.flush()


def microseconds(both: Sequence[Settings], count: int) -> list[float]:
    """Each trainer's CPU for an event, up to its last checkpoint. The time of every thread counts."""
    with ExitStack() as stack:
        client = stack.enter_context(connect(both[0]))
        client.flushall()
        trainers, sources = [], []
        for settings in both:
            settings = settings.replace({"redis.prefix": uuid.uuid4().hex})
            topics = stack.enter_context(TopicOpener(Shard(), accept_gap=False))
            trainers.append(Trainer(settings, client, topics, TrainerMetrics(CollectorRegistry())))
            trainers[-1].step()  # loads the kernels
            sources.append(topics(settings).events)
        gc.collect()
        seconds = [0.0] * len(both)
        while waiting := [number for number, source in enumerate(sources) if source.lag() != 0]:
            for number in waiting:
                start = time.process_time()
                trainers[number].step()
                seconds[number] += time.process_time() - start
        return [1e6 * (spent + cpu_seconds(each.finish)) / count for spent, each in zip(seconds, trainers, strict=True)]


def compare(count: int = EVENTS, runs: int = 3) -> list[Comparison]:
    comparisons = []
    with real_broker() as broker, EmbeddedRedis() as redis:
        for name, (message_of, values) in FORMATS.items():
            servers = {"kafka.brokers": broker.brokers, "kafka.topic": name, "redis.url": redis.url}
            settings = Settings().replace(servers | values)
            broker.create_topic(name, PARTITIONS)
            fill(settings, count, message_of)
            both = settings, settings.replace({"events.id": []})
            ours, theirs = np.median([microseconds(both, count) for _ in range(runs)], axis=0).tolist()
            what = f"CPU microseconds for a {name} message in `train`"
            comparisons.append(Comparison(what, "The same with no `events.id`", ours, theirs, 1.1, True))
    return comparisons


if __name__ == "__main__":
    print_comparisons(compare())
