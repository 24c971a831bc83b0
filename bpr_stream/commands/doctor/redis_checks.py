"""Checks the Redis servers. A cluster is as healthy as the worst of its primaries."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from bpr_stream.commands.doctor.findings import Finding, Outcome, attempt, skipped, worst
from bpr_stream.settings import Settings
from bpr_stream.store.connection import (
    OLDEST_VERSION,
    Client,
    RefusedError,
    address,
    eviction_warning,
    is_cluster,
    lacks_slots,
    primaries,
    server_info,
    takes_snapshots,
)
from bpr_stream.store.keys import Keys
from bpr_stream.store.scripts import ELSEWHERE, refusal_of_other_keys, try_script

_FULL_SHARE = 0.8


class Server(NamedTuple):
    """One primary, and its answer to INFO."""

    client: Client
    info: dict[str, Any]


def check_servers(client: Client) -> Iterator[Finding]:
    servers: dict[str, Server] = {}
    yield attempt("redis", _check_connection, client, servers)
    if not servers:
        yield from skipped(JUDGES, "INFO")
        return
    for check, judge in JUDGES.items():
        yield worst({name: attempt(check, judge, server) for name, server in servers.items()}, "primaries")


def check_scripts(client: Client, settings: Settings) -> Finding:
    """Its scripts only read."""
    return attempt("scripts", _scripts, client, Keys(settings), settings.redis.declared_keys)


def _scripts(client: Client, keys: Keys, declares_keys: bool) -> Outcome:
    try_script(client, [keys.head, keys.feed])
    try:
        cause = "redis.declared_keys is set" if declares_keys else refusal_of_other_keys(client, keys.reader)
    except RefusedError as error:
        if ELSEWHERE not in str(error):
            raise
        return "warning", "A script cannot reach all slots of its node. Unless one migrates, set redis.declared_keys."
    if not cause:
        return "ok", "Scripts run. Each batch of lists is checked and written in one step."
    return "ok", (
        f"Scripts run with declared keys ({cause}). Lists go in pipelines, so a reader that was replaced can still "
        "write one batch, which its successor repairs."
    )


def _check_connection(client: Client, servers: dict[str, Server]) -> Outcome:
    """Check the connection and the versions. Fills in `servers` if every primary answers INFO."""
    where = f"Redis at {address(client)}"
    try:
        servers |= {name: Server(each, server_info(each)) for name, each in primaries(client).items()}
    except RefusedError:
        return "warning", f"{where} answers, but refuses INFO. Allow it, or check the next three yourself."
    if lacks_slots(client):
        return "failed", f"{where} is a cluster with slots that no node serves. See `redis-cli --cluster check`."
    for name, (_, info) in servers.items():
        version = str(info["redis_version"])
        if int(version.partition(".")[0]) < OLDEST_VERSION:
            return "failed", f"Redis at {name} is version {version}. Upgrade to {OLDEST_VERSION} or later, or Valkey."
        if info.get("role") == "slave":
            return "failed", f"Redis at {name} is a replica, which takes no writes. Point --redis at the primary."
    return "ok", f"{where} answers, as {'a cluster of ' if is_cluster(client) else ''}version {version}."


def _eviction(server: Server) -> Outcome:
    warning = eviction_warning(server.client)
    if warning:
        return "failed", warning
    policy = server.info.get("maxmemory_policy")
    if policy:
        return "ok", f"The policy {policy} never deletes the model."
    return "warning", "Redis does not tell its policy. Make sure that it is noeviction or volatile-*."


def _memory(server: Server) -> Outcome:
    used = server.info.get("used_memory", 0)
    limit = server.info.get("maxmemory", 0)
    text = f"{used / 1e6:,.1f} MB are in use, " + (f"of {limit / 1e6:,.1f} MB." if limit else "with no limit.")
    if not limit or used < _FULL_SHARE * limit:
        return "ok", text
    remedy = "Raise maxmemory, or lower limits.max_users or lists.ttl_seconds."
    if used >= limit:
        return "failed", f"{text} A full Redis takes no checkpoint. {remedy}"
    return "warning", f"{text} A new snapshot needs room beside the old one. {remedy}"


def _persistence(server: Server) -> Outcome:
    if "err" in (server.info.get("aof_last_write_status"), server.info.get("rdb_last_bgsave_status")):
        return "failed", "Redis's last write to disk failed, so it may refuse ours. See its log, and its disk."
    if server.info.get("aof_enabled"):
        return "ok", "The append-only file is on."
    with suppress(RefusedError):  # managed services block CONFIG
        if takes_snapshots(server.client):
            return "ok", "Snapshots are on. After a crash, Kafka must still have the events since the last one."
    return "warning", (
        "Redis shows no append-only file and no snapshots. After a restart the lists are gone until a running "
        "trainer has written the model back, and with none the model is lost. Set `appendonly yes`."
    )


JUDGES: dict[str, Callable[[Server], Outcome]] = {"eviction": _eviction, "memory": _memory, "persistence": _persistence}
