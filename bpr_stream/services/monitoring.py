"""The HTTP routes of a process: /metrics, /healthz (its loops turn) and /readyz (they can do their work)."""

import socket
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from bpr_stream.services.listening import open_port, url_of
from bpr_stream.services.service import STUCK_SECONDS, Worker

MAX_CONNECTIONS = 32


class _Server(ThreadingTCPServer):
    """Each connection takes a thread and a file, so at the limit a new one closes the oldest."""

    daemon_threads = True

    def __init__(self, listener: socket.socket, routes: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(listener.getsockname(), routes, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self._open = deque[socket.socket]()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._open = deque(each for each in self._open if each.fileno() >= 0)
        if len(self._open) == MAX_CONNECTIONS:
            with suppress(OSError):  # its thread may have closed it meanwhile
                self._open.popleft().shutdown(socket.SHUT_RDWR)
        self._open.append(request)
        super().process_request(request, client_address)


@contextmanager
def monitor(host: str, port: int, registry: CollectorRegistry, services: Sequence[Worker]) -> Iterator[str]:
    """Serve the routes, and yield their address."""

    class Routes(BaseHTTPRequestHandler):
        """Answers one connection's requests."""

        timeout = 10

        def handle(self) -> None:
            with suppress(ConnectionError):  # a scraper that gave up waiting is not worth a traceback
                super().handle()

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    self._answer(200, generate_latest(registry))
                case "/healthz":
                    since = time.monotonic() - STUCK_SECONDS
                    self._answer_with([f"{each.NAME}: stuck" for each in services if each.stepped_at < since])
                case "/readyz":
                    self._answer_with([f"{each.NAME}: {problem}" for each in services if (problem := each.problem)])
                case _:
                    self._answer(404, b"The routes are /metrics, /healthz and /readyz.\n")

        def _answer_with(self, problems: list[str]) -> None:
            self._answer(503 if problems else 200, "\n".join([*(problems or ["ok"]), ""]).encode())

        def _answer(self, status: int, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    listener = open_port(host, port, "serve metrics", "--metrics-port and metrics.host")
    with _Server(listener, Routes) as server:
        Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield url_of(listener)
        finally:
            server.shutdown()
