"""How tables grow."""

import numpy as np

from bpr_stream.model.neighbours import NEIGHBOURS
from bpr_stream.model.table import Since, Table


def test_a_table_keeps_its_rows_and_is_copied_only_while_it_is_small():
    table, largest_copied = Table(NEIGHBOURS, 1), 0
    table.put(0, (7, 0.5, 0))
    for size in range(1000, 1_000_001, 1000):
        view, before = table.view, table.size
        table.grow(size)
        largest_copied = largest_copied if table.view is view else before
    assert 0 < largest_copied * table.row_bytes < 8 * 2**20
    assert (table.data["members"][0, 0], table.changed_rows(Since.CHECKPOINT).tolist()) == (7, [0])
    assert table.data[-1] == np.zeros((), NEIGHBOURS)
