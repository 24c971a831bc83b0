"""A minimal relay that copies each Kafka message to its user's key in Redis, polling every 10 ms.

python -m benchmarks.relay BROKERS TOPIC REDIS_URL
"""

import sys

import redis
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from bpr_stream.kafka.consumer import TUNING


def main(brokers: str, topic: str, redis_url: str) -> None:
    client = redis.Redis.from_url(redis_url)
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "relay", "enable.auto.commit": False} | TUNING)
    partitions = consumer.list_topics(topic).topics[topic].partitions
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
    while True:
        if messages := consumer.consume(500, 0.01):
            client.mset({b"bpr:user:" + message.key(): message.value() for message in messages})


if __name__ == "__main__":
    main(*sys.argv[1:])
