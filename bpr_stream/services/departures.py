"""Users who have left the model in, their lists out of Redis."""

from bpr_stream.persist.lists import ListStore
from bpr_stream.records import NO_ROW
from bpr_stream.state.model import Model

_BATCH_USERS = 2000


class Departures:
    """The feed names those who leave. Those who left while no reader followed it are found by a scan of the lists."""

    def __init__(self, model: Model, store: ListStore, published_clock: int) -> None:
        self._model, self._store, self._user_ids = model, store, list[str]()
        left_at = int(model.totals.data["user_left_at"][0])
        self._cursor = 0 if left_at >= max(1, published_clock) else None
        self._since = published_clock

    def __bool__(self) -> bool:
        return bool(self._user_ids) or self._cursor is not None

    def add(self, user_ids: list[str], clock: int) -> None:
        if not self:
            self._since = clock
        self._user_ids += user_ids

    def published_clock(self) -> int | None:
        """Everyone who left before this clock is without a list; None if all are."""
        return self._since if self else None

    def work(self) -> None:
        if self._cursor is not None:
            cursor, listed = self._store.scan(self._cursor)
            self._delete(listed)
            self._cursor = cursor or None
        while self._user_ids:
            self._delete(self._user_ids[-_BATCH_USERS:])
            del self._user_ids[-_BATCH_USERS:]

    def _delete(self, user_ids: list[str]) -> None:
        rows = self._model.user_ids.find(user_ids).tolist()  # some may have come back
        self._store.delete([user_id for user_id, row in zip(user_ids, rows, strict=True) if row == NO_ROW])
