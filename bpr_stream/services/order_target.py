"""Checks, before orders are sent, that some model reads the control topic that they would go to."""

import re
from collections.abc import Iterator
from contextlib import suppress

from bpr_stream.errors import BprError, SettingsError, UnreachableError
from bpr_stream.ingest.cluster import Cluster
from bpr_stream.persist.checkpoint import Checkpoints
from bpr_stream.persist.connection import REDIS_ERRORS, Client, connect
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.manifest import Manifest
from bpr_stream.settings import Settings

_HEAD = re.compile(r"(?P<prefix>.+):model:\{(?P<name>.+):0\}:head")


def check_target(settings: Settings, is_erasure: bool) -> str | None:
    """Raises SettingsError where the orders would do nothing. Returns a doubt where that cannot be ruled out.

    Only the stored model can tell for sure, but sending orders must also work for those who have no access to Redis.
    """
    kafka, is_named = settings.kafka, settings.is_explicit("kafka.topics")
    theirs, doubt = _topics_of_model(settings)
    if kafka.topic in theirs:
        return None
    if theirs and (settings.is_explicit("redis.url") or not is_named):  # else this Redis may be a stranger's
        raise SettingsError(
            f"Nothing was sent: the model {settings.model.name!r} takes its orders from {theirs[0]}.control, not from "
            f"{kafka.control_topic}. Give --topic {theirs[0]}."
        )
    cluster = Cluster(settings)
    if obstacle := cluster.obstacle():
        raise UnreachableError(obstacle)
    if cluster.partition_counts.keys() & {kafka.topic, kafka.control_topic}:
        return f"Nothing confirms that a model reads {kafka.control_topic}, as {doubt}. Check --topic and --redis."
    absent = f"Kafka shows no topic {kafka.topic}, and {doubt}."
    if is_erasure or not is_named:
        raise SettingsError(f"Nothing was sent: {absent} Give the model's --topic, or its --redis.")
    return f"{absent} The orders do nothing until a trainer is started on that topic."


def _topics_of_model(settings: Settings) -> tuple[list[str], str]:
    """The topics whose control topic is read, as far as Redis tells; and why it does not name ours."""
    try:
        client = connect(settings, patient=False)
        manifest = Checkpoints(client, Keys(settings)).head().manifest
        topics = _topics(manifest) if manifest else []
        if topics and settings.kafka.topic not in topics:
            topics += [topic for other in _every_model(client, settings) for topic in _topics(other)]
    except (BprError, *REDIS_ERRORS):
        return [], "no model can be read from Redis"
    return topics, f"Redis holds no model {settings.model.name!r} that was trained on {settings.kafka.topic}"


def _topics(manifest: Manifest) -> list[str]:
    if manifest.trained_with:
        return [manifest.trained_with.topic]
    return [
        topic for topic in manifest.topics if topic.removesuffix(".control") not in manifest.topics.keys() - {topic}
    ]


def _every_model(client: Client, settings: Settings) -> Iterator[Manifest]:
    """Under any prefix, as orders name neither a prefix nor a model."""
    for key in client.scan_iter("*:model:{*:0}:head", 10_000):
        with suppress(BprError, *REDIS_ERRORS):
            if found := _HEAD.fullmatch(key.decode(errors="replace")):
                keys = Keys(settings.replace({"redis.prefix": found["prefix"], "model.name": found["name"]}))
                yield from filter(None, [Checkpoints(client, keys).head().manifest])
