"""`demo` needs nothing, and leaves nothing."""

import json
import re
import signal
import subprocess

import pytest

from tests.support.processes import Process, run, wait_for


def parents():
    table = subprocess.run(["ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True, text=True, check=True)
    return dict(map(int, line.split()) for line in table.stdout.splitlines())


def interrupt(demo, scratch, number=signal.SIGINT):
    """Signal the demo, check that it ends cleanly, and return the children that it had."""
    children = {pid for pid, parent in parents().items() if parent == demo.pid}
    assert demo.stop(number) == 0
    assert "Traceback" not in demo.stderr
    assert not children & parents().keys()
    assert list(scratch.iterdir()) == []
    return children


@pytest.fixture
def scratch(tmp_path, redis_server):
    """The demo's temporary folder. The Redis fixture sees to it that there is nothing to download."""
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "clicks.csv"
    path.write_text("user,item\n" + "".join(f"u{number % 20},i{number % 31}\n" for number in range(200)))
    return path


def test_the_shop_shows_a_list_that_follows_the_clicks(scratch):
    done = run("demo", env={"TMPDIR": scratch})
    assert done.returncode == 0, done.stderr
    lists = [line.split() for line in done.stdout.splitlines() if line.startswith("    ")]
    assert len(lists) == 6
    assert lists[1][0].startswith("camping/")
    assert any(item.startswith("coffee/") for item in lists[-1])
    assert "50,000/50,000" in done.stderr
    assert list(scratch.iterdir()) == []


def test_keep_prints_commands_that_work(scratch, log):
    with Process("demo", log, "--keep", env={"TMPDIR": scratch}) as demo:
        demo.wait_for(lambda: "curl" in demo.stdout)
        send, recommend = (line.split() for line in re.findall(r"bpr-stream (.+)", demo.stdout))
        assert json.loads(run(*recommend).stdout)["source"] == "personal"
        assert demo.is_ready()
        learned = demo.events()
        assert learned == 200 + demo.stdout.count("They click") > 200
        assert run(*(log if word == "FILE" else word for word in send)).returncode == 0
        demo.wait_for(lambda: demo.events() == learned + 200)
        assert interrupt(demo, scratch)


def test_ctrl_c_does_not_wait_for_the_first_compile(scratch, tmp_path):
    cache = tmp_path / "kernels"
    with Process("demo", env={"TMPDIR": scratch, "NUMBA_CACHE_DIR": cache}) as demo:
        demo.wait_for_log("Started")
        assert interrupt(demo, scratch)
    assert not list(cache.rglob("*sgd*.nbc"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_learning(scratch, number):
    # With this, the progress bar is drawn as it moves, and not only at the end.
    with Process("demo", env={"TMPDIR": scratch, "FORCE_COLOR": 1, "TERM": "xterm"}) as demo:
        demo.wait_for_log("Learning")
        assert interrupt(demo, scratch, number)
        assert demo.stderr.count("\x1b[?25l") == demo.stderr.count("\x1b[?25h"), "the cursor is still hidden"


def test_ctrl_c_while_the_file_is_read(scratch, tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("user,item\n" + "u,i\n" * 1_000_000)
    with Process("demo", path, env={"TMPDIR": scratch}) as demo:
        wait_for(lambda: list(scratch.iterdir()))
        interrupt(demo, scratch)
        assert demo.stdout == ""
