"""A pytest plugin: tests marked `long` run only with `--long`, and a run says how many it left out."""

import pytest

LEFT_OUT = pytest.StashKey[int]()


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the long fault, accuracy and end-to-end tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: a long fault, accuracy or end-to-end run, left out without --long")


@pytest.hookimpl(trylast=True)  # after -k and -m, so that only the tests that were asked for are counted
def pytest_collection_modifyitems(config, items):
    long = [item for item in items if item.get_closest_marker("long")]
    if long and not config.getoption("--long"):
        items[:] = [item for item in items if item not in long]
        config.hook.pytest_deselected(items=long)
        config.stash[LEFT_OUT] = len(long)
        getattr(config, "workeroutput", {})["left_out"] = len(long)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Only the workers collect tests, and each collects them all."""
    if count := getattr(node, "workeroutput", {}).get("left_out"):
        node.config.stash[LEFT_OUT] = count


def pytest_terminal_summary(terminalreporter, config):
    if LEFT_OUT in config.stash:
        terminalreporter.line(f"Long tests left out: {config.stash[LEFT_OUT]}. Add --long to run them.", yellow=True)
