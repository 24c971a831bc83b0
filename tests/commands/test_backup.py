"""`backup` and `restore` on a real Redis. What a trainer then does is in tests/end_to_end/test_rewind.py."""

import pytest
import redis
from click.testing import CliRunner

from bpr_stream import Recommender
from bpr_stream.commands.main import cli
from bpr_stream.errors import BprError
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.formats import newest_format
from bpr_stream.store.keys import Keys
from bpr_stream.store.model_writer import ModelWriter
from bpr_stream.store.shards import refuse_half_a_model
from tests.support import fixture
from tests.support.models import stream
from tests.support.stored import Stored, stored_bytes


def command(url, *arguments):
    return CliRunner().invoke(cli, [*map(str, arguments), "--redis", url], catch_exceptions=False).output


def contents(client, name, shards):
    """Each shard's manifest, but for what a restore changes, and its pages."""
    for shard in range(shards):
        store = Checkpoints(client, Keys(Settings().replace({"model.name": name}), shard))
        manifest = store.manifest()
        manifest.model_id, manifest.is_restored = "", False
        yield manifest, client.mget(store.page_keys(manifest.layers))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "backup.bpr"


@pytest.fixture
def stored(redis_url):
    stored = Stored(redis_url, {"model": {"name": "shop"}})
    stored.learn(*stream(500))
    stored.commit()
    return stored


@pytest.mark.parametrize("version", range(1, newest_format() + 1))
def test_every_shard_of_every_format_comes_back_as_it_was_and_opens_in_python(redis_url, path, version):
    site = fixture.restore(client := redis.Redis.from_url(redis_url), version, "-site")
    assert f"{site['status']['events']:,} events on 2 shards, in format {version}" in command(redis_url, "backup", path)
    command(redis_url, "restore", path, "--as", "v2")
    assert [*contents(client, "v2", 2)] == [*contents(client, "default", 2)]
    told = site["explained"]["u5"]
    listed = Recommender.load(path, shard=told["shard"]).recommend("u5", 10)
    assert listed == Recommender.from_redis(redis_url, shard=told["shard"]).recommend("u5", 10)
    assert len(dict(listed).keys() & {each["item"] for each in told["list"]["items"]}) >= 8


def test_a_restore_takes_the_files_name_and_never_replaces_a_model(redis_url, stored, path):
    command(redis_url, "backup", path, "--set", "model.name=shop")
    with pytest.raises(BprError, match=r"'shop' already exists.*--as NAME"):
        command(redis_url, "restore", path)
    stored.client.flushall()
    assert "Restored the model 'shop': 500 events" in command(redis_url, "restore", path)
    again = Stored(redis_url, {"model": {"name": "shop"}}).state
    assert stored_bytes(again) == stored_bytes(stored.state)
    assert again.manifest.model_id != stored.state.manifest.model_id
    assert (
        "was restored, and no trainer"
        in CliRunner().invoke(cli, ["promote", "shop", "--redis", redis_url, "--timeout=0"]).exception.args[0]
    )


def test_a_backup_starts_again_if_its_checkpoint_is_replaced(redis_url, stored, path, monkeypatch):
    pages = Checkpoints.pages

    def replace_once(store, layer, section):
        monkeypatch.undo()
        stored.learn(*stream(100, seed=1))
        stored.state.holds_erased = True
        stored.state.commit(stored.writer, 0.0, may_purge=True)
        stored.writer.flush()
        return pages(store, layer, section)

    monkeypatch.setattr(Checkpoints, "pages", replace_once)
    assert "600 events" in command(redis_url, "backup", path, "--set", "model.name=shop")


def test_damage_is_neither_saved_nor_restored(redis_url, stored, path):
    command(redis_url, "backup", path, "--set", "model.name=shop")
    good, page = path.read_bytes(), stored.checkpoints.page_keys(stored.state.manifest.layers)[1]
    stored.client.setrange(page, 100, "damage")
    with pytest.raises(BprError, match="checksum is wrong"):
        command(redis_url, "backup", path, "--set", "model.name=shop")
    assert path.read_bytes() == good
    stored.client.flushall()
    for bad in good[:-100], good[:5000] + b"damage" + good[5006:], b"user,item\n":
        path.write_bytes(bad)
        with pytest.raises(BprError, match="damaged"):
            command(redis_url, "restore", path)
    assert not stored.client.keys()


def test_an_interrupted_restore_leaves_no_model_and_can_be_repeated(redis_url, path, monkeypatch):
    fixture.restore(client := redis.Redis.from_url(redis_url), 1, "-site")
    command(redis_url, "backup", path)
    monkeypatch.setattr(ModelWriter, "release", lambda _: 1 / 0)  # after the first head
    with pytest.raises(ZeroDivisionError):
        command(redis_url, "restore", path, "--as", "v2")
    monkeypatch.undo()
    with pytest.raises(BprError, match="restore was interrupted"):
        refuse_half_a_model(client, Settings().replace({"model.name": "v2", "scale.shards": 2}), 0)
    command(redis_url, "restore", path, "--as", "v2")
    assert [*contents(client, "v2", 2)] == [*contents(client, "default", 2)]
