"""Connects to one Redis, directly or through Sentinel, or to a Redis Cluster, and hides the differences between them.

A service's client never retries, so that the service can report an outage and stop during one. It does follow a
cluster's redirections. A command's client also waits for a cluster to mend, so every write must be safe to repeat.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode

import redis
from redis.backoff import ConstantBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS
from redis.exceptions import ClusterCrossSlotError, ClusterError, RedisClusterException
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from bpr_stream.errors import ServerError, SettingsError
from bpr_stream.settings import Settings
from bpr_stream.store.sentinel import URL_FORM, SentinelClient, is_sentinel_url, open_primary

# redis-py types each reply as "a value, or an awaitable of one", which a blocking caller cannot use.
Client = Any

# Catch these, not RedisError alone: a cluster with no node for a slot raises the second.
REDIS_ERRORS = (redis.RedisError, RedisClusterException)
RefusedError = redis.ResponseError  # the server has answered a command with an error

OLDEST_VERSION = 7

_NO_HELLO = re.compile(r"unknown command .hello", re.IGNORECASE)
_TOO_OLD = re.compile(rb"6\.0\.")  # earlier versions have no HELLO
_RESHAPING = re.compile(r"protocol=3$|legacy_responses=|decode_responses=")
_TIMEOUT_SECONDS = 5
_MGET_KEYS = 2000  # ElastiCache Serverless takes at most 3,999 arguments
_PAUSE_SECONDS = 1
_PATIENT_RETRIES = 30  # by default, a cluster replaces a primary after 15 seconds


class _Cluster(redis.RedisCluster):
    # ClusterError is what ends a run of TRYAGAIN replies from a slot that migrates.
    ERRORS_ALLOW_RETRY = (*redis.RedisCluster.ERRORS_ALLOW_RETRY, ClusterError)  # type: ignore[assignment]


def connect(settings: Settings, patient: bool = True) -> Client:
    url = _with_our_replies(settings.redis.url.get_secret_value())
    options: dict[str, Any] = {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS}
    pause = ConstantBackoff(_PAUSE_SECONDS)
    try:
        open_client = open_primary if is_sentinel_url(url) else redis.Redis.from_url
        client: Client = open_client(url, retry=Retry(pause, 0), **options)
        hello = _hello(client)
        if _TOO_OLD.match(hello.get(b"version", b"")):
            client.close()
            raise _too_old(client)
        if hello.get(b"mode") not in (b"cluster", b"sentinel"):
            return client
        client.close()
        if hello[b"mode"] == b"sentinel":
            raise ServerError(f"{address(client)} is a sentinel. Write redis.url as {URL_FORM}.")
        retry = Retry(pause, _PATIENT_RETRIES if patient else 0)
        return _Cluster.from_url(url, retry=retry, require_full_coverage=False, **options)
    except (ValueError, TypeError):
        form = URL_FORM if is_sentinel_url(url) else "redis://HOST:PORT, or rediss://USER:PASSWORD@HOST:PORT/DB"
        raise SettingsError(f"redis.url is not a Redis URL. Write {form}.") from None
    except MasterNotFoundError as error:
        raise ServerError(f"{error} Check --redis: TLS needs rediss+sentinel://.") from None
    except redis.BusyLoadingError:
        return client
    except redis.AuthenticationError as error:
        raise ServerError(f"Redis at {address(client)} refused the login: {error} Check --redis.") from None
    except REDIS_ERRORS as error:
        if _NO_HELLO.search(str(error)):  # not shown, as the server repeats the arguments, and so the password
            raise _too_old(client) from None
        way = "Start it, or check --redis: TLS needs rediss://, and no TLS needs redis://."
        raise ServerError(f"Cannot reach Redis at {address(client)}: {error} {way}") from None


def _hello(client: Client) -> dict[bytes, Any]:
    """What the server says of itself. Unlike INFO, HELLO is open to every ACL user.

    It names the protocol that is in use, as Dragonfly takes a bare HELLO for a switch to RESP2.
    """
    reply = client.execute_command("HELLO", client.get_connection_kwargs().get("protocol") or 3)
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))


def _too_old(client: Client) -> ServerError:
    return ServerError(
        f"Redis at {address(client)} is too old: its version is before 6.2. "
        f"Upgrade to Redis {OLDEST_VERSION} or later, or Valkey."
    )


def _with_our_replies(url: str) -> str:
    """redis-py lets a URL's options beat ours. It speaks RESP3 unasked, but reshapes its replies when asked to."""
    start, _, query = url.partition("?")
    kept = [pair for pair in parse_qsl(query) if not _RESHAPING.match("=".join(pair))]
    return f"{start}?{urlencode(kept)}" if kept else start


def is_cluster(client: Client) -> bool:
    return isinstance(client, redis.RedisCluster)


def lacks_slots(client: Client) -> bool:
    """Whether it is a cluster with slots that no node serves."""
    return is_cluster(client) and len(client.nodes_manager.slots_cache) < REDIS_CLUSTER_HASH_SLOTS


def recover(client: Client, error: Exception) -> None:
    """Prepare for another try: the keys may be on another server by now."""
    if is_cluster(client):
        with suppress(*REDIS_ERRORS):
            client.nodes_manager.initialize(disconnect_startup_nodes_pools=False)
    elif isinstance(client, SentinelClient) or isinstance(error, redis.ReadOnlyError):
        # After a failover, only a new connection finds the new primary.
        client.connection_pool.disconnect(inuse_connections=False)


def get_many(client: Client, keys: Sequence[str | bytes]) -> list[bytes | None]:
    """MGET for keys of any slots. They are not read at one instant if they are many, or on a cluster."""
    if not keys:
        return []
    if not is_cluster(client):
        with suppress(ClusterCrossSlotError):  # from a proxy that looks like one server
            batches = (keys[start : start + _MGET_KEYS] for start in range(0, len(keys), _MGET_KEYS))
            return [value for batch in batches for value in client.mget(batch)]
    pipeline = client.pipeline(transaction=False)
    for key in keys:
        pipeline.execute_command("MGET", key)  # one each, as a slot that migrates refuses several
    return [value for (value,) in pipeline.execute()]


def primaries(client: Client) -> dict[str, Client]:
    """A client of each server that holds keys, by its address."""
    if not is_cluster(client):
        return {address(client): client}
    return {node.name: client.get_redis_connection(node) for node in client.get_primaries()}


def primaries_of(client: Client, keys: Sequence[str]) -> list[str]:
    """The address of the cluster node that held each key when last asked. Empty on a plain Redis."""
    return [client.get_node_from_key(key).name for key in keys] if is_cluster(client) else [""] * len(keys)


def server_time_us(client: Client) -> int:
    seconds, microseconds = client.time()
    return int(seconds * 10**6 + microseconds)


def server_info(server: Client) -> dict[str, Any]:
    return dict(server.info())


def takes_snapshots(server: Client) -> bool:
    """Raises ResponseError where CONFIG is blocked."""
    return bool(server.config_get("save").get("save"))


def eviction_warning(client: Client) -> str | None:
    """What is wrong with a server's eviction policy, if it tells. Managed services block CONFIG, so ask INFO."""
    for name, server in primaries(client).items():
        with suppress(*REDIS_ERRORS):
            policy = str(server.info("memory").get("maxmemory_policy") or "noeviction")
            if policy != "noeviction" and not policy.startswith("volatile-"):
                return (
                    f"Redis at {name} has the eviction policy {policy}, which deletes parts of the model when memory "
                    "runs short. Set maxmemory-policy to noeviction, or to a volatile-* policy, which can only drop "
                    "lists. On Dragonfly, turn cache_mode off."
                )
    return None


def address(client: Client) -> str:
    """Where the client connects, with no secret."""
    if is_cluster(client):
        return str(client.startup_nodes[0].name)
    if isinstance(client, SentinelClient):
        return client.address
    options = client.get_connection_kwargs()
    return str(options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}")
