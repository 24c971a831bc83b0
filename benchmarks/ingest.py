"""Events per CPU second from a backlog in Apache Kafka: `train` beside River, and ingest beside a bare consumer.

python -m benchmarks.ingest

Every contender reads the same topic in this process, with the same client settings and the same JSON decoder. The
clock counts all the process's threads, librdkafka's too, from the first fetch to the last event or checkpoint.
"""

import gc
import uuid
from contextlib import closing
from functools import partial

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from prometheus_client import CollectorRegistry
from river import reco

from benchmarks.common import Comparison, cpu_seconds, medians, print_comparisons, real_log
from benchmarks.stack import real_broker
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.events.mapper import Mapper
from bpr_stream.kafka.client import new_client
from bpr_stream.kafka.consumer import CONSUME_RECORDS, TUNING, TopicReader
from bpr_stream.kafka.producer import EventProducer
from bpr_stream.records import RawEvents
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.trainer.inputs import Topics
from bpr_stream.services.trainer.service import Trainer
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.connection import connect
from bpr_stream.store.keys import Keys

EVENTS, PARTITIONS = 300_000, 8

decode = msgspec.json.Decoder().decode


def fill(settings: Settings, rows: int | None = None) -> int:
    """As `send` does: a user, an item, a type and an ISO 8601 time in each message. Returns how many."""
    log, producer = real_log("globo", rows), EventProducer(settings)
    count = len(log.users)
    producer.send(RawEvents(log.users, log.items, ["click"] * count, np.array(log.times, np.int64) * 1000))
    producer.flush()
    return count


def train(settings: Settings, count: int) -> float:
    settings = settings.replace({"kafka.group": uuid.uuid4().hex})  # or it would wait for the last run's trainer
    with (
        connect(settings) as client,
        closing(TopicReader(settings)) as source,
        closing(TopicReader(settings, accept_gap=True, is_control=True)) as control,
    ):
        client.flushall()
        registry = CollectorRegistry()
        metrics = TrainerMetrics(registry)
        trainer = Trainer(settings, client, lambda _: Topics(source, control, None), metrics)
        trainer.step()  # loads the kernels; nothing is fetched until the next step has learned of the partitions
        assert source.missing_topics is None

        def work() -> None:
            while source.lag() != 0:
                trainer.step()
            trainer.finish()

        seconds = cpu_seconds(work)
        assert Checkpoints(client, Keys(settings)).head().manifest.counts.events == count
    return seconds


def ingest(settings: Settings, count: int) -> float:
    """All that comes before the model: consuming, merging by time, decoding, checking and weighing."""
    with closing(TopicReader(settings)) as source:
        mapper = Mapper(settings)

        def work() -> None:
            done = 0
            while done < count:
                done += len(mapper.map(source.poll(0.05)).events)

        return cpu_seconds(work)


def consume(settings: Settings, count: int, handle) -> float:
    with closing(new_client(Consumer, settings, TUNING, {"group.id": "peer", "enable.auto.commit": False})) as consumer:
        topic = settings.kafka.topic
        partitions = consumer.list_topics(topic).topics[topic].partitions

        def work() -> None:
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
            done = 0
            while done < count:
                messages = consumer.consume(CONSUME_RECORDS, 0.05)
                handle(messages)
                done += len(messages)

        return cpu_seconds(work)


def river(settings: Settings, count: int) -> float:
    learn_one = reco.BiasedMF(n_factors=settings.model.factors, seed=0).learn_one

    def handle(messages) -> None:
        for message in messages:
            event = decode(message.value())
            learn_one(event["user"], event["item"], 1.0)

    return consume(settings, count, handle)


def only_decode(settings: Settings, count: int) -> float:
    def handle(messages) -> None:
        for message in messages:
            decode(message.value())

    return consume(settings, count, handle)


def compare(count: int = EVENTS, runs: int = 5) -> list[Comparison]:
    with real_broker() as broker, EmbeddedRedis() as redis:
        settings = Settings.parse({"kafka": {"brokers": broker.brokers}, "redis": {"url": redis.url}})
        broker.create_topic(settings.kafka.topic, PARTITIONS)
        fill(settings, count)

        def rate(contender) -> float:
            gc.collect()
            return count / contender(settings, count)

        rates = medians(*(partial(rate, each) for each in (train, river, ingest, only_decode)), runs=runs)
    return [
        Comparison("Events per CPU second in `train`", "A consumer around River's `BiasedMF`", *rates[:2], 1.75),
        Comparison("Events per CPU second through ingest alone", "A consumer that only decodes", *rates[2:], None),
    ]


if __name__ == "__main__":
    print_comparisons(compare())
