"""Each user's market: their latest value at the path that `lists.match` names.

Only a hash of it is kept, so it takes eight bytes whatever the events hold. The catalogue has the texts that matter.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from bpr_stream.model.table import Table
from bpr_stream.records import Hashes, Rows

NO_MARKET = 0


def hash_of(market: str | None) -> int:
    return int.from_bytes(hashlib.blake2b(market.encode(), digest_size=8).digest()) | 1 if market else NO_MARKET


def hashes_of(markets: Sequence[str | None]) -> Hashes:
    known = {market: hash_of(market) for market in set(markets)}
    return np.fromiter(map(known.__getitem__, markets), np.uint64, len(markets))


class Markets(Table):
    """It reaches only as far as the last user who has had a market."""

    def __init__(self) -> None:
        super().__init__(np.uint64)

    def of(self, users: Rows) -> Hashes:
        hashes = np.zeros(len(users), np.uint64)
        is_inside = (users >= 0) & (users < self.size)
        hashes[is_inside] = self.data[users[is_inside]]
        return hashes

    def note(self, users: Rows, hashes: Hashes) -> None:
        """Take these, oldest first. NO_MARKET leaves a user's market as it is."""
        known = np.flatnonzero(hashes)[::-1]
        users, latest = np.unique(users[known], return_index=True)
        self.grow(int(users.max(initial=-1)) + 1)
        self.put(users, hashes[known[latest]])

    def clear(self, rows: Rows) -> None:
        super().clear(rows[rows < self.size])
