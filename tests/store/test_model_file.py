"""A saved model goes on as the original, and a file that is not whole is refused."""

import os
import pickle
import signal
import subprocess
import sys
import zipfile
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest
import redis

from bpr_stream import BprError, Recommender
from bpr_stream.commands.backup import back_up
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.settings import Settings
from bpr_stream.store.formats import newest_format
from bpr_stream.store.keys import Keys
from bpr_stream.store.model_file import FileShard, ModelFileWriter, read_model_file, write_model_file
from bpr_stream.store.stored_model import StoredModel
from tests.support.fixture import is_as_recorded, restore
from tests.support.models import KINDS, UNTIL_BLOCKS, state_bytes, stream, trained
from tests.support.shop import NOW, catalogue
from tests.support.stored import Stored, stored_bytes
from tests.test_copies import SMALL, live

VERSIONS = range(1, newest_format() + 1)
RULES = {
    "where": {"in_stock": True},
    "max_per": {"family": 2},
    "match": {"countries": "country"},
    "named": {"again": {"had": "only"}, "new": {"where": {"created_at": {"min": date(2026, 12, 1)}}, "for": "user"}},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bpr"


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_goes_on_with_the_same_bytes(kind, path):
    def go_on(model, seed):
        model.update_items(catalogue(80, seed))
        model.remove_items(f"i{seed + 30}")
        model.learn(["u5", "u6"], ["i1", "i2"], markets=["DE", "FR"])
        return live(model, seed), [model.recommend("u5", list=name, now=NOW) for name in RULES["named"]]

    original, unsaved = (Recommender(SMALL | {"model": {"kind": kind, "seed": 3}, "lists": RULES}) for _ in range(2))
    for seed in range(4):
        original.save(path)
        loaded, saved = Recommender.load(str(path)), path.read_bytes()
        loaded.save(path)
        assert path.read_bytes() == saved
        assert go_on(loaded, seed) == go_on(original, seed) == go_on(unsaved, seed)
        assert state_bytes(loaded) == state_bytes(original)
    assert state_bytes(pickle.loads(pickle.dumps(loaded))) == state_bytes(unsaved)


def test_a_model_with_a_network_and_many_pages_goes_on_too(path, monkeypatch):
    monkeypatch.setattr("bpr_stream.learn.context._MOST_REPEATS", 1)
    monkeypatch.setattr("bpr_stream.store.cutting.PAGE_BYTES", 5000)
    (original := trained(count=UNTIL_BLOCKS)).save(path)
    loaded = Recommender.load(path)
    for model in original, loaded:
        model.learn(*stream(500, seed=1))
    assert loaded._model.network.size
    assert state_bytes(loaded) == state_bytes(original)


def test_a_file_has_the_settings_but_no_address_or_secret(path):
    hidden = {
        "redis": {"url": "redis://:hunter2@cache.example:6379"},
        "kafka": {"brokers": "broker.example:9092", "options": {"sasl.password": "hunter2"}},
        "registry": {"url": "https://ann:hunter2@registry.example", "options": {"basic.auth.user.info": "a:hunter2"}},
        "metrics": {"host": "metrics.example"},
    }
    where = {"a": {"x"}, "b": np.array([1, 2]), "c": {"min": np.float64(1.5), "max": np.int8(9)}, "d": np.str_("y")}
    times = {"min": pd.Timestamp("2026-01-01 09:00+09:00"), "max": datetime(2027, 1, 1, tzinfo=UTC)}
    model = Recommender(hidden | {"events": {"user": "buyer"}, "lists": {"where": where | {"seen_at": times}}})
    item = {"a": "x", "b": 2, "c": 3, "d": "y"}
    model.update_items([item | {"item": hour, "seen_at": f"2025-12-31T{hour}:30:00-01:00"} for hour in (22, 23)])
    model.learn(["ann", "bo"], [22, 23])
    model.save(path)
    assert not any(text in path.read_bytes() for text in (b"hunter2", b".example"))
    loaded = Recommender.load(path)
    assert [item for item, _ in loaded.recommend("cy")] == [item for item, _ in model.recommend("cy")] == ["23"]
    assert loaded.settings.events.user == ("buyer",)
    assert not loaded.settings.is_explicit("events.item")


def test_given_settings_replace_saved_ones_unless_they_are_fixed(path):
    trained(lists={"size": 7, "repeats": True}).save(path)
    lists = Recommender.load(path, settings={"lists": {"size": 9}, "model": {"factors": 64}}).settings.lists
    assert (lists.size, lists.repeats) == (9, True)
    with pytest.raises(BprError, match=r"model.factors=64, which cannot change, but the settings have 32"):
        Recommender.load(path, settings={"model": {"factors": 32}})


def test_a_trainer_can_go_on_from_a_saved_model(path):
    (model := trained()).save(path)
    with read_model_file(path) as file:
        shard = FileShard(file, 0)
        shard.client, shard.keys = None, Keys(Settings())
        state = TrainerState(Settings(), shard, shard.manifest)
    assert stored_bytes(state).items() <= state_bytes(model).items()
    assert (state.manifest.counts.events, state.manifest.counts.users) == (1500, 40)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", VERSIONS)
def test_a_checkpoint_of_each_format_opens_from_a_file(redis_url, version, kind, path):
    client = redis.Redis.from_url(redis_url)
    lists = restore(client, version)["lists"][kind]
    back_up(StoredModel(client, Settings.parse({"redis": {"prefix": kind}})), path)
    loaded = Recommender.load(path)
    assert is_as_recorded(Recommender.load(path)._model, version, lists)
    assert stored_bytes(Stored(redis_url, prefix=kind).state).items() <= state_bytes(loaded).items()


def test_a_file_of_several_shards_needs_the_shards_number(redis_url, path):
    restore(client := redis.Redis.from_url(redis_url), 1, "-site")
    back_up(StoredModel(client, Settings()), path)
    for shard in None, 2, -1, "0":
        with pytest.raises(BprError, match=r"model.bpr has 2 shards, .* from shard=0 to shard=1"):
            Recommender.load(path, shard=shard)
    for number in range(2):
        loaded = Recommender.load(path, shard=number)
        assert stored_bytes(Stored(redis_url, shard=number).state).items() <= state_bytes(loaded).items()
    loaded.save(path)
    assert state_bytes(Recommender.load(path)) == state_bytes(Recommender.load(path, 1)) == state_bytes(loaded)
    with pytest.raises(BprError, match="has only shard 1, not 0"):
        Recommender.load(path, shard=0)


def test_a_changed_byte_is_refused_or_changes_nothing(path):
    (model := trained("mf", count=30)).save(path)
    whole, expected, refused = path.read_bytes(), state_bytes(model), 0
    places = [*range(100), *range(100, len(whole) - 1200, 211), *range(len(whole) - 1200, len(whole))]
    for place in places:
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ (1 << place % 8 | place % 3 // 2 * 255)]) + whole[place + 1 :]
        )
        try:
            assert state_bytes(Recommender.load(path)) == expected  # such as a date in the archive's index
        except BprError as error:
            refused += "damaged" in str(error)
    assert refused > 0.7 * len(places)


def test_a_truncated_file_is_refused(path):
    trained("mf", count=30).save(path)
    whole = path.read_bytes()
    for size in *range(19, len(whole), 397), len(whole) - 1:
        path.write_bytes(whole[:size])
        with pytest.raises(BprError, match=r"model.bpr is damaged: it is truncated"):
            Recommender.load(path)


def test_a_foreign_file_is_refused(path):
    np.savez(archive := path.with_suffix(".npz"), x=np.zeros(3))
    for content in b"", b"user,item\n", archive.read_bytes(), pickle.dumps(Recommender()):
        path.write_bytes(content)
        with pytest.raises(BprError, match=r"model.bpr is not a saved model"):
            Recommender.load(path)
    for absent, cause in (path.with_name("other"), "No such file"), (path.parent, "Is a directory"):
        with pytest.raises(BprError, match=f"Cannot read .*: {cause}"):
            Recommender.load(absent)


def test_a_compressed_member_is_not_unpacked(path):
    path.write_bytes(b"bpr-stream model 1\n")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("contents.json", b" " * 10**6)
    with pytest.raises(BprError, match="it is compressed"):
        Recommender.load(path)


def test_a_file_from_a_newer_version_is_refused(redis_url, path):
    (stored := Stored(redis_url)).commit()
    stored.stamp_format(99)
    for settings, message in (
        ({}, "model.bpr has format 99.* Upgrade"),
        ({"lists.later": 1}, "needs a newer.*lists.later"),
    ):
        with write_model_file(path, settings) as file:
            file.add_manifest(0, stored.client.hget(stored.keys.head, "manifest"))
        with pytest.raises(BprError, match=message):
            Recommender.load(path)
        stored.stamp_format(newest_format())
    path.write_bytes(b"bpr-stream model 2\nanything")
    with pytest.raises(BprError, match="written by a newer bpr-stream"):
        Recommender.load(path)


def test_a_save_that_fails_leaves_the_earlier_file_and_nothing_else(path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"earlier")
    monkeypatch.setattr(ModelFileWriter, "add_manifest", fill_the_disk)
    with pytest.raises(BprError, match=r"Cannot write .*model.bpr: No space left"):
        Recommender().save(path)
    assert (path.read_bytes(), [*path.parent.iterdir()]) == (b"earlier", [path])


def test_a_save_that_is_killed_leaves_the_earlier_file(path):
    path.write_bytes(b"earlier")
    program = (
        "import os, pathlib, sys; from bpr_stream.store.atomic import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1])) as draft: draft.write_bytes(b'later'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"earlier"


def test_a_save_keeps_a_link_and_permissions_and_replaces_only_a_file(path):
    path.touch(0o600)
    (link := path.with_name("latest.bpr")).symlink_to(path)
    Recommender().save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, Recommender.load(path).recommend("ann")) == (
        True,
        0o600,
        [],
    )
    os.mkfifo(pipe := path.with_name("pipe"))
    for target, cause in (pipe, "a pipe"), (path.parent, "a folder"), (path.parent / "absent" / "x", "No such file"):
        with pytest.raises(BprError, match=f"Cannot write .*{cause}"):
            Recommender().save(target)
