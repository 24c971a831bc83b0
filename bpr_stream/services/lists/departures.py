"""Users or items that have left the model in, their lists out of Redis."""

from bpr_stream.persist.lists import ListStore
from bpr_stream.services.lists.writer import Lists

_BATCH_IDS = 2000


class Departures:
    """The feed names those who leave. Those who left while no reader followed it are found by a scan of the lists."""

    def __init__(self, lists: Lists, store: ListStore, published_clock: int, left_at: int) -> None:
        self._lists, self._store, self._ids = lists, store, list[str]()
        self._cursor = 0 if left_at >= max(1, published_clock) else None
        self.published_clock = published_clock  # all that left before it are without a list

    def __bool__(self) -> bool:
        return bool(self._ids) or self._cursor is not None

    def add(self, ids: list[str], clock: int) -> None:
        if not self:
            self.published_clock = clock
        self._ids += ids

    def work(self) -> None:
        if self._cursor is not None:
            cursor, listed = self._store.scan(self._cursor, self._lists.key(""))
            self._lists.delete(listed)
            self._cursor = cursor or None
        while self._ids:
            self._lists.delete(self._ids[-_BATCH_IDS:])
            del self._ids[-_BATCH_IDS:]
