"""Follows docs/tutorial.md from top to bottom, with the page's own commands, on real Kafka and Redis."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import deque
from pathlib import Path

import pytest
from click.testing import CliRunner

from bpr_stream.commands.main import cli
from tests.support import CHECKOUT
from tests.support.console import Visitor
from tests.support.processes import TIMEOUT_SECONDS, Deployment, Process, wait_for

pytestmark = pytest.mark.long

PAGE = (CHECKOUT / "docs" / "tutorial.md").read_text()


def transcript():
    """Each command of the page's `console` blocks, with the output that is shown under it."""
    blocks = "".join(re.findall(r"(?s)```console\n(.*?)```", PAGE))
    return [step.split("\n", 1) for step in re.split(r"(?m)^\$ ", blocks)[1:]]


def has_lines(output, shown):
    """Whether the output has each shown line. Numbers, spacing and a list's items may differ, and `...` is any text."""

    def outline(line):
        line = re.sub(r'"(items|scores)":\[.*?\]', r'"\1":[]', line)
        return " ".join(re.sub(r"\d+([.,]\d+)*", "0", line).split())

    lines = [outline(line) for line in output.splitlines()]
    patterns = [re.escape(outline(line)).replace(re.escape("..."), ".*") for line in shown.splitlines() if line]
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


class Tutorial:
    """Takes the page's commands in their order. Each call names how the next one begins."""

    def __init__(self, deployment, environment):
        self.deployment = deployment
        self.environment = environment
        self.steps = deque(transcript())

    def run(self, beginning):
        words, shown = self._next(beginning)
        output = self._execute(words)
        assert output == shown if words[0] in ("cat", "head") else has_lines(output, shown), output
        return output

    def repeat(self, beginning, until=lambda output: True):
        """Run a command that only reads, until the services have caught up."""
        words, shown = self._next(beginning)
        outputs = []

        def is_done():
            outputs.append(self._execute(words, check=False))
            return has_lines(outputs[-1], shown) and until(outputs[-1])

        wait_for(is_done, describe=lambda: outputs[-1], pause=0.1)
        return outputs[-1]

    def read_list(self, until=lambda items: True):
        output = self.repeat("redis-cli", lambda output: until(json.loads(output)["items"]))
        return json.loads(output)["items"]

    def start(self, beginning):
        words, shown = self._next(beginning)
        service = self.deployment.enter_context(Process(*words[1:], env=self.environment))
        service.wait_for(lambda: has_lines(service.stderr, shown))
        return service

    def _next(self, beginning):
        command, shown = self.steps.popleft()
        assert command.startswith(beginning)
        return shlex.split(command), re.sub(r"(?<=topic )events|events(?=\.catalogue)", self.deployment.topic, shown)

    def _execute(self, words, check=True):
        program, *arguments = words
        if program == "bpr-stream":  # in this process, which saves a second of imports for each command
            result = CliRunner().invoke(cli, arguments, env=self.environment, catch_exceptions=False)
            assert not (check and result.exit_code), result.output
            return result.output
        if program == "redis-cli":  # the suite needs a server, but not its command-line client
            assert arguments[0] == "--raw"
            reply = self.deployment.redis.execute_command(*arguments[1:])
            return "".join(f"{(value or b'').decode()}\n" for value in (reply if type(reply) is list else [reply]))
        program = sys.executable if program == "python" else program
        env = os.environ | self.environment
        done = subprocess.run([program, *arguments], env=env, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        assert not done.returncode, done.stderr
        return done.stdout


@pytest.fixture
def tutorial(real_broker, topic, redis_url, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(CHECKOUT / "examples" / "tutorial", tmp_path / "tutorial"))
    # A trainer takes seconds to notice a new topic, and by default saves every 10. The test waits for neither.
    real_broker.create_topic(topic, 4)
    real_broker.create_topic(f"{topic}.control", 1, {"cleanup.policy": "compact"})
    environment = {
        "BPR_KAFKA__BROKERS": real_broker.brokers,
        "BPR_KAFKA__TOPIC": topic,
        "BPR_REDIS__URL": redis_url,
        "BPR_CONSOLE__PORT": "0",
        "BPR_CHECKPOINT__INTERVAL_SECONDS": "0.5",
    }
    with Deployment(real_broker.brokers, topic, redis_url) as deployment:
        yield Tutorial(deployment, environment)


def test_the_tutorial_takes_a_shop_from_its_exports_to_an_experiment(tutorial):
    def values(field, items):
        return [products[item][field] for item in items]

    def every_list():
        redis = tutorial.deployment.redis
        return [json.loads(value) for value in redis.mget(redis.keys("bpr:user:*")) if value]

    def open_link(path):
        [address] = re.findall(rf"http://127\.0\.0\.1:8080({re.escape(path)}(?:\?\S+)?)[ ,]", PAGE)
        return console.wait_for(lambda: (answer := visitor.get(address)).status == 200 and answer)

    tutorial.run("python shop.py export")
    tutorial.run("head")
    tutorial.run("head")
    tutorial.run("cat shop.toml")
    products = {row["sku"]: row for row in csv.DictReader(Path("products.csv").read_text().splitlines())}

    tutorial.run("bpr-stream evaluate")
    assert "Recall" in Path("report.html").read_text()
    assert "12,000 events of 1,200 users on 240 items (0 ignored, 0 rejected)" in tutorial.run("bpr-stream backfill")
    assert "0 added, 240 changed" in tutorial.run("bpr-stream catalogue load")

    services = tutorial.start("bpr-stream run")
    own = tutorial.read_list()
    assert values("category", own) == ["coffee"] * 4
    assert values("in_stock", own) == ["True"] * 4
    assert len(tutorial.read_list()) == 4  # the trending list
    tutorial.run("bpr-stream send")
    after_click = tutorial.read_list()
    assert "stove-1" in after_click
    assert values("category", after_click[:3]) == ["camping"] * 3
    assert values("category", tutorial.read_list()[:3]) == ["camping"] * 3  # the tent's similar items

    tutorial.run("cat stock.csv")
    assert "1 changed" in tutorial.run("bpr-stream catalogue load")
    assert len(tutorial.read_list(until=lambda items: "stove-1" not in items)) == 4
    services.wait_for(lambda: not any("stove-1" in each["items"] for each in every_list()))

    console = tutorial.start("bpr-stream console")
    visitor = Visitor(console.wait_for_log(r"The console is at (\S+)\.")[1])
    assert "Overview" in open_link("/").text
    console.wait_for(lambda: {"tent-1", "lantern-1"} <= set(open_link("/shoppers/one").items))
    console.wait_for(lambda: "tent-1" in open_link("/products").items)

    tutorial.run("cat campaign.toml")
    preview = json.loads(tutorial.run("bpr-stream recommend").splitlines()[-1])
    assert values("brand", preview["items"])[0] == "Ember"
    assert values("brand", tutorial.deployment.read_list("visitor-1")["items"])[0] != "Ember"
    tutorial.run("bpr-stream config apply")
    pinned = tutorial.read_list(until=lambda items: values("brand", items)[0] == "Ember")
    assert values("category", pinned)[0] == "coffee"
    console.wait_for(lambda: "ember-first" in open_link("/campaigns").text)
    assert console.stop() == 0
    tutorial.run("bpr-stream config unset")

    tutorial.run("cat measure.toml")
    tutorial.run("bpr-stream config apply")
    tutorial.run("bpr-stream experiment start")
    services.wait_for_log(r"`train` follows version .*events\.impressions")
    tutorial.run("python shop.py visit")
    tutorial.read_list()
    assert {each["arm"] for each in every_list() if "arm" in each} == {"popular", "model"}
    tutorial.repeat("bpr-stream experiment report", until=lambda output: "It has 1,200 users" in output)
    assert "model wins" in Path("first.html").read_text()
    tutorial.repeat("bpr-stream report", until=lambda output: re.search(r"home +1,200 ", output))
    tutorial.run("bpr-stream experiment stop")
    services.wait_for(lambda: not any("arm" in each for each in every_list()))

    assert not tutorial.steps
    assert services.stop() == 0
    assert tutorial.deployment.status()["rejected"] == 0
