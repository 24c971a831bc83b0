"""Marks the items whose fields did not come from the catalogue's present topics, so that no topic need have them."""

import numpy as np

from bpr_stream.model.table import Choice, Table
from bpr_stream.records import NO_ROW, Arrays, Flags, Rows


class OutsideItems:
    """One bit for each part of each item row. It is set for a backfill's items, and for those of a deleted topic."""

    def __init__(self) -> None:
        self._bits = Table(np.uint16)  # empty in a model whose topics have given it every item

    def __bool__(self) -> bool:
        return bool(self._bits.size)

    def mark(self, items: Flags, part: int) -> None:
        rows = np.flatnonzero(items)
        if len(rows):
            self._bits.grow(len(items))
            self._bits.put(rows, self._bits.data[rows] | 1 << part)

    def unmark(self, rows: Rows, part: int) -> None:
        rows = rows[self.has(rows, part)]
        self._bits.put(rows, self._bits.data[rows] ^ 1 << part)

    def has(self, rows: Rows, part: int) -> Flags:
        is_marked: Flags = (rows != NO_ROW) & (rows < self._bits.size)
        is_marked[is_marked] = self._bits.data[rows[is_marked]] >> part & 1
        return is_marked

    def dump(self, choice: Choice) -> Arrays:
        return self._bits.dump(choice)

    def restore(self, arrays: Arrays) -> None:
        if arrays:  # formats 1 to 5 have none
            self._bits.restore(arrays)
