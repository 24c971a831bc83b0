"""Chooses whose lists to refresh for messages that teach nothing, such as page views. Nothing of it is stored."""

from collections.abc import Sequence

import numpy as np

from bpr_stream.lists.query import rows_with_history
from bpr_stream.model.model import Model
from bpr_stream.model.table import Table
from bpr_stream.records import NO_ROW, Rows

_REST_SECONDS = 5  # between two wake-ups of one user


class WakeUps:
    """Passes on each known user at most once in a few seconds, however many messages name them."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._woken_at = Table(np.uint32)  # by account, in Unix seconds

    def take(self, user_ids: Sequence[str], now: float) -> Rows:
        """The accounts of these users that are to be woken now."""
        if not (user_ids and len(self._model.user_ids)):
            return np.zeros(0, np.int32)
        accounts = np.unique(rows_with_history(self._model, user_ids))
        accounts = accounts[accounts != NO_ROW]
        self._woken_at.grow(self._model.history.users.size)
        accounts = accounts[self._woken_at.data[accounts] <= now - _REST_SECONDS]
        self._woken_at.data[accounts] = int(now)
        woken: Rows = accounts
        return woken
