"""The two-way map between users' ids and our dense rows."""

from collections.abc import Sequence
from itertools import repeat

import msgspec
import numpy as np

from bpr_stream.records import NO_ROW, Arrays, Rows
from bpr_stream.state.table import Since


class Ids:
    def __init__(self) -> None:
        self.texts: list[str] = []  # by row
        self._rows: dict[str, int] = {}
        self._changed: list[int] = []

    def __len__(self) -> int:
        return len(self._rows)

    def find(self, ids: Sequence[str]) -> Rows:
        """Each id's row, or NO_ROW. Reading never makes a row."""
        return np.fromiter(map(self._rows.get, ids, repeat(NO_ROW)), np.int32, len(ids))

    def admit(self, ids: Sequence[str]) -> tuple[Rows, list[int]]:
        """Each id's row, and the rows that were made for new ids, in order of appearance."""
        rows, new = self.find(ids), []
        for place in np.flatnonzero(rows == NO_ROW).tolist():
            row = self._rows.get(ids[place])
            if row is None:
                row = self._rows[ids[place]] = len(self.texts)
                self.texts.append(ids[place])
                new.append(row)
            rows[place] = row
        self._changed += new
        return rows, new

    def dump(self, since: Since) -> Arrays:
        rows, self._changed = range(len(self.texts)) if since is Since.START else self._changed, []
        return self.dump_rows(rows)

    def dump_rows(self, rows: Sequence[int]) -> Arrays:
        packed = msgspec.msgpack.encode([self.texts[row] for row in rows])
        return {"rows": np.array(rows, np.int32), "texts": np.frombuffer(packed, np.uint8)}

    def restore(self, arrays: Arrays) -> None:
        rows, texts = arrays["rows"].tolist(), msgspec.msgpack.decode(arrays["texts"].data)
        self.texts += [""] * (max(rows, default=NO_ROW) + 1 - len(self.texts))
        for row, text in zip(rows, texts, strict=True):
            self.texts[row] = text
        self._rows.update(zip(texts, rows, strict=True))
