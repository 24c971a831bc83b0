"""Events per CPU second from a backlog in Apache Kafka: `train` beside River, on tiny messages and on Segment's.

python -m benchmarks.ingest

Every contender reads the same topic in this process, with the same client settings and the same JSON decoder. The
clock counts all the process's threads, librdkafka's too, from the first fetch to the last event or checkpoint.
"""

import gc
import uuid
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from prometheus_client import CollectorRegistry
from river import reco

from benchmarks.common import Comparison, cpu_seconds, medians, print_comparisons, real_log
from benchmarks.stack import real_broker
from bpr_stream.demo.embedded import EmbeddedRedis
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


def segment_message(user: str, item: str, seconds: float) -> dict:
    """A product's view, with all that Segment's library for browsers adds to it."""
    time = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    url = f"https://shop.example.com/products/{item}"
    page = {"path": f"/products/{item}", "referrer": "https://shop.example.com/", "search": "", "url": url}
    product = {"product_id": item, "sku": f"SKU-{item}", "name": f"Product {item}", "category": "Home", "price": 18.99}
    return {
        "anonymousId": str(uuid.uuid5(uuid.NAMESPACE_OID, user)),
        "channel": "client",
        "context": {
            "campaign": {"name": "spring", "source": "newsletter", "medium": "email"},
            "ip": "203.0.113.7",
            "library": {"name": "analytics.js", "version": "next-1.70.0"},
            "locale": "en-US",
            "page": page | {"title": f"Product {item} | Shop"},
            "userAgent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/130.0.0.0",
        },
        "event": "Product Viewed",
        "integrations": {},
        "messageId": f"ajs-next-{uuid.uuid4()}",
        **dict.fromkeys(("originalTimestamp", "receivedAt", "sentAt", "timestamp"), time),
        "properties": product | {"brand": "Acme", "currency": "usd", "quantity": 1, "url": url},
        "type": "track",
        "userId": user,
    }


def fill_as_segment(settings: Settings, rows: int) -> None:
    log = real_log("globo", rows)
    with Producer({"bootstrap.servers": settings.kafka.brokers[0], "queue.buffering.max.messages": 0}) as producer:
        for user, item, time_ms in zip(log.users, log.items, map(int, log.times), strict=True):
            producer.produce(
                settings.kafka.topic, msgspec.json.encode(segment_message(user, item, time_ms / 1000)), user
            )
        producer.flush()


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

    def handle_plain(messages) -> None:
        for message in messages:
            event = decode(message.value())
            learn_one(event["user"], event["item"], 1.0)

    def handle_segment(messages) -> None:
        for message in messages:
            event = decode(message.value())
            learn_one(event["userId"], event["properties"]["product_id"], 1.0)

    return consume(settings, count, handle_segment if settings.events.preset else handle_plain)


def rate(contender, settings: Settings, count: int) -> float:
    gc.collect()
    return count / contender(settings, count)


def compare(count: int = EVENTS, runs: int = 5) -> list[Comparison]:
    comparisons = []
    formats = [("tiny JSON", None, fill, 2), ("Segment's 1 kB", "segment", fill_as_segment, 1.5)]
    with real_broker() as broker, EmbeddedRedis() as redis:
        for name, preset, fill_topic, target in formats:
            servers = {"kafka.brokers": broker.brokers, "kafka.topic": preset or "plain", "redis.url": redis.url}
            settings = Settings().replace(servers | {"events.preset": preset})
            broker.create_topic(settings.kafka.topic, PARTITIONS)
            fill_topic(settings, count)
            rates = medians(*(partial(rate, each, settings, count) for each in (train, river)), runs=runs)
            what = f"Events per CPU second in `train`, {name}"
            comparisons.append(Comparison(what, "A consumer around River's `BiasedMF`", *rates, target))
    return comparisons


if __name__ == "__main__":
    print_comparisons(compare())
