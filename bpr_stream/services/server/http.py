"""Opens the server's port, and answers on it with uvicorn until the process stops."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Event

import uvicorn
from prometheus_client import CollectorRegistry
from starlette.types import ASGIApp

from bpr_stream.services.listening import BACKLOG, open_port, url_of
from bpr_stream.services.server.app import make_app
from bpr_stream.services.server.connections import IDLE_SECONDS, Connection, Connections
from bpr_stream.services.server.copies import Copies
from bpr_stream.settings import Settings

_DRAIN_SECONDS = 3  # for the requests that are under way at a stop
_ACCEPTED_AT_ONCE = 8


class HttpWorker(uvicorn.Server):
    """Runs uvicorn as one of the process's services."""

    NAME = "HTTP server"
    problem: str | None = None

    def __init__(self, app: ASGIApp, listener: socket.socket) -> None:
        self._connections = Connections()
        # No access log, and uvicorn's other lines go where ours do.
        config = uvicorn.Config(
            app,
            http=partial(Connection, self._connections),  # type: ignore[arg-type]
            backlog=_ACCEPTED_AT_ONCE,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        super().__init__(config)
        self._listener = listener
        self._stop = Event()
        self.stepped_at = time.monotonic()
        self.url = url_of(listener)

    def run(self, stop: Event) -> None:  # type: ignore[override]
        self._stop = stop
        super().run([self._listener])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """asyncio accepts its whole `backlog` before any connection is counted, which could use up the open files.

        So it is given a small one, and the system's queue is made long again here.
        """
        await super().startup(sockets)
        self._listener.listen(BACKLOG)

    async def on_tick(self, counter: int) -> bool:
        """uvicorn calls it ten times a second, and stops when it returns True."""
        self.stepped_at = time.monotonic()
        self._connections.close_overdue()
        return await super().on_tick(counter) or self._stop.is_set()


@contextmanager
def open_server(settings: Settings, copies: Copies, registry: CollectorRegistry) -> Iterator[HttpWorker]:
    with listen(settings.serve.host, settings.serve.port) as listener:
        yield HttpWorker(make_app(settings, copies, registry), listener)


def listen(host: str, port: int) -> socket.socket:
    return open_port(host, port, "listen", "--port and serve.host")
