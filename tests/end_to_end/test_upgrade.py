"""An upgrade from the last release, in either order, and the way back, with real processes."""

import json
import tomllib

import pytest

from bpr_stream.store.formats import newest_format
from tests.support.models import stream
from tests.support.released import released_environment
from tests.support.search import keys_holding

pytestmark = pytest.mark.long


def click(deployment, user, reader):
    deployment.produce([{"user": user, "item": "i1"}])
    reader.wait_for(lambda: deployment.read_list(user))


@pytest.mark.parametrize("first", ["publish", "train"])
def test_format_5_upgrades_with_its_own_command_lines_and_loses_nothing(deployment, first):
    """The trainer alone knows how to read the events, and the reader alone knows the rules."""

    def produce(users, items):
        deployment.produce([{"user": user, "sku": item} for user, item in zip(users, items, strict=True)])

    def is_within_the_rules(user):
        value = deployment.read_list(user)
        assert not value or (len(value["items"]), set(value["items"]) <= in_stock) == (5, True)
        return value

    released, in_stock = released_environment(), {f"i{k}" for k in range(2, 60, 2)}
    name = {"model.name": "shop"}
    own = {"train": name | {"events.item": "sku"}, "publish": name | {"lists.size": 5, "lists.where.in_stock": True}}
    old = {command: deployment.start(command, settings=own[command], env=released) for command in own}
    deployment.produce_items((f"i{k}", {"item": f"i{k}", "in_stock": k % 2 == 0}) for k in range(60))
    produce(*stream(500, items=60))
    produce(["leaver", "before"], ["i1", "i1"])
    old["publish"].wait_for(lambda: deployment.read_list("before"))
    for command in ("hide", "i0"), ("erase", "leaver"):
        deployment.run(*command, "--wait", settings=name, env=released)

    for command in first, *(own.keys() - {first}):
        assert old[command].stop() == 0
        new = deployment.start(command, settings=own[command])
        new.wait_for(lambda new=new: is_within_the_rules("before") and new.is_ready())
        produce([f"after-{command}"], ["i1"])
    new.wait_for(lambda: all(map(is_within_the_rules, ["after-train", "after-publish", None])))
    new.wait_for(lambda: (deployment.status()["events"], deployment.status()["rejected"]) == (504, 0))
    new.wait_for(lambda: "in_stock" in deployment.run("config show").stdout)
    stored = tomllib.loads(deployment.run("config show").stdout)
    assert (stored["events"], stored["lists"]) == ({"item": ["sku"]}, {"size": 5, "where": {"in_stock": True}})
    assert (deployment.status()["model"], deployment.status()["format"]) == ("shop", newest_format())
    assert not keys_holding(deployment.redis, "leaver")


def test_a_backup_made_before_the_upgrade_is_the_way_back(deployment, tmp_path):
    def produce(users, items):
        deployment.produce([{"user": user, "item": item} for user, item in zip(users, items, strict=True)])

    def released_status():
        return json.loads(deployment.run("status", "--json", env=released).stdout)

    released, backup = released_environment(), tmp_path / "before.bpr"
    old = deployment.start("run", env=released)
    produce(*stream(500))
    click(deployment, "leaver", old)
    old.wait_for(lambda: released_status()["events"] == 501, pause=0.5)
    assert "501 events, in format 5" in deployment.run("backup", backup).stdout

    assert old.stop() == 0
    new = deployment.start("run")
    produce(*stream(200, seed=1))
    click(deployment, "newcomer", new)
    deployment.run("erase", "leaver", "--wait")
    assert new.metric("bpr_model_format") == newest_format()

    assert new.stop() == 0
    deployment.run("drop", "default", "--yes")
    assert "in format 5" in deployment.run("restore", backup).stdout
    assert deployment.read_list("newcomer")
    assert keys_holding(deployment.redis, "leaver")
    trainer = deployment.start("train", env=released)
    trainer.wait_for(lambda: trainer.events() == 201)
    trainer.wait_for(lambda: released_status()["events"] == 702, pause=0.5)
    reader = deployment.start("publish", env=released)
    click(deployment, "after", reader)
    trainer.wait_for(lambda: not keys_holding(deployment.redis, "leaver"))
    assert trainer.stop() == 0
    assert released_status()["events"] == 703
