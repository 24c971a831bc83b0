"""Assigns shards to trainers through a consumer group.

The member that Kafka gives partition s of the topic trains shard s. The group reads no records.
"""

import time
from functools import partial
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from bpr_stream.errors import ServerError, SettingsError
from bpr_stream.kafka.client import KafkaAdmin, close_consumer, new_client
from bpr_stream.kafka.stranded import StrandedWatch, has_connection
from bpr_stream.records import Shard
from bpr_stream.settings import Settings

_TUNING = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
_REQUIRED = {
    "group.protocol": "classic",
    "partition.assignment.strategy": "roundrobin",  # `range` would give the first partitions to one member
    "enable.auto.commit": False,
}


class Election:
    """One trainer process's membership of the group that divides the shards."""

    def __init__(self, settings: Settings) -> None:
        self._topics = settings.kafka.topics
        self._count = settings.scale.shards
        self._group = f"{settings.consumer_group}.shards"
        self._admin = KafkaAdmin(settings)
        self._new_consumer = partial(new_client, Consumer, settings, _TUNING, _REQUIRED | {"group.id": self._group})
        self._consumer = self._new_consumer()
        self._stranded = StrandedWatch()
        self._shards: set[Shard] = set()
        self._has_joined = False
        self.problem: str | None = "starting"

    def shards(self, wait_seconds: float) -> set[Shard]:
        """This member's shards. The last assignment holds during a rebalance, so a shard that stays does not pause."""
        if not self._has_joined and not self._join():
            time.sleep(wait_seconds)
        elif self._stranded.is_stranded(self._is_cut_off):
            close_consumer(self._consumer)
            self._consumer = self._new_consumer()
            self._has_joined = False
        elif (message := self._consumer.poll(wait_seconds)) and (error := message.error()):
            self._raise_if_fatal(error)
        return self._shards

    def use_topics(self, topics: tuple[str, ...]) -> None:
        if topics != self._topics:
            self._topics = topics
            self._has_joined = False

    def close(self) -> None:
        close_consumer(self._consumer)

    def _is_cut_off(self) -> bool:
        return not has_connection(self._consumer, self._topics[0]) and self._admin.renew_metadata(self._topics[0])

    def _join(self) -> bool:
        obstacle = self._admin.obstacle()
        if obstacle:
            self.problem = obstacle
            return False
        counts = {topic: self._admin.partition_counts.get(topic) for topic in self._topics}
        for topic, count in counts.items():
            if count and count < self._count:
                raise SettingsError(
                    f"scale.shards is {self._count}, but the topic {topic} has only {count} "
                    f"partition{'s' if count > 1 else ''}. Each shard needs one: use fewer shards, or add partitions."
                )
        if not counts[self._topics[0]]:
            self.problem = f"The topic {self._topics[0]} does not exist yet"
            return False
        self._consumer.subscribe([self._topics[0]], on_assign=self._assign)
        self._has_joined = True
        self.problem = "starting"
        return True

    def _assign(self, consumer: Any, partitions: list[TopicPartition]) -> None:
        self._shards = {Shard(each.partition, self._count) for each in partitions if each.partition < self._count}
        self.problem = None
        idle = [TopicPartition(each.topic, each.partition, OFFSET_END) for each in partitions]
        consumer.assign(idle)
        consumer.pause(idle)

    def _raise_if_fatal(self, error: KafkaError) -> None:
        refusals = (KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError.INVALID_SESSION_TIMEOUT)
        if error.fatal() or error.code() in refusals:
            raise ServerError(f"Cannot share the shards through the Kafka group {self._group}: {error.str()}")
