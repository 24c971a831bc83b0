import os
import subprocess
import sys

import pytest

from tests.support import CHECKOUT


@pytest.mark.parametrize("workers", [0, 2])
def test_a_skipped_test_or_file_fails_the_run(tmp_path, workers):
    (tmp_path / "test_one.py").write_text("import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip('no broker')")
    (tmp_path / "test_two.py").write_text("import pytest\npytest.skip('no tool', allow_module_level=True)")
    plugins = ["-p", "xdist.plugin", "-p", "tests.support.skips"]
    environment = os.environ | {
        "PYTHONPATH": str(CHECKOUT),
        "PYTEST_ADDOPTS": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "pytest", *plugins, f"-n{workers}", "--no-skips"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == pytest.ExitCode.TESTS_FAILED, done.stdout + done.stderr
    assert "test_one.py::test_b: no broker\n" in done.stdout
    assert "test_two.py: no tool\n" in done.stdout
    assert "1 passed" in done.stdout
