import numpy as np
import pytest

from bpr_stream.events.times import implausible_times_warning
from bpr_stream.text.times import to_time_us

NOW_US = to_time_us("2026-03-14T12:00")


def warning(*values, **options):
    return implausible_times_warning(np.array([to_time_us(value) for value in values], np.int64), NOW_US, **options)


@pytest.mark.parametrize(
    ("value", "year"),
    [
        (20813, 1970),
        (46095.5, 1970),
        (20260301, 1970),
        (2026030112, 2034),
        (202603011200, 1976),
        (20260301120000, 2612),
    ],
)
def test_a_number_that_is_not_unix_time_is_warned_of(value, year):
    assert f"Every time falls in {year}" in warning(value)
    assert "files.time_format" in warning(value, from_files=True)
    assert "files.time_format" not in warning(value)


def test_old_logs_local_times_and_a_few_bad_clocks_pass():
    assert warning() is None
    assert warning("1995-01-09", "2026-03-15T02:00") is None
    assert warning(0, *["2026-03-01"] * 10) is None


def test_a_part_of_the_times_is_enough():
    assert "50% of the times fall between 1970 and 2612" in warning(0, 20260301120000, "2026-03-01", "2026-03-02")
