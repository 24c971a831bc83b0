import subprocess
import sys

import pytest

from tests.support import CHECKOUT

TESTS = """
import pytest

def test_short(): pass

@pytest.mark.long
@pytest.mark.parametrize("seed", [1, 2])
def test_slow(seed): pass
"""


@pytest.mark.parametrize(
    ("options", "passed", "left_out"),
    [([], 1, True), (["-n", "1"], 1, True), (["--long"], 3, False), (["-k", "short"], 1, False)],
)
def test_long_tests_run_only_with_the_flag_and_are_counted_without_it(tmp_path, monkeypatch, options, passed, left_out):
    (tmp_path / "test_some.py").write_text(TESTS)
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.long", "--strict-markers", "test_some.py", *options]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert f" {passed} passed" in result.stdout
    assert "skipped" not in result.stdout
    assert ("Long tests left out: 2. Add --long" in result.stdout) == left_out
