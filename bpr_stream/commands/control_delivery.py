"""Checks that some model will read control messages before they are sent, and tracks when they have taken effect."""

import time
from collections.abc import Mapping, Sequence

from bpr_stream.errors import BprError, SettingsError, UnreachableError
from bpr_stream.kafka.client import KafkaAdmin
from bpr_stream.kafka.ranges import ranges_of
from bpr_stream.records import ControlOp
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.connection import REDIS_ERRORS, Client, connect
from bpr_stream.store.manifest import Manifest
from bpr_stream.store.models import manifests_under_any_prefix
from bpr_stream.store.reader_parts import published_ops
from bpr_stream.store.stored_model import StoredModel


def check_target(settings: Settings, is_erasure: bool) -> str | None:
    """Raise SettingsError if the control messages would do nothing. Return a warning if that cannot be ruled out.

    Only the stored model can tell for sure, but sending must also work for those who have no access to Redis.
    """
    kafka = settings.kafka
    is_named = settings.is_explicit("kafka.topics")
    theirs, reason = _topics_of_model(settings)
    if kafka.topic in theirs:
        return None
    if theirs and (settings.is_explicit("redis.url") or not is_named):  # else this Redis may be an unrelated one
        raise SettingsError(
            f"Nothing was sent: the model {settings.model.name!r} takes its control messages from "
            f"{theirs[0]}.control, not from {kafka.control_topic}. Give --topic {theirs[0]}."
        )
    admin = KafkaAdmin(settings)
    obstacle = admin.obstacle()
    if obstacle:
        raise UnreachableError(obstacle)
    if admin.partition_counts.keys() & {kafka.topic, kafka.control_topic}:
        return f"Nothing confirms that a model reads {kafka.control_topic}, as {reason}. Check --topic and --redis."
    absent = f"Kafka shows no topic {kafka.topic}, and {reason}."
    if is_erasure or not is_named:
        raise SettingsError(f"Nothing was sent: {absent} Give the model's --topic, or its --redis.")
    return f"{absent} The control messages do nothing until a trainer is started on that topic."


def _topics_of_model(settings: Settings) -> tuple[list[str], str]:
    """The event topics whose control topic is read, according to Redis; and the reason to give if ours is absent."""
    try:
        client = connect(settings, patient=False)
        manifest = StoredModel(client, settings).manifest()
        topics = list(manifest.first_topics) if manifest else []
        if topics and settings.kafka.topic not in topics:
            topics += [topic for other in manifests_under_any_prefix(client, settings) for topic in other.first_topics]
    except (BprError, *REDIS_ERRORS):
        return [], "no model can be read from Redis"
    return topics, f"Redis holds no model {settings.model.name!r} that was trained on {settings.kafka.topic}"


def dated(settings: Settings, ops: Sequence[ControlOp]) -> list[ControlOp]:
    """With the present time. An erasure also says where the event topics end, as records may be dated ahead."""
    is_erasure = any(op.action == "erase" for op in ops)
    ends = tuple(ranges_of(KafkaAdmin(settings), settings.kafka.topics).ends) if is_erasure else ()
    time_us = time.time_ns() // 10**6 * 1000
    return [op._replace(time_us=time_us, ends=ends if op.action == "erase" else ()) for op in ops]


class ControlProgress:
    """Tracks whether every shard has applied these control messages, which reach up to the offsets `ends`."""

    def __init__(
        self, client: Client, settings: Settings, ends: Mapping[int, int], ops: Sequence[ControlOp] = ()
    ) -> None:
        self._client = client
        self._settings = settings
        self._ends = ends
        self._merges_until_us = max((op.time_us for op in ops if op.action in ("merge", "erase")), default=None)
        self._counts: dict[str, int] = {}  # by a shard's model id: its count of control messages once it had ours

    def obstacle(self) -> str | None:
        """What is still awaited. None once they are in every shard's checkpoint and lists, and erased ids are gone."""
        shards = StoredModel(self._client, self._settings).planned_shards()
        for number, checkpoints in enumerate(shards):
            obstacle = self._obstacle(checkpoints)
            if obstacle:
                return f"for shard {number}, {obstacle}" if len(shards) > 1 else obstacle
        return None

    def _obstacle(self, checkpoints: Checkpoints) -> str | None:
        head = checkpoints.head()
        keys = checkpoints.keys
        manifest = head.manifest
        if not manifest or not self._has_read(manifest):
            return f"no trainer of the model {keys.model!r} has saved it"
        if manifest.model_id not in self._counts and self._awaits_merges(manifest):
            return "the trainer has not yet learned the events that came before it"
        count = self._counts.setdefault(manifest.model_id, manifest.counts.ops)
        if manifest.settled_ops < count or head.is_purging:
            return "the trainer has not yet replaced the checkpoint that holds an erased id"
        published = published_ops(self._client, keys, manifest.model_id)
        if published and min(published) < count:
            lists = "all the lists" if len(published) > 1 else "the lists"
            return f"no reader of the model {keys.model!r} has brought it to {lists}"
        return None

    def _awaits_merges(self, manifest: Manifest) -> bool:
        """Whom an erasure reaches depends on the merges before it."""
        since_us = manifest.waiting_since_us
        return since_us is not None and self._merges_until_us is not None and since_us <= self._merges_until_us

    def _has_read(self, manifest: Manifest) -> bool:
        stored = manifest.topics.get(self._settings.kafka.control_topic)
        return bool(stored and all(stored.offsets.get(partition, 0) >= end for partition, end in self._ends.items()))
