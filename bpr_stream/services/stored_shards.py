"""Tells a supervisor which shards the model in Redis has."""

import time
from collections.abc import Collection
from contextlib import suppress

from bpr_stream.errors import StoredModelError
from bpr_stream.records import Shard
from bpr_stream.services.service import Timer
from bpr_stream.services.settings_follower import SettingsFollower
from bpr_stream.store.connection import REDIS_ERRORS, Client
from bpr_stream.store.manifest import Manifest
from bpr_stream.store.stored_model import StoredModel, no_such_shard

_ASK_SECONDS = 1.0


class StoredShards:
    """Assigns a process the chosen shards of the stored model or, if none is chosen, all."""

    problem: str | None = None

    def __init__(self, follower: SettingsFollower, client: Client, chosen: Collection[int] = ()) -> None:
        self._follower = follower
        self._client = client
        self._chosen = chosen
        self._count = max(follower.settings.scale.shards, 1 + max(chosen, default=0))  # a guess, until there is a model
        self._ask = Timer(time, _ASK_SECONDS)
        self._ask.expire()

    def shards(self, wait_seconds: float) -> set[Shard]:
        time.sleep(wait_seconds)
        if self._ask.is_due:
            with suppress(StoredModelError, *REDIS_ERRORS):  # the shards' services report it
                self._follower.refresh(self._client)
                sealed = StoredModel(self._client, self._follower.settings).shard().sealed_manifest()
                self._count = Manifest.decode(sealed).shards if sealed else self._count
            self._ask.restart()
        last = max(self._chosen, default=0)
        if last >= self._count:
            raise no_such_shard(self._follower.settings.model.name, self._count, last)
        return {Shard(number, self._count) for number in self._chosen or range(self._count)}
