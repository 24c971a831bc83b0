"""A small HTTP client for load. It costs far less than a server does, so one core can saturate another."""

import select
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np


def request_for(route: str, user: str) -> bytes:
    body = f'{{"user":"{user}"}}'
    headers = f"Host: x\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"POST {route} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode()


class Load(ExitStack):
    def __init__(self, url: str, requests: Iterator[bytes], connections: int = 32) -> None:
        super().__init__()
        host, _, port = url.removeprefix("http://").rpartition(":")
        self._idle = [self.enter_context(socket.create_connection((host, int(port)))) for _ in range(connections)]
        self._requests, self._busy = requests, {}

    def rate(self, seconds: float) -> float:
        """Answers a second, with a request always waiting on every connection."""
        start, count = time.monotonic(), 0
        while (now := time.monotonic()) < start + seconds or self._busy:
            while self._idle and now < start + seconds:
                self._send(now)
            count += len(self._receive(1))
        return count / (time.monotonic() - start)

    def delays(self, rate: int, seconds: float) -> np.ndarray:
        """Each runs from when its request was due, so a server that holds the client up cannot hide it."""
        due_at = (time.monotonic() + np.arange(int(rate * seconds)) / rate).tolist()[::-1]
        delays = []
        while due_at or self._busy:
            while due_at and self._idle and due_at[-1] <= time.monotonic():
                self._send(due_at.pop())
            delays += self._receive(max(0, due_at[-1] - time.monotonic()) if due_at and self._idle else 1)
        return np.array(delays)

    def _send(self, due_at: float) -> None:
        (connection := self._idle.pop()).sendall(next(self._requests))
        self._busy[connection] = due_at, bytearray()

    def _receive(self, wait_seconds: float) -> list[float]:
        delays = []
        for connection in select.select(self._busy, [], [], wait_seconds)[0]:
            due_at, answer = self._busy[connection]
            answer += (part := connection.recv(2**16))
            assert part, "The server closed the connection."
            if answer.endswith(b"}"):
                assert answer.startswith(b"HTTP/1.1 200"), answer
                delays.append(time.monotonic() - due_at)
                del self._busy[connection]
                self._idle.append(connection)
        return delays
