"""Keeps one service running, in a thread of its own, for each shard that falls to this process."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import Event, Thread
from typing import Protocol

from bpr_stream.errors import BprError, ServerError
from bpr_stream.records import Shard
from bpr_stream.services.compiling import run_watched
from bpr_stream.services.service import STUCK_SECONDS, Service

log = logging.getLogger(__name__)

_ASK_SECONDS = 0.1

ServiceFactory = Callable[[Shard], AbstractContextManager[Service]]


class ShardAssignment(Protocol):
    """Says which shards this process should work on."""

    problem: str | None

    def shards(self, wait_seconds: float) -> set[Shard]: ...


class ShardSupervisor:
    """Starts and stops each shard's service as the assignment changes."""

    def __init__(
        self,
        name: str,
        assignment: ShardAssignment,
        make_service: ServiceFactory,
        prepare: Callable[[], None] = lambda: None,
    ) -> None:
        self.NAME = name
        self._assignment = assignment
        self._make_service = make_service
        self._prepare = prepare
        self._threads: dict[Shard, _ShardThread] = {}
        self._asked_at = time.monotonic()
        self._has_asked = False

    @property
    def problem(self) -> str | None:
        found = {shard: problem for shard, thread in self._threads.copy().items() if (problem := thread.problem)}
        named = [problem if shard.of == 1 else f"shard {shard.number}: {problem}" for shard, problem in found.items()]
        return "; ".join(named) or (self._assignment.problem if self._has_asked else "starting")

    @property
    def stepped_at(self) -> float:
        return min([self._asked_at, *(each.service.stepped_at for each in [*self._threads.values()] if each.service)])

    def run(self, stop: Event) -> None:
        self._prepare()
        try:
            while not stop.is_set():
                self._keep(self._assignment.shards(_ASK_SECONDS if self._has_asked else 0.0))
                self._asked_at = time.monotonic()
                self._has_asked = True
                for shard, thread in self._threads.items():
                    error = thread.take_error()
                    if error:
                        raise error
                    if thread.count_silence() > STUCK_SECONDS / _ASK_SECONDS:
                        raise ServerError(f"The {self.NAME} of shard {shard.number} hangs. Start the process again.")
        finally:
            self._keep(set())

    def _keep(self, shards: set[Shard]) -> None:
        leaving = {shard: self._threads.pop(shard) for shard in self._threads.keys() - shards}
        for thread in leaving.values():
            thread.stop.set()
        for shard, thread in leaving.items():
            thread.join(STUCK_SECONDS)
            error = thread.take_error()
            if error:
                crash = None if isinstance(error, BprError) else error
                log.error("The %s of shard %d failed as it stopped: %s", self.NAME, shard.number, error, exc_info=crash)
        for shard in sorted(shards - self._threads.keys()):
            self._threads[shard] = _ShardThread(self._make_service(shard))
            self._threads[shard].start()


class _ShardThread(Thread):
    def __init__(self, service_context: AbstractContextManager[Service]) -> None:
        super().__init__(daemon=True)
        self._service_context = service_context
        self.stop = Event()
        self.service: Service | None = None
        self._error: Exception | None = None
        self._stepped_at = 0.0
        self._silent_rounds = 0

    @property
    def problem(self) -> str | None:
        return self.service.problem if self.service else "starting"

    def take_error(self) -> Exception | None:
        """What ended the service, told only once."""
        error = self._error
        if error:
            self._error = None
        return error

    def count_silence(self) -> int:
        """Calls since the service's last step. Seconds would also count a pause of the whole process."""
        before = self._stepped_at
        self._stepped_at = self.service.stepped_at if self.service else 0.0
        self._silent_rounds = self._silent_rounds + 1 if before == self._stepped_at else 0
        return self._silent_rounds

    def run(self) -> None:
        try:
            with self._service_context as self.service:
                run_watched(self.service, self.stop)
        except Exception as error:
            self._error = error
