"""Settings in, a reader for each shard that this process publishes out."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from prometheus_client import CollectorRegistry

from bpr_stream.metrics import ReaderMetrics
from bpr_stream.persist.checkpoint import Checkpoints
from bpr_stream.persist.connection import REDIS_ERRORS, Client
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.shards import no_such_shard
from bpr_stream.records import Shard
from bpr_stream.services.crew import Crew
from bpr_stream.services.reader import Reader
from bpr_stream.services.service import Timer
from bpr_stream.settings import Settings

_ASK_SECONDS = 0.5


def readers(settings: Settings, client: Client, registry: CollectorRegistry, chosen: Collection[int]) -> Crew:
    """Of the chosen shards or, if none is, of all."""

    @contextmanager
    def hire(shard: Shard) -> Iterator[Reader]:
        metrics = ReaderMetrics(registry, shard.number if shard.of > 1 else None)
        try:
            yield Reader(settings, client, metrics, shard=shard.number)
        finally:
            metrics.remove()

    return Crew(Reader.NAME, _StoredShards(settings, client, chosen), hire)


class _StoredShards:
    problem: str | None = None

    def __init__(self, settings: Settings, client: Client, chosen: Collection[int]) -> None:
        self._checkpoints, self._chosen = Checkpoints(client, Keys(settings)), chosen
        self._count = max(settings.scale.shards, 1 + max(chosen, default=0))  # a guess, until there is a model
        self._ask = Timer(time, _ASK_SECONDS)
        self._ask.expire()

    def shards(self, wait_seconds: float) -> set[Shard]:
        time.sleep(wait_seconds)
        if self._ask.is_due:
            with suppress(*REDIS_ERRORS):  # the readers report it
                manifest = self._checkpoints.head().manifest
                self._count = manifest.shards if manifest else self._count
            self._ask.restart()
        if (last := max(self._chosen, default=0)) >= self._count:
            raise no_such_shard(self._checkpoints.keys.model, self._count, last)
        return {Shard(number, self._count) for number in self._chosen or range(self._count)}
