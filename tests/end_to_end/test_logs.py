import json
import subprocess
import sys
import time
from datetime import datetime

import pytest

from bpr_stream.demo.embedded.process import find_free_port
from tests.support.processes import run
from tests.support.stored import Stored

SECRET = "hunter2"


def entries(stderr):
    return [json.loads(line) for line in stderr.splitlines()]


@pytest.mark.long
def test_a_start_an_outage_a_recovery_and_a_take_over_are_one_line_each(deployment, broker, redis_url, topic):
    broker.create_topic(topic, 1)
    admin, settings = deployment.redis, {"logs.format": "json", "kafka.options.sasl.password": SECRET}
    admin.execute_command("ACL", "SETUSER", topic, "on", f">{SECRET}", "~*", "+@all")
    trainer = deployment.start("train", "--redis", redis_url.replace("//", f"//{topic}:{SECRET}@"), settings=settings)
    deployment.produce([{"user": "u", "item": "i"}, b"not json"])
    trainer.wait_for(lambda: trainer.events("rejected"))

    admin.execute_command("ACL", "SETUSER", topic, "off")
    admin.client_kill_filter(user=topic)
    trainer.wait_for_log("keeps trying")
    time.sleep(0.5)  # several more tries
    admin.execute_command("ACL", "SETUSER", topic, "on")
    trainer.wait_for_log("has Redis back")

    rival = Stored(redis_url)
    trainer.wait_for_log("stands by")
    rival.writer.release()
    trainer.wait_for_log("from its checkpoint")
    assert trainer.stop() == 0
    admin.acl_deluser(topic)

    logged = [entry for entry in entries(trainer.stderr) if "compiling" not in entry["message"]]
    assert [(entry["level"], *entry["message"].split()[:2]) for entry in logged] == [
        ("info", "Metrics", "are"),
        ("info", "Training", "the"),
        ("warning", "Redis", "at"),
        ("info", "The", "trainer"),
        ("warning", "Another", "trainer"),
        ("info", "Training", "the"),
    ]
    assert all(datetime.fromisoformat(entry["time"]).tzinfo for entry in logged)
    assert SECRET not in trainer.stderr + trainer.stdout


def test_the_error_that_ends_a_service_is_json_too():
    env = {"BPR_LOGS__FORMAT": "json", "BPR_LOGS__LEVEL": "error"}
    done = run("publish", "--redis", f"redis://:{SECRET}@127.0.0.1:{find_free_port()}", env=env)
    [entry] = entries(done.stderr)
    assert (done.returncode, entry["level"]) == (1, "error")
    assert entry["message"].startswith("Cannot reach Redis")
    assert SECRET not in done.stderr


def test_so_are_warnings_and_a_crash():
    code = """
import warnings
from bpr_stream.commands.terminal import log, log_to_stderr
log_to_stderr("warning", as_json=True)
log.info("left out"), warnings.warn("two\\nlines"), 1 / 0
"""
    warning, crash = entries(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr)
    assert "two\nlines" in warning["message"]
    assert crash["level"] == "critical"
    assert crash["traceback"].endswith("ZeroDivisionError: division by zero")
