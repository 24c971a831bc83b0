"""Restores ids that an export has turned into floats, as pandas does to a column that has an empty cell."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from bpr_stream.events.values import is_placeholder
from bpr_stream.files.table import Column

_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]{0,14}))(?:\.0+)?")  # a longer one may have lost digits


class WholeIds:
    """Reads 1785.0 as 1785, if every id of its column is a whole number.

    `cells` starts a pass over the column's lines and cells, which is made only once such an id is met.
    """

    def __init__(self, cells: Callable[[], Iterable[tuple[int, Any]]]) -> None:
        self._cells = cells

    def restore(self, cells: Column) -> Column:
        try:
            text = "".join(cells)
        except TypeError:
            text = "".join([cell for cell in cells if type(cell) is str])
        if ".0" not in text or not self._are_all_whole:
            return cells
        return [found[1] if type(cell) is str and (found := _WHOLE.fullmatch(cell)) else cell for cell in cells]

    @cached_property
    def _are_all_whole(self) -> bool:
        texts = (cell for _, cell in self._cells() if type(cell) is str and cell)
        return all(_WHOLE.fullmatch(text) or is_placeholder(text) for text in texts)
