"""Keeps each row's figures by day. They are saved with the Kafka offsets, so each event counts once."""

import numpy as np

from bpr_stream.model.ids import Ids
from bpr_stream.model.table import CHANGED, Choice, Part, SparseTable, dump_parts, restore_parts
from bpr_stream.records import NO_ROW, Arrays, Doubles

MOST_DAYS = 90
MOST_LISTS = 1000
DAY_SECONDS = 86_400

MEASURES = ("views", "clicks", "orders", "revenue")
VIEWS, CLICKS, ORDERS, REVENUE = range(len(MEASURES))

# These are kept as rows are, and do not count towards the limit.
OTHER_LISTS = "(other rows)"
ALL_SALES = "\0all sales"  # its revenue is that of every sale, after a click or not
DROPPED = "\0dropped"  # its clicks are those that a limit has closed early
_RESERVED = (OTHER_LISTS, ALL_SALES, DROPPED)

_CELL = np.dtype([("day", np.int64), ("amounts", np.float64, (len(MEASURES),))])


def day_of(seconds: float) -> int:
    """Days are counted from 1970, in UTC."""
    return int(seconds // DAY_SECONDS)


class Figures:
    """One shard's. Each row has a ring of MOST_DAYS cells, and each cell says which day it holds."""

    def __init__(self, most_lists: int = MOST_LISTS) -> None:
        self._most_lists = most_lists
        self._ids = Ids()
        self._cells = SparseTable(_CELL)
        self._parts: dict[str, Part] = {"ids": self._ids, "cells": self._cells}

    @property
    def is_used(self) -> bool:
        """Whether any message has ever named a row."""
        return self._cells.size > 0

    def add(self, list_id: str, day: int, measure: int, amount: float = 1) -> None:
        row = self._ids.row(list_id)
        cell = (self._admit(list_id) if row == NO_ROW else row) * MOST_DAYS + day % MOST_DAYS
        cells = self._cells.view
        held_day = cells.data["day"][cell]
        if held_day < day:
            cells.data[cell] = (day, 0)
        if held_day <= day:
            cells.data["amounts"][cell, measure] += amount
            cells.changed[cell] = CHANGED

    def add_order(self, list_id: str, day: int, revenue: float) -> None:
        self.add(list_id, day, ORDERS)
        self.add(list_id, day, REVENUE, revenue)

    def take_back_order(self, list_id: str, day: int, revenue: float) -> None:
        """A row that has no order on that day had it counted among the other rows."""
        row = self._ids.row(list_id)
        cell = None if row == NO_ROW else self._cells.data[row * MOST_DAYS + day % MOST_DAYS]
        if cell is None or cell["day"] < day or not cell["amounts"][ORDERS]:
            list_id = OTHER_LISTS
        self.add(list_id, day, ORDERS, -1)
        self.add(list_id, day, REVENUE, -revenue)

    def by_day(self, last_day: int, days: int) -> dict[str, Doubles]:
        """For each row that has any on these days, its measures by day, oldest first."""
        wanted = np.arange(last_day - days + 1, last_day + 1)
        cells = self._cells.data.reshape(-1, MOST_DAYS)[:, wanted % MOST_DAYS]
        amounts = cells["amounts"] * (cells["day"] == wanted)[:, :, None]
        return {self._ids.texts[row]: amounts[row] for row in np.flatnonzero(amounts.any(axis=(1, 2))).tolist()}

    def make_room(self, today: int) -> None:
        """Free the rows whose figures have run out.

        If there is still no room, the less used half goes into OTHER_LISTS, so a flood of ids keeps no new row out.
        """
        kept = self.by_day(today, MOST_DAYS)
        list_ids = [each for each in self._ids.texts if each and each not in _RESERVED]
        leaving = [each for each in list_ids if each not in kept]
        if len(list_ids) - len(leaving) >= self._most_lists:
            by_use = sorted(kept.keys() - _RESERVED, key=lambda each: (-kept[each][:, :REVENUE].sum(), each))
            leaving += by_use[self._most_lists // 2 :]
        for list_id in leaving:
            for place, measure in np.argwhere(kept.get(list_id, np.zeros((0, 0)))).tolist():
                self.add(OTHER_LISTS, today - MOST_DAYS + 1 + place, measure, kept[list_id][place, measure])
        rows = self._ids.find(leaving)
        self._ids.release(rows)
        self._cells.clear((rows[:, None] * MOST_DAYS + np.arange(MOST_DAYS)).ravel())

    def dump(self, choice: Choice) -> Arrays:
        return dump_parts(self._parts, choice)

    def restore(self, arrays: Arrays) -> None:
        restore_parts(self._parts, arrays)

    def _admit(self, list_id: str) -> int:
        is_full = len(self._ids) - sum(each in self._ids for each in _RESERVED) >= self._most_lists
        names = [OTHER_LISTS if is_full and list_id not in _RESERVED else list_id]
        rows = self._ids.find(names)
        self._ids.admit(names, rows)
        self._cells.grow(len(self._ids.texts) * MOST_DAYS)
        return int(rows[0])
