"""`explain`, `doctor`, `models` and `drop` on a model of two shards, with the services in this process."""

import json
from threading import Event

import pytest
from click.testing import CliRunner

from bpr_stream.commands.main import cli
from bpr_stream.errors import BprError
from bpr_stream.kafka.partitioner import partition_of
from bpr_stream.services.process import start
from bpr_stream.settings import Settings
from tests.support.models import stream
from tests.support.processes import wait_for

pytestmark = pytest.mark.long


@pytest.mark.parametrize("kind", ["context", "mf"])
def test_the_commands_cover_every_shard(kind, deployment, real_broker, redis_url):
    servers = {"kafka.brokers": real_broker.brokers, "kafka.topic": deployment.topic, "redis.url": redis_url}

    def command(*arguments):
        flags = [f"--set={key}={value}" for key, value in servers.items()]
        return CliRunner().invoke(cli, [*arguments, *flags], catch_exceptions=False).stdout

    def explained(user):
        """Once the list is up to date, its scores are the sums of the shares."""
        told = json.loads(command("explain", user, "--json"))
        items = told["list"]["items"]
        sums = [sum(each["shares"].values()) for each in items]
        return sums == pytest.approx([each["score"] for each in items], abs=2e-4) and told

    users, items = stream(600)
    first, cookie, second = (
        next(u for u in sorted(set(users), reverse=r) if partition_of(u, 2) == n)
        for n, r in [(0, False), (0, True), (1, False)]
    )
    real_broker.create_topic(deployment.topic, 2)
    deployment.produce({"user": user, "item": item} for user, item in zip(users, items, strict=True))
    own = {"scale.shards": 2, "model.kind": kind, "kafka.group": deployment.topic, "checkpoint.interval_seconds": 0.2}
    with start(Settings().replace(servers | own), Event(), train=True, publish=True):
        wait_for(
            lambda: [(m["events"], m["published"]) for m in json.loads(command("models", "--json"))] == [(600, True)]
        )
        wait_for(lambda: all(map(deployment.read_list, (first, cookie, second, None))))
        for shard, user in enumerate((first, second)):
            told = wait_for(lambda user=user: explained(user))
            assert (told["shard"], told["events"], told["notes"]) == (shard, users.count(user), [])
        assert {each["basis"] for each in wait_for(lambda: explained("stranger"))["list"]["items"]} == {"counts"}

        command("merge", second, "--from", cookie, "--wait")
        told = wait_for(lambda: (told := explained(cookie)) and told["notes"] and told)
        assert (told["account"], "joined from 2 shards" in told["notes"][0]) == (second, True)
        assert told["events"] > max(users.count(cookie), users.count(second))

        findings = {each["check"]: each for each in json.loads(command("doctor", "--json"))}
        assert [check for check, each in findings.items() if each["status"] != "ok"] == ["persistence"]
        assert "600 events on 2 shards" in findings["model"]["text"]
        with pytest.raises(BprError, match="is being trained and published"):
            command("drop", "default", "--yes")
    assert "2 of 2 shards. Shard 0: No trainer" in command("doctor")
    command("drop", "default", "--yes", "--lists")
    left = (
        "trending",
        "reader:0",
        "reader:1",
        "readers",
        "models",
        "settings",
    )  # the last has the id of the dropped record
    assert set(deployment.redis.keys()) == {f"bpr:{key}".encode() for key in left}
