"""The two-way map between users' ids and our dense rows."""

from collections.abc import Iterable, Sequence
from itertools import filterfalse, repeat

import numpy as np

from bpr_stream.model.table import Choice, packed, unpacked
from bpr_stream.records import NO_ROW, Arrays, Rows

_ROW_BYTES = 48  # far more than is stored beside an id, as a page full of ids would take too long to make


class Ids:
    """Gives each id a row, and reuses the rows of ids that have left."""

    def __init__(self) -> None:
        self.texts: list[str] = []  # by row; empty for a free one
        self._rows: dict[str, int] = {}
        self._changed = bytearray()
        self._free: list[int] = []  # highest first; found again after `restore`

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, text: str) -> bool:
        return text in self._rows

    def used_rows(self) -> Rows:
        if len(self._rows) == len(self.texts):  # as before an eviction, which should not wait to read every id
            return np.arange(len(self.texts), dtype=np.int32)
        return np.flatnonzero(np.fromiter(map(bool, self.texts), bool, len(self.texts))).astype(np.int32)

    def find(self, ids: Sequence[str]) -> Rows:
        """Each id's row, or NO_ROW. Reading never makes a row."""
        return np.fromiter(map(self._rows.get, ids, repeat(NO_ROW)), np.int32, len(ids))

    def row(self, text: str) -> int:
        return self._rows.get(text, NO_ROW)

    def at(self, rows: Iterable[int]) -> list[str]:
        return [self.texts[row] for row in rows]

    def has_any(self, ids: Sequence[str]) -> bool:
        return not self._rows.keys().isdisjoint(ids)

    def fitting(self, ids: Sequence[str], rows: Rows, limit: int) -> int:
        """How many of these ids, from the first, can be admitted within the limit. `rows` is what `find` gave."""
        room = limit - len(self)
        if len(ids) <= room:
            return len(ids)
        if room < 0:  # the limit was lowered
            return 0
        places = np.flatnonzero(rows == NO_ROW)
        new = set()
        for place in places.tolist() if len(places) > room else ():
            new.add(ids[place])
            if len(new) > room:
                return int(place)
        return len(ids)

    def admit(self, ids: Sequence[str], rows: Rows) -> list[int]:
        """Give the lowest free rows to the ids that `find` did not know. Fills in `rows`, and returns the new ones."""
        (places,) = (rows == NO_ROW).nonzero()
        if not len(places):
            return []
        unknown = [ids[place] for place in places.tolist()]
        texts = [*filterfalse(self._rows.__contains__, dict.fromkeys(unknown))]
        new = self._free_rows(len(texts))
        self._rows.update(zip(texts, new, strict=True))
        for row, text in zip(new, texts, strict=True):
            self.texts[row] = text
            self._changed[row] = True
        rows[places] = self.find(unknown)
        return new

    def release(self, rows: Rows) -> list[str]:
        """Free these rows, and return the ids that had them."""
        texts = self.at(rows.tolist())
        if self._free or len(self._rows) == len(self.texts):
            self._free = sorted(self._free + rows.tolist(), reverse=True)
        for row, text in zip(rows.tolist(), texts, strict=True):
            del self._rows[text]
            self.texts[row] = ""
            self._changed[row] = True
        return texts

    def dump(self, choice: Choice) -> Arrays:
        marks = np.frombuffer(self._changed, np.uint8)
        rows = choice.take(marks, _ROW_BYTES, lambda some: np.fromiter(map(len, self.at(some.tolist())), int))
        return {"rows": rows.astype(np.int32), "texts": packed(self.at(rows.tolist()))}

    def restore(self, arrays: Arrays) -> None:
        self.put(arrays["rows"].tolist(), unpacked(arrays["texts"], list[str]))

    def put(self, rows: Sequence[int], texts: Sequence[str]) -> None:
        """Give these rows the ids that they have in another copy. An empty text frees its row."""
        for row in rows:
            if row < len(self.texts) and self._rows.get(self.texts[row]) == row:  # else the id has a later row
                del self._rows[self.texts[row]]
        self.texts += [""] * (max(rows, default=NO_ROW) + 1 - len(self.texts))
        self._changed += bytes(len(self.texts) - len(self._changed))
        for row, text in zip(rows, texts, strict=True):
            self.texts[row] = text
        self._rows.update(zip(texts, rows, strict=True))
        self._rows.pop("", None)
        self._free = []

    def _free_rows(self, count: int) -> list[int]:
        """The lowest, with more at the end if they are too few."""
        size = len(self.texts)
        reused = min(count, size - len(self._rows))
        if reused > len(self._free):
            self._free = [row for row, text in enumerate(self.texts) if not text][::-1]
        self.texts += [""] * (count - reused)
        self._changed += bytes(count - reused)
        return [*(self._free.pop() for _ in range(reused)), *range(size, len(self.texts))]
