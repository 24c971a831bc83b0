"""A relay on loopback in front of a test's Redis, which stops a chosen request or loses its reply."""

import socket
import socketserver
import threading
from contextlib import suppress
from dataclasses import dataclass, field


@dataclass
class Trap:
    text: bytes
    skip: int
    applied: bool
    sprung: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, redis_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.redis_port, self.traps = redis_port, []
        self.url = f"redis://127.0.0.1:{self.server_address[1]}/0"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def trap(self, text, skip=0, applied=False):
        """Catch the next request that holds `text`, after `skip` such ones.

        With `applied`, Redis gets it and the reply is lost. Otherwise it is held until the trap is `released`.
        """
        self.traps.append(Trap(text.encode(), skip, applied))
        return self.traps[-1]

    def catch(self, request):
        for trap in self.traps:
            if trap.skip >= 0 and trap.text in request:
                trap.skip -= 1
                if trap.skip < 0:
                    return trap
        return None


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        self._muted_by = None
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.redis_port)) as upstream:
            for end in self.request, upstream:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pass_replies, args=(upstream,), daemon=True).start()
            while request := self.request.recv(2**20):
                trap = self.server.catch(request)
                if trap and trap.applied:
                    self._muted_by = trap
                elif trap:
                    trap.sprung.set()
                    trap.released.wait()
                upstream.sendall(request)
            upstream.shutdown(socket.SHUT_WR)

    def _pass_replies(self, upstream):
        with suppress(OSError):
            while reply := upstream.recv(2**20):
                if self._muted_by:
                    self._muted_by.sprung.set()
                else:
                    self.request.sendall(reply)
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)
