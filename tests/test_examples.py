"""Each program in examples/ reads lists from a real server and a real cluster. `--examples` chooses the languages."""

import shutil
import subprocess
import sys
from contextlib import ExitStack

import msgspec
import pytest
import redis

from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.demo.embedded.process import find_free_port
from bpr_stream.settings import Settings
from bpr_stream.store.keys import Keys
from bpr_stream.store.lists import PublishedList
from tests.support import CHECKOUT
from tests.support.processes import wait_for

# How each is built, and how it is run.
PROGRAMS = {
    "python": (None, [sys.executable, "read_list.py"]),
    "node": (["npm", "install", "--no-audit", "--no-fund"], ["node", "read-list.mjs"]),
    "go": (["go", "build"], ["./read-list"]),
    "java": (
        ["mvn", "-B", "-q", "dependency:copy-dependencies"],
        ["java", "-XX:TieredStopAtLevel=1", "-cp", "target/dependency/*", "ReadList.java"],
    ),
}
KEYS, USER, SLOTS = Keys(Settings()), 'ann "b" c', 16384


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("--examples")
    metafunc.parametrize("language", PROGRAMS if chosen == "all" else chosen.split(","))


@pytest.fixture(scope="module")
def cluster_url():
    """Two nodes, with the user's list on one and the trending list on the other."""
    with ExitStack() as stack:
        buses = [find_free_port(), find_free_port()]
        servers = [
            stack.enter_context(EmbeddedRedis("--cluster-enabled", "yes", "--cluster-port", str(bus))) for bus in buses
        ]
        nodes = [stack.enter_context(redis.Redis.from_url(server.url)) for server in servers]
        border = max(redis.crc.key_slot(key.encode()) for key in (KEYS.user(USER), KEYS.trending))
        nodes[0].execute_command("CLUSTER ADDSLOTSRANGE", 0, border - 1)
        nodes[1].execute_command("CLUSTER ADDSLOTSRANGE", border, SLOTS - 1)
        nodes[0].execute_command("CLUSTER MEET", "127.0.0.1", servers[1].port, buses[1])
        wait_for(lambda: all(node.cluster("INFO")["cluster_state"] == "ok" for node in nodes))
        yield servers[0].url.removesuffix("/0")


def test_an_example_reads_the_users_list_else_trending(language, redis_url, cluster_url, tmp_path):
    folder, (build, command) = shutil.copytree(CHECKOUT / "examples" / language, tmp_path / "copy"), PROGRAMS[language]

    def run(*arguments):
        done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.splitlines()

    if build:
        run(*build)
    for mode, kind, url in ("server", redis.Redis, redis_url), ("cluster", redis.RedisCluster, cluster_url):
        with kind.from_url(url) as client:
            client.flushall()
            assert run(*command, mode, url, USER) == []
            for key, items in (KEYS.user(USER), ["007", 'a "b"']), (KEYS.trending, ["sku-9", "sku-4"]):
                client.set(key, msgspec.json.encode(PublishedList(items, [2.0, 1.0], "personal", "default", 0.0)))
        assert run(*command, mode, url, USER) == ["007", 'a "b"']
        assert run(*command, mode, url, "stranger") == ["sku-9", "sku-4"]
