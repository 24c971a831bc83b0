"""The HTTP routes of a process: /metrics, /healthz (its loops turn) and /readyz (they can do their work)."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from bpr_stream.errors import ServerError
from bpr_stream.services.service import STUCK_SECONDS, Worker


@contextmanager
def monitor(host: str, port: int, registry: CollectorRegistry, services: Sequence[Worker]) -> Iterator[str]:
    """Serve the routes, and yield their address."""

    class Routes(BaseHTTPRequestHandler):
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
                    self._verdict([f"{each.NAME}: stuck" for each in services if each.stepped_at < since])
                case "/readyz":
                    self._verdict([f"{each.NAME}: {problem}" for each in services if (problem := each.problem)])
                case _:
                    self._answer(404, b"The routes are /metrics, /healthz and /readyz.\n")

        def _verdict(self, problems: list[str]) -> None:
            self._answer(503 if problems else 200, "\n".join([*(problems or ["ok"]), ""]).encode())

        def _answer(self, status: int, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer((host, port), Routes)
    except OSError as error:
        raise ServerError(
            f"Cannot serve metrics on {host}:{port}: {error.strerror}. Check --metrics-port and metrics.host."
        ) from None
    with server:
        Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://{host}:{server.server_port}"
        finally:
            server.shutdown()
