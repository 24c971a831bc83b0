"""Settings in, a Redis client out. The client never retries: only its callers know which writes are safe to repeat."""

from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from bpr_stream.errors import ServerError, SettingsError
from bpr_stream.settings import Settings

# redis-py types each reply as "a value, or an awaitable of one", which a blocking caller cannot use.
Client = Any

_TIMEOUT_SECONDS = 5


def connect(settings: Settings) -> Client:
    try:
        client = redis.Redis.from_url(
            settings.redis.url.get_secret_value(),
            retry=Retry(NoBackoff(), 0),
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
        )
        client.ping()
    except (ValueError, TypeError):
        raise SettingsError(
            "redis.url is not a Redis URL. Write redis://HOST:PORT, or rediss://USER:PASSWORD@HOST:PORT/DB."
        ) from None
    except redis.BusyLoadingError:
        pass
    except redis.AuthenticationError as error:
        raise ServerError(f"Redis at {address(client)} refused the login: {error} Check --redis.") from None
    except redis.RedisError as error:
        raise ServerError(f"Cannot reach Redis at {address(client)}: {error} Start it, or check --redis.") from None
    return client


def eviction_warning(client: Client) -> str | None:
    """What is wrong with the server's eviction policy, if it tells. Managed services block CONFIG, so ask INFO."""
    try:
        policy = str(client.info("memory").get("maxmemory_policy"))
    except redis.RedisError:
        return None
    if not policy.startswith("allkeys-"):
        return None
    return (
        f"Redis at {address(client)} has the eviction policy {policy}, which deletes parts of the model when memory "
        "runs short. Set maxmemory-policy to noeviction, or to a volatile-* policy, which can only drop lists."
    )


def address(client: Client) -> str:
    """Where the client connects, with no secret."""
    options = client.get_connection_kwargs()
    return str(options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}")
