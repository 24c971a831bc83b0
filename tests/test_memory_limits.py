"""Under `ulimit -v`, tables reserve little, and a lack of memory is explained."""

import resource
import subprocess
import sys

import pytest

from bpr_stream.model.memory_limits import out_of_memory_text
from bpr_stream.model.neighbours import NEIGHBOURS
from bpr_stream.model.table import Table


@pytest.fixture(params=[resource.RLIMIT_AS, resource.RLIMIT_DATA], ids=["ulimit -v", "ulimit -d"])
def _limited(request, monkeypatch):
    def getrlimit(kind):
        return (2_000_000 * 1024 if kind == request.param else resource.RLIM_INFINITY, resource.RLIM_INFINITY)

    monkeypatch.setattr(resource, "getrlimit", getrlimit)


@pytest.mark.usefixtures("_limited")
def test_a_large_table_reserves_only_twice_its_size():
    table = Table(NEIGHBOURS)
    table.grow(50_000)
    assert len(table.view.data) == 100_000


@pytest.mark.usefixtures("_limited")
def test_the_error_names_the_limit():
    text = out_of_memory_text(MemoryError("Unable to allocate 512. MiB"))
    assert text.startswith("Out of memory: Unable to allocate 512. MiB. `ulimit -v`")
    assert "1,953 MiB" in text


def test_a_command_that_runs_out_of_memory_says_so_in_one_line():
    program = """
import resource
from bpr_stream.commands import main
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
main.cli.main = lambda **_: bytes(2**31)
main.main()
"""
    done = subprocess.run([sys.executable, "-c", program, "grow"], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert line.startswith("Error: Out of memory. `ulimit -v` or `ulimit -d` holds this process to 1,024 MiB")
