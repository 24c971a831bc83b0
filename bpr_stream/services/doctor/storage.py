"""The checks of Redis, and of the model in it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from redis import ResponseError

from bpr_stream.persist.catalogue import state_of, stored_shards
from bpr_stream.persist.checkpoint import Checkpoints, SupersededError
from bpr_stream.persist.connection import Client, address, connect, eviction_warning
from bpr_stream.persist.keys import Keys
from bpr_stream.records import TopicPlace
from bpr_stream.services.doctor.findings import Finding, Verdict, attempt
from bpr_stream.settings import Settings

_OLDEST_VERSION = 7
_FULL_SHARE = 0.8


class StorageChecks:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._keys = settings, Keys(settings)
        self._client: Client = None
        self._info: dict[str, Any] = {}
        self.places: dict[str, TopicPlace] = {}  # where the stored model stands, once `run` is through

    def run(self) -> Iterator[Finding]:
        yield attempt("redis", self._server)
        of_server = {"eviction": self._eviction, "memory": self._memory, "persistence": self._persistence}
        for check, judge in (of_server | {"model": self._model, "services": self._services}).items():
            if self._client is None:
                yield Finding(check, "skipped", "It needs Redis.")
            elif check in of_server and not self._info:
                yield Finding(check, "skipped", "It needs INFO.")
            else:
                yield attempt(check, judge)

    def _server(self) -> Verdict:
        self._client = connect(self._settings)
        where = f"Redis at {address(self._client)}"
        try:
            self._info = info = self._client.info()
        except ResponseError:
            return "warning", f"{where} answers, but refuses INFO. Allow it, or check the next three yourself."
        version = str(info["redis_version"])
        if int(version.partition(".")[0]) < _OLDEST_VERSION:
            return "failed", f"{where} is version {version}. Upgrade to Redis {_OLDEST_VERSION} or later, or Valkey."
        if info.get("role") == "slave":
            return "failed", f"{where} is a replica, which takes no writes. Point --redis at the primary."
        return "ok", f"{where} answers, as version {version}."

    def _eviction(self) -> Verdict:
        if warning := eviction_warning(self._client):
            return "failed", warning
        if policy := self._info.get("maxmemory_policy"):
            return "ok", f"The policy {policy} never deletes the model."
        return "warning", "Redis does not tell its policy. Make sure that it is noeviction or volatile-*."

    def _memory(self) -> Verdict:
        used, limit = self._info.get("used_memory", 0), self._info.get("maxmemory", 0)
        text = f"{used / 1e6:,.1f} MB are in use, " + (f"of {limit / 1e6:,.1f} MB." if limit else "with no limit.")
        if not limit or used < _FULL_SHARE * limit:
            return "ok", text
        remedy = "Raise maxmemory, or lower limits.max_users or lists.ttl_seconds."
        if used >= limit:
            return "failed", f"{text} A full Redis takes no checkpoint. {remedy}"
        return "warning", f"{text} A new snapshot needs room beside the old one. {remedy}"

    def _persistence(self) -> Verdict:
        if "err" in (self._info.get("aof_last_write_status"), self._info.get("rdb_last_bgsave_status")):
            return "failed", "Redis's last write to disk failed, so it may refuse ours. See its log, and its disk."
        if self._info.get("aof_enabled"):
            return "ok", "The append-only file is on."
        with suppress(ResponseError):  # managed services block CONFIG
            if self._client.config_get("save").get("save"):
                return "ok", "Snapshots are on. After a crash, Kafka must still have the events since the last one."
        return "warning", (
            "Redis shows no append-only file and no snapshots. A restart loses the lists, and the model is rebuilt "
            "from what Kafka still has. Set `appendonly yes`."
        )

    def _model(self) -> Verdict:
        checkpoints, name = Checkpoints(self._client, self._keys), self._keys.model
        manifest = checkpoints.whole_head().manifest
        if manifest is None:
            absent = f"There is no model {name!r} under the prefix {self._keys.prefix!r}"
            if others := ", ".join(map(repr, sorted(stored_shards(self._client, self._settings).keys() - {name}))):
                return "warning", f"{absent}, only {others}. Set model.name, unless you mean to start another."
            return "ok", f"{absent}. A trainer will start one."
        self.places = manifest.topics
        with suppress(SupersededError):  # a trainer has just written a whole new one
            checkpoints.verify(manifest.layers)
        model = manifest.for_training(self._settings).model
        described = f"{model.kind}, {model.factors} factors, {manifest.counts.events:,} events"
        return "ok", f"The model {name!r} is whole, and fits the settings: {described}."

    def _services(self) -> Verdict:
        state = state_of(self._client, self._keys)
        if state.manifest is None:
            return "skipped", "It needs a model."
        if not state.is_trained:
            command = "train" if state.has_reader else "run"
            return "warning", f"No trainer is at work on this model. Start `bpr-stream {command}`."
        if not state.has_reader:
            return "warning", "No reader is at work, so no list is refreshed. Start `bpr-stream publish`."
        return "ok", "The model is being trained" + (
            " and published." if state.is_published else "; another is published."
        )
