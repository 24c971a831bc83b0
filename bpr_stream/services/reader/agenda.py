"""The reader's one queue of work, and its one budget of time. No task keeps time for itself."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from enum import IntEnum
from typing import ClassVar

from bpr_stream.services.service import Clock

_OVERSLEPT_SECONDS = 0.1  # a quiet Redis ends a wait on the feed this much too late, and a task makes that up
_LONGEST_PIECE_SECONDS = 0.5  # a piece that took longer was held up, as by Redis, and earns no rest of minutes
_YIELDING = 0.08  # of its share, which a task keeps while items are being removed from lists


class Priority(IntEnum):
    """A turn goes through these in order."""

    URGENT = 0  # every task that is due gets a piece
    REPAIRS = 1  # only one task does, so that a click waits no longer however many lists there are
    USERS = 2  # every task
    IDLE = 3  # one task, and only if no user was waiting


class Task(ABC):
    """Some lists that are due for one cause."""

    PRIORITY: ClassVar[Priority]
    REMOVES: ClassVar[bool] = False  # whether lists hold wrong items until it is done

    @property
    @abstractmethod
    def due_at(self) -> float:
        """From when it has work, on the monotonic clock; infinity if it has none."""

    @property
    def cpu_share(self) -> float:
        """The most of the reader's time that it may take."""
        return 1.0

    @property
    def ops(self) -> int | None:
        """How many of the model's control messages it has nothing more to do for; None for all."""
        return None

    @abstractmethod
    def work(self) -> None:
        """Do one short piece."""


class Agenda:
    """Gives tasks their turns. After each piece, a task rests for as long as its share demands."""

    def __init__(self, clock: Clock, tasks: Iterable[Task]) -> None:
        self._clock = clock
        self._allowed_at = {task: 0.0 for task in tasks if task.cpu_share}
        self._queues = {
            priority: deque(task for task in self._allowed_at if priority == task.PRIORITY) for priority in Priority
        }
        self._removals = [task for task in self._allowed_at if task.REMOVES]

    @property
    def due_at(self) -> float:
        return min(max(task.due_at, allowed_at) for task, allowed_at in self._allowed_at.items())

    @property
    def ops(self) -> list[int]:
        """Those of the tasks that still have work to do for some control message."""
        return [ops for task in self._allowed_at if (ops := task.ops) is not None]

    def turn(self) -> None:
        self._run_all(Priority.URGENT)
        self._run_next(Priority.REPAIRS)
        if not self._run_all(Priority.USERS):
            self._run_next(Priority.IDLE)

    def _run_all(self, priority: Priority) -> bool:
        """Returns whether any was due."""
        return sum(map(self._run, self._queues[priority])) > 0

    def _run_next(self, priority: Priority) -> None:
        queue = self._queues[priority]
        task = next(filter(self._run, queue), None)
        if task:
            queue.remove(task)
            queue.append(task)

    def _run(self, task: Task) -> bool:
        """Returns False, and does nothing, if the task is not due or has to rest."""
        start = self._clock.monotonic()
        if start < self._allowed_at[task] or start < task.due_at:
            return False
        task.work()
        share = task.cpu_share
        if share < 1 and not task.REMOVES and any(each.due_at < math.inf for each in self._removals):
            share *= _YIELDING
        rested_since = max(self._allowed_at[task], start - _OVERSLEPT_SECONDS)
        worked_seconds = min(self._clock.monotonic() - start, _LONGEST_PIECE_SECONDS)
        self._allowed_at[task] = rested_since + worked_seconds / share
        return True
