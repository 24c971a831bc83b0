"""Cuts a layer out of a model that goes on learning, a few pages at a time.

A page is a dump of one section that holds only some rows, and a row in a later page replaces the same row in an earlier
one. So the rows are written in *passes*. The first takes every row for a snapshot, or the changed ones for a delta.
Each later pass takes those that have changed meanwhile. The layer is whole when a pass has begun and ended with no
learning in between, and it then holds exactly the model of that moment.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bpr_stream.model.table import Marks, MoreBytes, Since, dump_parts
from bpr_stream.store.codec import pack
from bpr_stream.store.layers import Sections

PAGE_BYTES = 2**20 - 2**10  # in Redis, a value of 1 MiB or more falls into the allocator's next size

_PENDING = 4  # a mark beside those of `Since`. A change to the row takes it off, which leaves the row to the next pass.
_SAMPLED_ROWS = 1000
_MEASURED_ROWS = 2**14  # of different sizes, at a time
_NO_ROWS = np.empty(0, np.intp)


class LayerCutter:
    """Cuts the pages of one snapshot or delta."""

    def __init__(self, sections: Sections, is_snapshot: bool) -> None:
        """Take the first turn before the model changes."""
        self._sections = sections
        self.is_snapshot = is_snapshot
        self.passes = 0
        self.is_whole = False
        self._has_begun = False
        self._unfinished: deque[tuple[str, int]] = deque()  # the sections of this pass, each with its room in a page
        self._is_still = True  # whether the model is as it was when this pass began
        self.pass_bytes = self._begin_pass()
        self.slow_passes = 0  # those that have had over half the bytes of the one before
        self.cut_bytes = 0  # so far, and counted as `pass_bytes` is: rows that are slow to write count for more

    def turn(self) -> Iterator[tuple[str, bytes]]:
        """The next pages, each after its section. The model must not change while they are taken."""
        self._is_still = not self._has_begun
        self._has_begun = True
        while not self.is_whole:
            if not self._unfinished:
                before = self.pass_bytes
                self.pass_bytes = self._begin_pass()
                self.slow_passes += 2 * self.pass_bytes > before
            section, room_bytes = self._unfinished[0]
            filling = _Filling(room_bytes, self._is_first)
            page = pack(dump_parts(self._sections[section], filling))
            self.cut_bytes += max(len(page), filling.taken_bytes)
            if not filling.is_full:
                self._unfinished.popleft()
            self.is_whole = self._is_still and not self._unfinished
            yield section, page

    @property
    def _is_first(self) -> bool:
        return self.is_snapshot and self.passes == 1

    def _begin_pass(self) -> int:
        """Returns about how many bytes it has."""
        self.passes = self.passes + 1
        self._is_still = True
        marking = _Marking(self._is_first)
        fixed_bytes = 0
        for section, parts in self._sections.items():
            empty_bytes = len(pack(dump_parts(parts, marking)))  # the names and the small tables, which every page has
            self._unfinished.append((section, max(PAGE_BYTES - empty_bytes, PAGE_BYTES // 2)))
            fixed_bytes += empty_bytes
        return fixed_bytes + marking.size_bytes


class _Marking:
    """Marks the rows of a pass, and chooses none."""

    def __init__(self, is_first: bool) -> None:
        self.is_first = is_first
        self.size_bytes = 0

    def take(self, marks: Marks, row_bytes: int, more_bytes: MoreBytes | None = None) -> NDArray[np.intp]:
        marks |= _PENDING if self.is_first else (marks & int(Since.CHECKPOINT)) * _PENDING
        is_pending = marks >= _PENDING
        count = int(np.count_nonzero(is_pending))
        if count:
            more = more_bytes(np.flatnonzero(is_pending)[:: 1 + count // _SAMPLED_ROWS]).mean() if more_bytes else 0
            self.size_bytes += int(count * (row_bytes + more))
        return _NO_ROWS


class _Filling:
    """Chooses marked rows until a page is full."""

    def __init__(self, room_bytes: int, is_first: bool) -> None:
        self._room_bytes = room_bytes
        self.is_first = is_first
        self.taken_bytes = 0
        self.is_full = False

    def take(self, marks: Marks, row_bytes: int, more_bytes: MoreBytes | None = None) -> NDArray[np.intp]:
        if self.is_full or marks.max(initial=0) < _PENDING:
            return _NO_ROWS
        pending = np.flatnonzero(marks >= _PENDING)
        count = 0
        while count < len(pending) and not self.is_full:
            some = pending[count : count + _MEASURED_ROWS]
            ends = self.taken_bytes + np.cumsum(row_bytes + (more_bytes(some) if more_bytes else np.zeros_like(some)))
            fitting = max(int(ends.searchsorted(self._room_bytes, "right")), int(not self.taken_bytes))
            count = count + fitting
            self.is_full = fitting < len(some)
            self.taken_bytes = int(ends[fitting - 1]) if fitting else self.taken_bytes
        marks[pending[:count]] = 0
        return pending[:count]
