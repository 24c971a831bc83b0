"""Gives a process its trainers: for the only shard, or for those that Kafka assigns to it.

A trainer that is started by mistake must do no harm. So the checks here come before it stores or takes over anything.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from confluent_kafka import KafkaException
from prometheus_client import CollectorRegistry

from bpr_stream.background import in_background
from bpr_stream.errors import GapError, ServerError, UnreachableError
from bpr_stream.events.mapper import Mapper
from bpr_stream.kafka.client import KafkaAdmin
from bpr_stream.kafka.election import Election
from bpr_stream.kafka.gaps import is_recreated, resume
from bpr_stream.records import Shard
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.service import Worker
from bpr_stream.services.settings_follower import SettingsFollower
from bpr_stream.services.supervisor import ShardSupervisor
from bpr_stream.services.trainer.service import Trainer, warm_up
from bpr_stream.services.trainer.topics import TopicOpener
from bpr_stream.settings import Settings
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import TRAIN, StoredSettings
from bpr_stream.store.connection import REDIS_ERRORS, Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.manifest import Manifest
from bpr_stream.store.model_index import complete_index
from bpr_stream.store.ownership import is_vacant

_HANDOVER_SECONDS = 3


@contextmanager
def trainers(given: Given, client: Client, registry: CollectorRegistry, accept_gap: bool) -> Iterator[Worker]:
    model = StoredSettings(client, given)
    follower = SettingsFollower(model.given.for_model(model.name), TRAIN, time)
    manifest = model.checkpoints.head().manifest
    follower.preview_start(client)
    settings = manifest.for_training(follower.settings) if manifest else follower.settings
    Mapper(settings)  # it refuses a bad address of a registry
    _check_kafka(settings, client, manifest, accept_gap)
    make_service = partial(_make_service, follower, client, registry, accept_gap)
    if settings.scale.shards == 1:
        with make_service(Shard()) as trainer:
            yield trainer
    else:
        with closing(Election(settings)) as election:
            assignment = _FollowingElection(election, follower, client)
            yield ShardSupervisor(Trainer.NAME, assignment, make_service, prepare=partial(warm_up, settings))


class _FollowingElection:
    """Keeps the election on the model's topic, also in a process that has no shard at present."""

    def __init__(self, election: Election, follower: SettingsFollower, client: Client) -> None:
        self._election = election
        self._follower = follower
        self._client = client
        self.problem = election.problem

    def shards(self, wait_seconds: float) -> set[Shard]:
        shards = self._election.shards(wait_seconds)
        self.problem = self._election.problem
        # A shard's trainer does it too, and reports any error. The first time stores, so it waits for the election.
        if not shards and (self._follower.is_started or not self.problem):
            with suppress(*REDIS_ERRORS):
                self._follower.refresh(self._client)
        self._election.use_topics(self._follower.settings.kafka.topics)
        return shards


@contextmanager
def _make_service(
    follower: SettingsFollower, client: Client, registry: CollectorRegistry, accept_gap: bool, shard: Shard
) -> Iterator[Trainer]:
    def index_models() -> None:
        """If it fails, the commands scan for the models."""
        if not shard.number:
            in_background(partial(complete_index, client, follower.settings))

    with TopicOpener(shard, accept_gap) as open_topics:
        metrics = TrainerMetrics(registry, shard.number if shard.of > 1 else None)
        try:
            if shard.of > 1:
                _await_handover(client, Keys(follower.settings, shard.number))
            yield Trainer(follower, client, open_topics, metrics, shard=shard, after_claim=index_models)
        finally:
            metrics.remove()


def _await_handover(client: Client, keys: Keys) -> None:
    """Give the shard's last trainer a moment to save its work, which would otherwise be done again."""
    deadline = time.monotonic() + _HANDOVER_SECONDS
    with suppress(*REDIS_ERRORS):
        while time.monotonic() < deadline and not is_vacant(client, keys.head, _HANDOVER_SECONDS):
            time.sleep(0.05)


def _check_kafka(settings: Settings, client: Client, manifest: Manifest | None, accept_gap: bool) -> None:
    """Refuse a Kafka that may not be the model's. Only a model that has read its topic, and is idle, waits for it."""
    admin = KafkaAdmin(settings)
    topic = settings.kafka.topic
    read = {name for name, place in manifest.topics.items() if place.topic_id} if manifest else set()
    may_wait = not read.isdisjoint(settings.kafka.topics) and is_vacant(client, Keys(settings).head)
    obstacle = admin.obstacle()
    if obstacle:
        if not may_wait:
            raise UnreachableError(obstacle)
    elif topic in read and topic not in admin.partition_counts and not may_wait:
        raise ServerError(
            f"Kafka at {admin.address} shows no topic {topic}, which the model's trainer reads. Nothing was changed. "
            "Check --kafka and this user's rights, or give another shop its own --prefix."
        )
    elif manifest and topic in read and not accept_gap:
        _refuse_another_topic_of_that_name(admin, topic, manifest)


def _refuse_another_topic_of_that_name(admin: KafkaAdmin, topic: str, manifest: Manifest) -> None:
    with suppress(KafkaException):  # the trainer asks again, and reports it
        for state in admin.describe_topic(topic):
            if state is None:
                time.sleep(0.005)
            elif is_recreated(manifest.topics[topic], state.topic_id):
                _, gap = resume(manifest.topics[topic], state.topic_id, state.ranges)
                raise GapError(
                    f"The topic {topic} {gap}. What was learned is kept. Start with --accept-gap to go on with the "
                    "records that Kafka has, or choose another model.name to start afresh. If this is another shop's "
                    "Kafka, give that shop its own --prefix."
                )
