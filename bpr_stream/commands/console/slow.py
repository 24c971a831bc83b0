"""Keeps the results of slow reads, so that no page waits for one."""

import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from threading import Lock
from typing import Generic, NamedTuple, TypeVar

from bpr_stream.background import in_background

_Value = TypeVar("_Value")

_WAIT_SECONDS = 0.1  # enough for a small shop, which then never sees that something is loading
_REST_TIMES = 10  # a read is repeated only after this many times as long as it took


class Reading(NamedTuple, Generic[_Value]):
    """What a slow read has given so far. It has neither a value nor an error until the first read ends."""

    value: _Value | None = None
    error: str | None = None
    time: float = 0.0  # when it ended, in Unix seconds


class Slow(Generic[_Value]):
    """Reads only when a page asks, one read at a time. A page gets the last result while the next is under way."""

    def __init__(self, fresh_seconds: float) -> None:
        self._fresh_seconds = fresh_seconds
        self._lock = Lock()
        self._last: tuple[Hashable, Reading[_Value]] = None, Reading()
        self._stale_at = 0.0
        self._running: Future[None] | None = None

    def get(self, key: Hashable, read: Callable[[], _Value]) -> Reading[_Value]:
        """`key` says what is read. A result for another key is never given."""
        with self._lock:
            is_due = key != self._last[0] or time.monotonic() > self._stale_at
            started = None
            if is_due and (self._running is None or self._running.done()):
                started = in_background(lambda: self._read(key, read))
                self._running = started
        if started:
            wait([started], _WAIT_SECONDS)
        last_key, reading = self._last
        return reading if last_key == key else Reading()

    def _read(self, key: Hashable, read: Callable[[], _Value]) -> None:
        start = time.monotonic()
        try:
            reading = Reading(read(), None, time.time())
        except Exception as error:  # the page says it
            reading = Reading(None, str(error), time.time())
        end = time.monotonic()
        self._stale_at = end + max(self._fresh_seconds, _REST_TIMES * (end - start))
        self._last = key, reading
