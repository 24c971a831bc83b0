"""The users whose new events are not yet in their list, oldest first. Each waits in it at most once."""

from collections import deque

import numpy as np

from bpr_stream.model.table import Table
from bpr_stream.records import Longs, Records, Rows

# Each user with their first unpublished event: the clock after it, and its record's time (0 if unknown).
WAITING = np.dtype([("user", np.int32), ("clock", np.int64), ("record_time_ms", np.int64)])


class UserQueue:
    """A queue of users, which ignores a user who is already in it."""

    def __init__(self) -> None:
        self._runs: deque[Records] = deque()
        self._is_waiting = Table(np.bool_)
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def add(self, users: Rows, clocks: Longs, record_times_ms: Longs) -> None:
        """Add the users of these events, whose clocks rise."""
        self._is_waiting.grow(int(users.max(initial=-1)) + 1)
        firsts = np.sort(np.unique(users, return_index=True)[1])
        firsts = firsts[~self._is_waiting.data[users[firsts]]]
        if len(firsts):
            run = np.empty(len(firsts), WAITING)
            run["user"] = users[firsts]
            run["clock"] = clocks[firsts]
            run["record_time_ms"] = record_times_ms[firsts]
            self._is_waiting.data[run["user"]] = True
            self._runs.append(run)
            self._size += len(run)

    def peek(self, limit: int) -> Records:
        """The first users. They stay until `remove`, so that a failed write loses nobody."""
        while len(self._runs) > 1 and len(self._runs[0]) < limit:
            self._runs.appendleft(np.concatenate([self._runs.popleft(), self._runs.popleft()]))
        return self._runs[0][:limit] if self._runs else np.empty(0, WAITING)

    def remove(self, first: Records) -> None:
        """Drop the users that `peek` has just returned."""
        self._is_waiting.data[first["user"]] = False
        self._size -= len(first)
        rest = self._runs.popleft()[len(first) :]
        if len(rest):
            self._runs.appendleft(rest)

    def oldest_clock(self) -> int | None:
        return int(self._runs[0]["clock"][0]) if self._runs else None
