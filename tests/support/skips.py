"""A pytest plugin: `--no-skips` fails a run that skipped a test, so that CI cannot pass by omission."""

import pytest

from tests.support.data import NO_DATA, find_data_dir


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the run if any test is skipped")
    parser.addoption(
        "--allow-missing-data",
        action="store_true",
        help="with --no-skips, excuse the tests that need the real logs where their folder is absent",
    )


def pytest_sessionfinish(session):
    if session.exitstatus == pytest.ExitCode.OK and _forbidden_skips(session.config):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if skips := _forbidden_skips(config):
        terminalreporter.section("--no-skips fails this run", red=True, bold=True)
        for test, reason in skips:
            terminalreporter.line(f"{test}: {reason}")


def _forbidden_skips(config):
    if not config.getoption("--no-skips") or hasattr(config, "workerinput"):  # the controller sees every report
        return []
    excused = NO_DATA if config.getoption("--allow-missing-data") and not find_data_dir() else None
    reports = config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])
    skips = [(report.nodeid, report.longrepr[2].removeprefix("Skipped: ")) for report in reports]
    return [(test, reason) for test, reason in skips if reason != excused]
