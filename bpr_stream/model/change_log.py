"""A record of the rows that changed last, so that what is derived from them can catch up cheaply. It is not stored."""

import numpy as np

from bpr_stream.records import Rows

_CAPACITY = 2**17


class ChangeLog:
    """Remembers which rows changed most recently."""

    def __init__(self) -> None:
        self._rows = np.empty(_CAPACITY, np.int32)
        self._count = 0
        self.position = 0  # rises with every change

    def add(self, rows: Rows) -> None:
        if self._count + len(rows) > _CAPACITY:
            if len(rows) > _CAPACITY // 2:
                self.reset()
                return
            self._rows[: _CAPACITY // 2] = self._rows[self._count - _CAPACITY // 2 : self._count]
            self._count = _CAPACITY // 2
        self._rows[self._count : self._count + len(rows)] = rows
        self._count += len(rows)
        self.position += len(rows)

    def reset(self) -> None:
        """Any row may have changed."""
        self._count = 0
        self.position = self.position + 1

    def since(self, position: int | None) -> Rows | None:
        """The rows that changed after that position, with repeats. None if the log does not reach back so far."""
        if position is None or self.position - position > self._count:
            return None
        return self._rows[self._count - (self.position - position) : self._count]
