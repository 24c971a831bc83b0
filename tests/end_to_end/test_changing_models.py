"""Changing the model as docs/operating.md says, with `explain` and `doctor` on the way, against real services."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest
from click.testing import CliRunner

from bpr_stream.commands.main import cli
from bpr_stream.errors import BprError
from tests.support.models import stream

pytestmark = pytest.mark.long

NEW = {"model.name": "next", "model.kind": "mf", "events.ignore_users": ["u0"]}


@contextmanager
def watching(deployment, user):
    """Yields the models that made the user's own list, as it is read over and over; None where it was absent."""
    seen, done = [], Event()

    def watch():
        while not done.wait(0.002):
            seen.append((deployment.read_list(user) or {}).get("model"))

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield seen
        finally:
            done.set()
            watcher.result()


def test_a_second_model_takes_over_with_no_moment_without_lists(deployment, broker, redis_url):
    def command(*arguments):
        flags = ["--kafka", broker.brokers, "--topic", deployment.topic, "--redis", redis_url]
        return CliRunner().invoke(cli, [*arguments, *flags], catch_exceptions=False).stdout

    def models():
        return {model["model"]: model for model in json.loads(command("models", "--json"))}

    def makers():
        return {user: (deployment.read_list(user) or {}).get("model") for user in set(users)}

    users, items = stream(600)
    broker.create_topic(deployment.topic, 1)
    deployment.produce({"user": user, "item": item} for user, item in zip(users, items, strict=True))
    old, trainer = deployment.start("run"), deployment.start("train", settings=NEW)
    old.wait_for(lambda: set(makers().values()) == {"default"})
    trainer.wait_for(lambda: [each["events"] for each in models().values()] == [600, 600 - users.count("u0")])
    assert [each["published"] for each in models().values()] == [True, False]
    assert all(0 < process.metric("bpr_prequential_auc") < 1 for process in (old, trainer))

    with watching(deployment, "u1") as seen:
        with pytest.raises(BprError, match="is being trained and published"):
            command("drop", "default", "--yes")
        reader = deployment.start("publish", settings=NEW)
        reader.wait_for_log("'default' is promoted")
        command("promote", "next")
        reader.wait_for(lambda: makers() == dict.fromkeys(users, "next") | {"u0": None})
        old.wait_for(lambda: old.metric("bpr_reader_active") == 0)
        assert [each["published"] for each in models().values()] == [False, True]
        with pytest.raises(BprError, match=r"is being trained\."):
            command("drop", "default", "--yes")
        assert old.stop() == 0
        command("drop", "default", "--yes")
        assert list(models()) == ["next"]

        first = deployment.read_list("u1")["items"][0]
        deployment.produce([{"user": "u1", "item": first}])
        reader.wait_for(lambda: first not in deployment.read_list("u1")["items"])
    assert list(dict.fromkeys(seen)) == ["default", "next"]
    assert "default" not in seen[seen.index("next") :]
    assert deployment.read_list()["model"] == "next"

    told = json.loads(command("explain", "u1", "--json"))
    assert (told["model"], told["kind"], told["history"][0]["item"]) == ("next", "mf", first)
    findings = json.loads(command("doctor", "--json"))
    assert [each["check"] for each in findings if each["status"] != "ok"] == ["persistence"]
    assert "only 'next'. Set model.name" in command("doctor", "--set", "model.name=default")

    command("drop", "default", "--yes", "--lists")
    assert makers() == dict.fromkeys(users, "next") | {"u0": None}
