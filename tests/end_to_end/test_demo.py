"""`demo` needs nothing, and leaves nothing."""

import json
import re
import shlex
import signal
import subprocess

import pytest

from bpr_stream.demo.embedded.install import find_or_install_server
from tests.support.console import Visitor
from tests.support.processes import Process, run, wait_for
from tests.support.server import Asker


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
def scratch(tmp_path):
    """The demo's temporary folder, with nothing left to download."""
    find_or_install_server(print)
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "clicks.csv"
    path.write_text("user,item\n" + "".join(f"u{number % 20},i{number % 31}\n" for number in range(200)))
    return path


def paste_the_printed_lines(demo):
    demo.wait_for(lambda: "curl" in demo.stdout)
    send, recommend, scrape = (shlex.split(line) for line in demo.stdout.splitlines()[-3:])
    subprocess.run(send, check=True)
    demo.wait_for(lambda: json.loads(subprocess.check_output(recommend))["source"] == "personal")
    assert scrape[0] == "curl"
    assert scrape[1] == re.search(r"Metrics +(.+)", demo.stdout)[1]


@pytest.mark.long
def test_the_shop_shows_a_list_that_follows_the_clicks_and_keep_keeps_them_coming(scratch):
    with Process("demo", "--keep", env={"TMPDIR": scratch}) as demo:
        paste_the_printed_lines(demo)
        lists = [line.split() for line in demo.stdout.partition("Kafka")[0].splitlines() if line.startswith("    ")]
        assert len(lists) == 7
        assert lists[1][0].startswith("camping/")
        assert any(item.startswith("coffee/") for item in lists[-1])
        sold_out = re.search(r"(\S+) sells out. \d+ ms later", demo.stdout)[1]
        assert lists[-2][0] == sold_out not in lists[-1]
        show = shlex.split(demo.stdout.splitlines()[-4])
        assert json.loads(subprocess.check_output(show))["category"] == "camping"
        url, body = re.search(r"curl http://(\S+)/v1/recommend -d '(.+)'", demo.stdout).groups()
        assert Asker(url).ask(**json.loads(body))["items"][0].startswith("camping/")
        console = Visitor(re.search(r"Console +(\S+)", demo.stdout)[1])
        assert console.get("/products", q="tent").items[0] == "camping/tent-1"
        demo.wait_for(lambda: "People spent" in console.get("/results").text)
        assert "WARNING" not in demo.stderr
        assert "50,000/50,000" in demo.stderr
        start, watch = (shlex.split(line) for line in demo.stdout.splitlines() if " experiment " in line)
        subprocess.run(start, check=True)
        assert json.loads(subprocess.check_output([*watch, "--json"], timeout=300))["winner"] == "model"
        assert interrupt(demo, scratch)


@pytest.mark.long
def test_keep_adds_no_traffic_to_a_file(scratch, log):
    with Process("demo", log, "--keep", env={"TMPDIR": scratch}) as demo:
        paste_the_printed_lines(demo)
        assert demo.is_ready()
        assert demo.events() == 200 + demo.stdout.count("They click") + 1 > 201
        assert interrupt(demo, scratch)


def test_without_keep_it_ends_by_itself(scratch, log):
    done = run("demo", log, env={"TMPDIR": scratch})
    assert done.returncode == 0, done.stderr
    assert "They click" in done.stdout
    assert list(scratch.iterdir()) == []


@pytest.mark.long
def test_a_catalogue_of_ones_own_governs_the_lists(scratch, log, tmp_path):
    items = tmp_path / "items.csv"
    items.write_text("sku,odd\n" + "".join(f"i{number},{number % 2 == 1}\n" for number in range(31)))
    done = run("demo", log, "--catalogue", items, "--set=lists.where.odd=true", env={"TMPDIR": scratch})
    listed = [item for line in done.stdout.splitlines() if line.startswith("    ") for item in line.split()]
    assert len(listed) == 6 * 4, done.stderr
    assert all(int(item[1:]) % 2 for item in listed)
    assert "Did you mean 'odd'" in run("demo", log, "--catalogue", items, "--set=lists.where.od=true").stderr


@pytest.mark.long
def test_ctrl_c_does_not_wait_for_the_first_compile(scratch, tmp_path):
    cache = tmp_path / "kernels"
    with Process("demo", env={"TMPDIR": scratch, "NUMBA_CACHE_DIR": cache}) as demo:
        demo.wait_for_log("Started")
        assert interrupt(demo, scratch)
    assert not list(cache.rglob("*sgd*.nbc"))


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_learning(scratch, number):
    # With this, the progress bar is drawn as it moves, and not only at the end.
    with Process("demo", env={"TMPDIR": scratch, "FORCE_COLOR": 1, "TERM": "xterm"}) as demo:
        demo.wait_for_log("Learning")
        assert interrupt(demo, scratch, number)
        assert demo.stderr.count("\x1b[?25l") == demo.stderr.count("\x1b[?25h"), "the cursor is still hidden"


@pytest.mark.long
def test_ctrl_c_while_the_file_is_read(scratch, tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("user,item\n" + "u,i\n" * 1_000_000)
    with Process("demo", path, env={"TMPDIR": scratch}) as demo:
        wait_for(lambda: list(scratch.iterdir()))
        interrupt(demo, scratch)
        assert demo.stdout == ""
