"""The items that no list may hold. They are kept by id, so a hide holds for an item that has no row."""

from collections.abc import Sequence

import numpy as np

from bpr_stream.config.placeholders import ALL_PLACEHOLDERS, Placeholders
from bpr_stream.model.change_log import ChangeLog
from bpr_stream.model.ids import Ids
from bpr_stream.model.table import Choice, Table
from bpr_stream.records import NO_ROW, Arrays, Flags


class HiddenItems:
    """`ids` are those that were hidden. An item whose id is a placeholder counts as hidden too, which is not stored."""

    def __init__(self, item_ids: Ids, changes: ChangeLog, placeholders: Placeholders = ALL_PLACEHOLDERS) -> None:
        self._placeholders = placeholders
        self._placeholder_ids: set[str] = set()  # those that have had a row
        self.ids = Ids()
        self._item_ids = item_ids
        self._changes = changes
        self._flags = Table(np.bool_)  # by item row
        self._is_restored = False  # and the flags have not been set since

    def __bool__(self) -> bool:
        return bool(len(self.ids)) or self.has_placeholders

    def __contains__(self, item_id: str) -> bool:
        return item_id in self.ids or item_id in self._placeholders

    @property
    def has_placeholders(self) -> bool:
        """Whether the model holds such an item, as from its catalogue or from an earlier version."""
        self._update()
        return bool(self._placeholder_ids)

    @property
    def flags(self) -> Flags:
        self._update()
        return self._flags.data

    def hide(self, ids: Sequence[str]) -> None:
        self.ids.admit(ids, self.ids.find(ids))
        self._mark(ids, True)

    def show(self, ids: Sequence[str]) -> None:
        rows = np.unique(self.ids.find(ids))
        self.ids.release(rows[rows != NO_ROW])
        self._mark([each for each in ids if each not in self._placeholders], False)

    def note_new(self, rows: Sequence[int]) -> None:
        """These item rows have passed to new ids."""
        if len(rows):
            ids = self._item_ids.at(rows)
            self._update()
            self._placeholder_ids |= self._placeholders.among(ids)
            if self.ids.texts or self._placeholder_ids:
                self.flags[rows] = [each in self for each in ids]

    def dump(self, choice: Choice) -> Arrays:
        return self.ids.dump(choice)

    def restore(self, arrays: Arrays) -> None:
        self.ids.restore(arrays)
        self._changes.reset()
        self._is_restored = True

    def _update(self) -> None:
        self._flags.grow(len(self._item_ids.texts))
        if self._is_restored:
            self._is_restored = False
            self._placeholder_ids = self._placeholders.among(self._item_ids.texts)
            rows = self._item_ids.find([*self.ids.texts, *self._placeholder_ids])
            self._flags.data[:] = False
            self._flags.data[rows[rows != NO_ROW]] = True

    def _mark(self, ids: Sequence[str], is_hidden: bool) -> None:
        rows = self._item_ids.find(ids)
        self.flags[rows[rows != NO_ROW]] = is_hidden
        self._changes.add(rows[rows != NO_ROW])
