"""Opens the server's port, and answers on it with uvicorn until the process stops."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

import uvicorn
from prometheus_client import CollectorRegistry
from starlette.types import ASGIApp

from bpr_stream.errors import ServerError
from bpr_stream.persist.connection import Client
from bpr_stream.services.server.app import make_app
from bpr_stream.services.server.follower import Followers
from bpr_stream.settings import Settings

_DRAIN_SECONDS = 3  # for the requests that are under way at a stop
_IDLE_SECONDS = 75  # longer than most proxies keep a connection, so that they are the ones to close it


class HttpWorker(uvicorn.Server):
    NAME = "HTTP server"
    problem: str | None = None

    def __init__(self, app: ASGIApp, listener: socket.socket) -> None:
        # No access log, and uvicorn's other lines go where ours do.
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        super().__init__(config)
        self._listener, self._stop, self.stepped_at = listener, Event(), time.monotonic()
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run(self, stop: Event) -> None:  # type: ignore[override]
        self._stop = stop
        super().run([self._listener])

    async def on_tick(self, counter: int) -> bool:
        """uvicorn calls it ten times a second, and stops when it returns True."""
        self.stepped_at = time.monotonic()
        return await super().on_tick(counter) or self._stop.is_set()


@contextmanager
def open_server(
    settings: Settings, client: Client, registry: CollectorRegistry
) -> Iterator[tuple[Followers, HttpWorker]]:
    with listen(settings.serve.host, settings.serve.port) as listener:
        followers = Followers(settings, client, registry)
        yield followers, HttpWorker(make_app(settings, followers.copies, registry), listener)


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ServerError(f"Cannot listen on {host}:{port}: {error.strerror}. Check --port and serve.host.") from None
