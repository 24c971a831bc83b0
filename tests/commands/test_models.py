"""`models` and `drop`, in process, on a real Redis."""

import json
import os
import sys

import msgspec
import pytest
from click.testing import CliRunner

from bpr_stream.commands.main import cli
from bpr_stream.errors import BprError
from bpr_stream.store.keys import Keys
from bpr_stream.store.lists import ListStore, PublishedList
from bpr_stream.store.model_index import complete_index
from bpr_stream.store.models import drop_shard
from tests.support.stored import Stored


def command(url, *arguments):
    return CliRunner().invoke(cli, [*arguments, "--redis", url], catch_exceptions=False).stdout


def stored(url, name, prefix="bpr"):
    model = Stored(url, {"model": {"name": name}}, prefix)
    model.commit()
    model.writer.release()
    return model


def contents(client):
    return {key: client.smembers(key) if client.type(key) == b"set" else client.dump(key) for key in client.scan_iter()}


def list_of(model):
    return PublishedList(["i"], [1.0], "personal", model.keys.model, 0.0)


def write_list(model, user):
    store = ListStore(model.client, model.keys)
    store.ownership.claim()
    store.write([(model.keys.user(user), list_of(model), None)])
    store.ownership.mark_published(model.state.manifest.model_id, 0, 0)
    return store


@pytest.mark.parametrize(("name", "prefix"), [("a", "bpr"), ("*", "bpr"), ("[ab]", "b?r"), ("a:0", "bpr"), ("\\", "*")])
def test_drop_removes_every_shard_of_that_model_and_nothing_else(name, prefix, redis_url):
    for other in {("a", "bpr"), ("ab", "bpr"), ("a:0", "bpr"), (name, "bor"), (name, "bpr:x")} - {(name, prefix)}:
        client = stored(redis_url, *other).client
    client.set("bpr:user:u1", "kept")
    before = contents(client)
    model = stored(redis_url, name, prefix)
    client.set(Keys(model.settings, 11).head, "a damaged head")
    assert "Dropped" in command(redis_url, "drop", name, "--yes", "--prefix", prefix)
    assert contents(client) == before
    with pytest.raises(BprError, match="holds no model"):
        command(redis_url, "drop", name, "--yes", "--prefix", prefix)


def test_drop_refuses_a_model_in_use_on_any_shard(redis_url):
    model = stored(redis_url, "a")
    reader = write_list(model, "u1")
    with pytest.raises(BprError, match=r"is being published\. First publish another"):
        command(redis_url, "drop", "a", "--yes")
    reader.ownership.release()
    second = Keys(model.settings, 1)
    model.client.hset(second.head, "heartbeat", model.client.time()[0])
    with pytest.raises(BprError, match=r"is being trained\. First stop"):
        command(redis_url, "drop", "a", "--yes")
    assert not drop_shard(model.client, second, [])
    [listed] = json.loads(command(redis_url, "models", "--json"))
    assert (listed["shards"], listed["trained"], listed["published"]) == (2, True, False)
    assert model.checkpoints.manifest()


def test_drop_asks_first(redis_url, monkeypatch):
    model = stored(redis_url, "a")
    with pytest.raises(BprError, match="Pass --yes"):
        command(redis_url, "drop", "a")
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        keys.write(b"\ny\n")
        with pytest.raises(BprError, match="Nothing was deleted"):
            cli.main(["drop", "a", "--redis", redis_url], standalone_mode=False)
        assert model.checkpoints.manifest()
        cli.main(["drop", "a", "--redis", redis_url], standalone_mode=False)
    assert model.client.keys() == []


@pytest.mark.parametrize("on_cluster", [False, True])
def test_lists_go_only_on_request_and_only_the_models_own(on_cluster, redis_url, request):
    redis_url = request.getfixturevalue("redis_cluster").url if on_cluster else redis_url
    old, new = stored(redis_url, "old"), stored(redis_url, "new")
    for model, user in (old, "left"), (new, "stayed"):
        model.client.set(model.keys.user(user), msgspec.json.encode(list_of(model)))
    old.client.set("bpr:user:text", "not ours"), old.client.sadd("bpr:user:set", "nor this")
    command(redis_url, "drop", "old", "--yes")
    assert [each["model"] for each in json.loads(command(redis_url, "models", "--json"))] == ["new"]
    assert len(set(old.client.scan_iter("bpr:user:*"))) == 4
    assert "Deleted 1 of its lists" in command(redis_url, "drop", "old", "--yes", "--lists")
    assert set(old.client.scan_iter("bpr:user:*")) == {b"bpr:user:stayed", b"bpr:user:text", b"bpr:user:set"}


def test_models_shows_a_damaged_one_too(redis_url):
    assert command(redis_url, "models", "--json") == "[]\n"
    model = stored(redis_url, "a\x1b[2J")
    model.client.delete(model.keys.head)
    stored(redis_url, "b")
    _, first, second = command(redis_url, "models").splitlines()
    assert (first.split()[0], first.split()[-1]) == (r"a\x1b[2J", "unreadable")
    assert second.split()[:3] == ["b", "context", "64"]


def test_the_models_are_found_with_no_scan_once_a_trainer_has_started(redis_url):
    earlier = stored(redis_url, "earlier")
    client = earlier.client
    client.delete(earlier.keys.model_index)  # as a version with no index has left it
    assert [each["model"] for each in json.loads(command(redis_url, "models", "--json"))] == ["earlier"]
    complete_index(client, earlier.settings)
    stored(redis_url, "later")
    scans = client.info("commandstats")["cmdstat_scan"]["calls"]
    assert [each["model"] for each in json.loads(command(redis_url, "models", "--json"))] == ["earlier", "later"]
    assert client.info("commandstats")["cmdstat_scan"]["calls"] == scans
