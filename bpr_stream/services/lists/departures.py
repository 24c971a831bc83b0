"""Users or items that have left the model in, their lists out of Redis."""

from collections.abc import Sequence

from bpr_stream.persist.lists import ListStore
from bpr_stream.services.lists.writer import Lists

_BATCH_IDS = 2000


class Departures:
    """The feed names those who leave. Those who left while no reader followed it are found by a scan of the lists.

    `other_starts` are those of further keys that end in an id, and that `lists.delete` clears too.
    """

    def __init__(
        self, lists: Lists, store: ListStore, published_clock: int, left_at: int, other_starts: Sequence[str] = ()
    ) -> None:
        self._lists, self._store, self._ids = lists, store, list[str]()
        self._unscanned = [lists.key(""), *other_starts] if left_at >= max(1, published_clock) else []
        self._cursor = 0
        self.published_clock = published_clock  # all that left before it are without a list

    def __bool__(self) -> bool:
        return bool(self._ids or self._unscanned)

    def add(self, ids: list[str], clock: int) -> None:
        if not self:
            self.published_clock = clock
        self._ids += ids

    def work(self) -> None:
        if self._unscanned:
            cursor, listed = self._store.scan(self._cursor, self._unscanned[0])
            self._lists.delete(listed)
            self._cursor = cursor
            if not cursor:
                del self._unscanned[0]
        while self._ids:
            self._lists.delete(self._ids[-_BATCH_IDS:])
            del self._ids[-_BATCH_IDS:]
