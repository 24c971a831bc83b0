"""Merged ids. An alias keeps a row of its own, with no history, which points at its account's row."""

from collections import defaultdict

import numpy as np

from bpr_stream.model.table import Choice, Since, Table
from bpr_stream.records import Arrays, Rows


class Aliases:
    """Which user rows stand for which account."""

    def __init__(self) -> None:
        self._accounts = Table(np.int32)  # by user row: the account's row + 1, or 0. An account is never an alias.
        self._by_account: defaultdict[int, set[int]] = defaultdict(set)

    def __bool__(self) -> bool:
        return bool(self._by_account)

    def accounts(self, users: Rows) -> Rows:
        """Whose history each of these rows stands for. NO_ROW stays NO_ROW."""
        if not self:
            return users
        self._accounts.grow(int(users.max(initial=0)) + 1)
        pointers = self._accounts.data[users] * (users >= 0)
        return np.where(pointers, pointers - 1, users)

    def is_alias(self, row: int) -> bool:
        return 0 <= row < self._accounts.size and bool(self._accounts.data[row])

    def of(self, account: int) -> list[int]:
        return sorted(self._by_account.get(account, ()))

    def largest(self) -> tuple[int, int]:
        """The account with the most aliases, and their number, which is 0 if there is none."""
        counts = np.bincount(self._accounts.data, minlength=2)[1:]
        return int(counts.argmax()), int(counts.max())

    def with_aliases(self, users: Rows) -> Rows:
        aliases = [alias for user in users.tolist() for alias in self.of(user)] if self else []
        return np.union1d(users, np.array(aliases, np.int32))

    def join(self, account: int, alias: int) -> None:
        """The alias leaves the account that it had, and brings the aliases that it has."""
        for row in [alias, *self.of(alias)]:
            self._point(row, account + 1)

    def clear(self, users: Rows) -> None:
        for row in users[self.accounts(users) != users].tolist():
            self._point(row, 0)

    def dump(self, choice: Choice) -> Arrays:
        rows = self._accounts.take(choice)
        rows = rows[self._accounts.data[rows] > 0] if choice.is_first else rows
        return {"rows": rows.astype(np.int32), "accounts": self._accounts.data[rows]}

    def restore(self, arrays: Arrays) -> None:
        for row, pointer in zip(arrays["rows"].tolist(), arrays["accounts"].tolist(), strict=True):
            self._point(row, pointer)
        self._accounts.forget(arrays["rows"], Since.CHECKPOINT)

    def _point(self, row: int, pointer: int) -> None:
        self._accounts.grow(row + 1)
        before = int(self._accounts.data[row])
        if before:
            self._by_account[before - 1].remove(row)
            if not self._by_account[before - 1]:
                del self._by_account[before - 1]
        if pointer:
            self._by_account[pointer - 1].add(row)
        self._accounts.put(row, pointer)
