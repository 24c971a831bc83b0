"""Fixtures and options for the whole suite."""

import hypothesis
import pytest

from tests.support.data import NO_DATA, find_data_dir

# No deadline, because the first example may have to wait for numba to compile.
hypothesis.settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real logs."""
    return find_data_dir() or pytest.skip(NO_DATA)
