"""Recognises what programs and exports write where they have no id, such as `undefined`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Words that may be real ids, such as NA, 0 and "guest", are not among them.
_WORDS = (
    *("undefined", "null", "(null)", "<null>", "none", "nil", "<nil>", "nan", "<na>", "n/a", "#n/a", "\\n"),
    *("(not set)", "[object object]", "00000000-0000-0000-0000-000000000000", "0" * 32),
)
# Every mix of capitals, a few thousand in all. Looking an id up here costs far less than lowering its case.
_SPELLINGS = frozenset(
    "".join(letters) for word in _WORDS for letters in product(*({letter, letter.upper()} for letter in word))
)


class Placeholders:
    """The ids that stand for "no id", so that many people or items share them. Case and outer spaces do not count.

    `kept` are those that are real ids here, exactly as they are written.
    """

    def __init__(self, kept: Iterable[str] = ()) -> None:
        self._kept = frozenset(kept)

    def __contains__(self, id_: object) -> bool:
        return isinstance(id_, str) and id_.strip() in _SPELLINGS and id_ not in self._kept

    def among(self, cells: Sequence[Any]) -> set[str]:
        """The placeholders among these values, which may be of any type. It is quick where all are real ids."""
        with suppress(TypeError):
            if _SPELLINGS.isdisjoint(map(str.strip, cells)):
                return set()
        return {cell for cell in cells if isinstance(cell, str) and cell.strip() in _SPELLINGS} - self._kept

    def flags(self, ids: Sequence[str]) -> NDArray[np.bool_]:
        """Which of these ids are placeholders."""
        found = self.among(ids)
        if not found:
            return np.zeros(len(ids), bool)
        return np.fromiter(map(found.__contains__, ids), bool, len(ids))


ALL_PLACEHOLDERS = Placeholders()  # for values that `events.keep_ids` does not apply to
