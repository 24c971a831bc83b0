"""Recall@10 on the real logs, with default settings, through the public API."""

import pytest

from tests.support.protocol import read_log, recall_at_10


@pytest.mark.parametrize(
    ("name", "start", "rows", "target"),
    [("ml-100k", None, None, 0.175), ("movietweetings", None, None, 0.24), ("globo", 1_500_000, 2_000_000, 0.615)],
)
def test_recall_reaches_its_target(data_dir, name, start, rows, target):
    assert recall_at_10(read_log(data_dir / f"{name}.csv.gz", rows), start=start) >= target
