"""Finds the folder of real logs, which may not be redistributed and so live outside the checkout."""

import os
from pathlib import Path

from tests.support import CHECKOUT

NO_DATA = "no folder of real logs: set BPR_TEST_DATA"


def find_data_dir() -> Path | None:
    """The folder that BPR_TEST_DATA names, else ../shared/data beside the checkout; None if it is absent."""
    folder = Path(os.environ.get("BPR_TEST_DATA") or CHECKOUT.parent / "shared" / "data")
    return folder.resolve() if folder.is_dir() else None
