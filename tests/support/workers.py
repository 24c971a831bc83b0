"""A pytest plugin: the whole suite runs on two workers, which find the kernels compiled."""

import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from bpr_stream.demo.embedded.install import find_or_install_server
from bpr_stream.errors import ServerError
from tests.support.models import KINDS, stream
from tests.support.processes import Process


def pytest_xdist_auto_num_workers(config):
    """What `-n auto` means here. A worker starts a broker of its own, which a few named files do not repay."""
    return 0 if config.args_source is pytest.Config.ArgsSource.ARGS else 2


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_setupnodes(config):
    """Fill numba's cache, or every service that the first tests start would compile the same kernels at once.

    A failure here is left for the tests to report.
    """
    say = config.pluginmanager.get_plugin("terminalreporter").write_line
    with suppress(ServerError):
        find_or_install_server(say)
    say("Compiling the kernels that are not in the cache...")
    with ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "clicks.csv")
        log.write_text("user,item\n" + "".join(f"{user},{item}\n" for user, item in zip(*stream(500), strict=True)))
        for demo in [stack.enter_context(Process("demo", log, f"--set=model.kind={kind}")) for kind in KINDS]:
            demo.wait(timeout=None)
