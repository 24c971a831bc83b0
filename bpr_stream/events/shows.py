"""Remembers which items a `show` has named since they were last hidden."""

from collections.abc import Sequence

import numpy as np

from bpr_stream.model.ids import Ids
from bpr_stream.model.table import Choice
from bpr_stream.records import NO_ROW, Arrays, ControlOp


class Shows:
    """By these, a promotion tells an item that a model has shown again from one whose hide it never got."""

    def __init__(self) -> None:
        self._ids = Ids()

    def __contains__(self, item_id: str) -> bool:
        return item_id in self._ids

    def note(self, ops: Sequence[ControlOp]) -> None:
        latest = {op.id: op.action for op in ops if op.action in ("hide", "show")}
        if not latest:
            return
        hidden = self._ids.find([item_id for item_id, action in latest.items() if action == "hide"])
        self._ids.release(np.sort(hidden[hidden != NO_ROW]))
        shown = [item_id for item_id, action in latest.items() if action == "show"]
        self._ids.admit(shown, self._ids.find(shown))

    def dump(self, choice: Choice) -> Arrays:
        return self._ids.dump(choice)

    def restore(self, arrays: Arrays) -> None:
        if arrays:  # formats before 6 have none, and neither has a model that was saved from Python
            self._ids.restore(arrays)
