"""A client of whichever server Redis Sentinel names as a service's primary."""

import re
import time
from concurrent.futures import Future, wait
from threading import Lock
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
from redis.connection import parse_url
from redis.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool

from bpr_stream.background import in_background

URL_FORM = "redis+sentinel://[USER:PASSWORD@]HOST[:PORT],.../SERVICE[/DB]"

_URL = re.compile(r"(rediss?)\+sentinel://([^/?#]*@)?([^/?#]+)/([^/?#]+)(?:/(\d*))?(\?[^#]*)?", re.IGNORECASE)
_PORT = 26379
_TIMEOUT_SECONDS = 0.5  # as Sentinel's guidelines for clients ask, since the next sentinel is asked only afterwards
_ASK_SECONDS = 2
_WAIT_SECONDS = 0.2  # how long a command waits for the sentinels to confirm the primary


class _Sentinels(Sentinel):
    """While no sentinel can be reached, none can tell of a failover either, so the last primary stays in use."""

    _primary: tuple[str, int] | None = None
    are_silent = False

    def discover_master(self, service_name: str) -> Any:
        """Asks each sentinel once. redis-py's own error lists its clients' options, and no cause if they all answer."""
        causes = []
        silent_count = 0
        for sentinel in self.sentinels:
            where = "{host}:{port}".format_map(sentinel.get_connection_kwargs())
            try:
                services: Any = sentinel.sentinel_masters()
            except redis.AuthenticationError:
                causes.append(f"{where} refused the login: check sentinel_password and sentinel_username in the URL.")
            except redis.ResponseError as error:  # its arguments may hold the password
                causes.append(f"{where} refused: {str(error).partition(', with args')[0]}.")
            except redis.RedisError as error:
                causes.append(f"{where} does not answer: {str(error).rstrip('.')}.")
                silent_count += 1
            else:
                state = services.get(service_name)
                if state and self.check_master_state(state, service_name):  # type: ignore[no-untyped-call]
                    return self._found(sentinel, (state["ip"], state["port"]))
                causes.append(f"{where} {_why_no_primary(service_name, services)}.")
        self.are_silent = silent_count == len(self.sentinels)
        if self.are_silent and self._primary:
            return self._primary
        raise MasterNotFoundError(f"No sentinel names a primary for {service_name!r}. {' '.join(causes)}")

    def _found(self, sentinel: Any, primary: tuple[str, int]) -> tuple[str, int]:
        """That sentinel is asked first from now on."""
        self.sentinels = [sentinel, *(each for each in self.sentinels if each is not sentinel)]
        self.are_silent = False
        self._primary = primary
        return primary


class _Pool(SentinelConnectionPool):
    """redis-py asks only when it connects, but a primary that is cut off from its sentinels goes on taking writes.

    So this asks every few seconds, in the background, where silent sentinels hold nothing up.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]
        self._ask_at = 0.0
        self._asking: Future[Any] | None = None
        self._asking_lock = Lock()

    def get_connection(self, *arguments: Any, **options: Any) -> Any:
        asking = self._ask_if_due()
        if asking and not self.sentinel_manager.are_silent:
            wait([asking], _WAIT_SECONDS)  # so that a process that was idle or paused does not write to an old primary
        return super().get_connection(*arguments, **options)

    def _ask_if_due(self) -> Future[Any] | None:
        with self._asking_lock:
            is_asking = self._asking is not None and not self._asking.done()
            if is_asking or not self.master_address or time.monotonic() < self._ask_at:
                return None
            self._ask_at = time.monotonic() + _ASK_SECONDS
            self._asking = in_background(self.proxy.get_master_address)  # it closes connections to an earlier primary
            return self._asking


class SentinelClient(redis.Redis):
    """A Redis client whose pool follows Sentinel's choice of the primary."""

    connection_pool: _Pool

    @property
    def address(self) -> str:
        pool = self.connection_pool
        place = "{}:{}".format(*pool.master_address) if pool.master_address else "an unknown address"
        return f"{place} (Sentinel's {pool.service_name!r})"

    def close(self) -> None:
        super().close()
        self.connection_pool.sentinel_manager.close()


def is_sentinel_url(url: str) -> bool:
    return url.partition(":")[0].lower().endswith("sentinel")


def open_primary(url: str, **defaults: Any) -> Any:
    """Connects to nothing yet. The URL's login is the servers', and TLS is for the sentinels too."""
    match = _URL.fullmatch(url)
    if not match:
        raise ValueError(URL_FORM)
    scheme, login, hosts, service, database, query = match.groups("")
    options = defaults | parse_url(f"{scheme}://{login}/{database}{query}")  # type: ignore[no-untyped-call]
    options["ssl"] = bool(options.pop("connection_class", None))
    theirs = {name: value for name, value in options.items() if name.startswith(("ssl", "protocol"))}
    theirs |= {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    theirs |= {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS}
    sentinels = _Sentinels([_host_and_port(each) for each in hosts.split(",")], sentinel_kwargs=theirs)
    return sentinels.master_for(unquote(service), SentinelClient, _Pool, **options)


def _host_and_port(text: str) -> tuple[str, int]:
    parts = urlsplit(f"//{text.strip()}")
    if not parts.hostname:
        raise ValueError(URL_FORM)
    return parts.hostname, parts.port or _PORT


def _why_no_primary(service: str, services: dict[str, Any]) -> str:
    if service in services:
        return "says that the primary is down"
    return f"does not know that service; it watches {', '.join(map(repr, services)) or 'none'}"
