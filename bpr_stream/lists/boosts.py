"""Gives each item the product of the boosts that it matches, as a logarithm, which is added to its score."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpr_stream.lists.conditions import Filter
from bpr_stream.lists.scopes import Scopes
from bpr_stream.model.change_log import ChangeLog
from bpr_stream.model.table import Table
from bpr_stream.records import Floats, Rows

MOST_RAISED = 128
_LARGEST_LOG = 30.0  # many boosts together must stay within the range of a float


class Boost(NamedTuple):
    """The items that pass these filters are `factor` times as likely to be chosen."""

    filters: tuple[Filter, ...]
    factor: float


class Boosts:
    """Follows one model's items under some boosts. Nothing of it is stored."""

    def __init__(self, scopes: Scopes, boosts: Sequence[Boost]) -> None:
        self._scopes = scopes
        self._model = scopes.model
        self._boosts = boosts
        self._logs = Table(np.float32)
        self._versions: list[int] = []  # of each boost's scope
        self._changes_seen: int | None = None
        self._times = (-math.inf, math.inf)
        self.changes = ChangeLog()  # of the items whose boost has changed
        # The most boosted items, newest first. They need no event and no link to a user to become candidates.
        self.raised: Rows = np.zeros(0, np.int32)

    @property
    def logs(self) -> Floats:
        """By item row."""
        self._logs.grow(self._model.items.size)
        return self._logs.data

    def refresh(self, now: float) -> None:
        position = self._model.item_changes.position
        if position == self._changes_seen and self._times[0] < now < self._times[1]:
            return
        scopes = [self._scopes.get(each.filters, now) for each in self._boosts]
        self._changes_seen = position
        self._times = max(each.times[0] for each in scopes), min(each.times[1] for each in scopes)
        versions = [each.version for each in scopes]
        if versions != self._versions:
            self._versions = versions
            self._multiply([each.rows for each in scopes])

    def _multiply(self, members: Sequence[Rows]) -> None:
        logs = np.zeros_like(self.logs)
        for rows, boost in zip(members, self._boosts, strict=True):
            logs[rows] += math.log(boost.factor)
        logs = logs.clip(-_LARGEST_LOG, _LARGEST_LOG)
        self.changes.add(np.flatnonzero(logs != self.logs).astype(np.int32))
        self.logs[:] = logs
        raised = np.flatnonzero(logs > 0)[::-1]
        self.raised = raised[np.argsort(-logs[raised], kind="stable")[:MOST_RAISED]].astype(np.int32)
