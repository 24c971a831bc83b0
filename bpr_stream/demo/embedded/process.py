"""Runs a server as a child process that Ctrl-C does not reach and that cannot outlive its parent."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# `read` returns when the pipe closes, which the kernel sees to even if the parent dies by SIGKILL. Linux's
# parent-death signal is no substitute: macOS lacks it, and it fires when the starting *thread* ends.
_WATCHDOG = 'read -r _; kill -s KILL -- "-$1"; rm -rf -- "$2"'
_STOP_SECONDS = 20


def find_free_port() -> int:
    """A loopback port that is free now. Another process may take it before the caller does."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class ServerProcess:
    """`command`, running in the throw-away `folder`, which is deleted if this process dies while it runs."""

    def __init__(self, command: Sequence[str], folder: Path) -> None:
        self._log_path = folder / "server.log"
        # In a session of its own, the server is still there while our services save their work after Ctrl-C.
        with self._log_path.open("wb") as log:
            self._server = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
            self.pid = self._server.pid
            try:
                self._watchdog = subprocess.Popen(
                    ["/bin/sh", "-c", _WATCHDOG, "watchdog", str(self.pid), folder],
                    env={"PATH": os.defpath},
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except BaseException:
                self._server.kill()
                self._server.wait()
                raise

    @property
    def running(self) -> bool:
        return self._server.poll() is None

    def read_log(self) -> str:
        return self._log_path.read_text(errors="replace")

    def wait_until_ready(self, log_text: str, timeout_seconds: float) -> bool:
        """Wait for the server to log `log_text`. If it exits or takes too long, clean up and return False.

        An answer on the port would prove less: it could come from a process that took the port first.
        """
        deadline = time.monotonic() + timeout_seconds
        while self.running and time.monotonic() < deadline:
            if log_text in self.read_log():
                return True
            time.sleep(0.01)
        self.kill()
        return False

    def wait(self) -> int:
        """Wait for the process to exit, and return its status. If the wait is interrupted, kill it."""
        try:
            return self._server.wait()
        finally:
            self.kill()

    def stop(self) -> None:
        """Ask the server to shut down, and kill it if it does not."""
        try:
            self._server.terminate()
            self._server.send_signal(signal.SIGCONT)  # a paused process would never see the request
            with suppress(subprocess.TimeoutExpired):
                self._server.wait(_STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        """End the server at once, with any children that it forked."""
        if self.running:
            with suppress(ProcessLookupError, PermissionError):  # it may have exited this instant
                os.killpg(self.pid, signal.SIGKILL)
        self._watchdog.kill()
        self._watchdog.communicate()
        self._server.wait()
