"""Keeps a reader from writing the keys of erased people, also with lists that it ranked before the erasure."""

from collections.abc import Sequence

from bpr_stream.store.keys import Keys
from bpr_stream.store.pending_erasures import PendingErasures


class ErasureGuard:
    """Redis refuses a reader's writes after each erasure, until it has called `refresh`."""

    def __init__(self, pending: PendingErasures, keys: Keys, list_names: Sequence[str]) -> None:
        self._pending = pending
        self._starts = [keys.person(""), *(keys.user("", name) for name in list_names)]
        self._taken: set[str] = set()

    def refresh(self) -> None:
        self._pending.refresh()

    @property
    def bars_any(self) -> bool:
        return bool(self._pending.user_ids)

    def bars(self, key: str) -> bool:
        """A list that is ranked after the refresh has no id in its key."""
        user_ids = [key[len(start) :] for start in self._starts if key.startswith(start)]
        return any(not user_id or user_id in self._pending.user_ids for user_id in user_ids)

    def take_new_users(self) -> list[str]:
        """Those whose lists are still to be deleted. Whoever erased them may not have known all their ids."""
        if self._taken is self._pending.user_ids:
            return []
        new = sorted(self._pending.user_ids - self._taken)
        self._taken = self._pending.user_ids
        return new
