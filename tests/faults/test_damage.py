"""Each command that needs the model refuses a broken one, in one line, and leaves the lists alone."""

import re
from contextlib import ExitStack

import pytest

from tests.support.models import stream
from tests.support.processes import Process
from tests.support.stored import Stored

pytestmark = pytest.mark.long


def page(stored):
    return stored.keys.page(stored.checkpoints.manifest().layers[0].name, "factors", 0)


def evicted(stored):
    stored.client.delete(page(stored))
    return r"damaged at the key \S+factors:0: it is missing.*`restore` a backup"


def damaged(stored):
    stored.client.setrange(page(stored), 500, "xx")
    return r"damaged at the key \S+factors:\*: its checksum is wrong.*`restore` a backup"


def newer(stored):
    stored.stamp_format(99)
    return "has format 99.*Upgrade"


@pytest.mark.parametrize("harm", [evicted, damaged, newer])
def test_every_command_refuses(broker, redis_url, tmp_path, harm):
    stored = Stored(redis_url)
    stored.learn(*stream(200))
    stored.commit()
    stored.client.set("bpr:user:u1", "an old list")
    message = harm(stored)
    services = [["train", "--kafka", broker.brokers, "--metrics-port", 0], ["publish", "--metrics-port", 0]]
    commands = [*services, ["status"], ["export", tmp_path / "items.npz"]]
    with ExitStack() as stack:
        processes = [stack.enter_context(Process(*command, "--redis", redis_url)) for command in commands]
        for process in processes:
            assert (process.wait(), process.stdout) == (1, "")
            assert re.match(f"Error: .*{message}", process.stderr.splitlines()[-1])
            assert "Traceback" not in process.stderr
    assert list(tmp_path.iterdir()) == []
    assert stored.client.get("bpr:user:u1") == b"an old list"
