"""Settings in, the trainers of one process out: of the only shard, or of those that Kafka's group gives it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from prometheus_client import CollectorRegistry

from bpr_stream.errors import UnreachableError
from bpr_stream.ingest.cluster import Cluster
from bpr_stream.ingest.consumer import TopicReader
from bpr_stream.ingest.election import Election
from bpr_stream.ingest.order_sender import OrderSender, Relay
from bpr_stream.metrics import TrainerMetrics
from bpr_stream.persist.checkpoint import Checkpoints
from bpr_stream.persist.connection import REDIS_ERRORS, Client
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.ownership import is_vacant
from bpr_stream.records import Shard
from bpr_stream.services.crew import Crew
from bpr_stream.services.service import Worker
from bpr_stream.services.sources import Topics
from bpr_stream.services.trainer import Trainer, warm_up
from bpr_stream.settings import Settings

_HANDOVER_SECONDS = 3


@contextmanager
def trainers(settings: Settings, client: Client, registry: CollectorRegistry, accept_gap: bool) -> Iterator[Worker]:
    manifest = Checkpoints(client, Keys(settings)).head().manifest
    stored = manifest.for_training(settings) if manifest else settings
    # Explicit from here on, so that a model which appears meanwhile with another count is refused.
    settings = settings.replace({"scale.shards": stored.scale.shards})
    if (obstacle := Cluster(settings).obstacle()) and not _may_wait_for_kafka(settings, client):
        raise UnreachableError(obstacle)
    hire = partial(_hire, settings, client, registry, accept_gap)
    if settings.scale.shards == 1:
        with hire(Shard()) as trainer:
            yield trainer
    else:
        with closing(Election(settings)) as election:
            yield Crew(Trainer.NAME, election, hire, prepare=partial(warm_up, stored))


@contextmanager
def _hire(
    settings: Settings, client: Client, registry: CollectorRegistry, accept_gap: bool, shard: Shard
) -> Iterator[Trainer]:
    with ExitStack() as stack:
        events = stack.enter_context(closing(TopicReader(settings, accept_gap, shard=shard)))
        control = stack.enter_context(closing(TopicReader(settings, accept_gap=True, of_orders=True)))
        relay = Relay(OrderSender(settings)) if shard.of > 1 and settings.events.merge_identities else None
        metrics = TrainerMetrics(registry, shard.number if shard.of > 1 else None)
        stack.callback(metrics.remove)
        if shard.of > 1:
            _await_handover(client, Keys(settings, shard.number))
        yield Trainer(settings, client, Topics(events, control, relay), metrics, shard=shard.number)


def _await_handover(client: Client, keys: Keys) -> None:
    """A moment for the shard's last trainer to save its work, which would else be done again."""
    deadline = time.monotonic() + _HANDOVER_SECONDS
    with suppress(*REDIS_ERRORS):
        while time.monotonic() < deadline and not is_vacant(client, keys.head, _HANDOVER_SECONDS):
            time.sleep(0.05)


def _may_wait_for_kafka(settings: Settings, client: Client) -> bool:
    """Only for a model that has read these topics, and never in the place of a trainer that is at work."""
    keys = Keys(settings)
    manifest = Checkpoints(client, keys).head().manifest
    read = {topic for topic, place in manifest.topics.items() if place.topic_id} if manifest else set()
    return not read.isdisjoint(settings.kafka.topics) and is_vacant(client, keys.head)
