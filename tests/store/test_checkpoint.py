import numpy as np
import pytest

from bpr_stream.errors import SettingsError, StoredModelError
from bpr_stream.settings import Settings
from bpr_stream.store.ownership import DisplacedError
from tests.support.models import KINDS, stream
from tests.support.stored import Stored, stored_bytes


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_is_saved_and_loaded_goes_on_to_the_same_bytes(redis_url, kind):
    settings = {"model": {"kind": kind}, "reservoir": {"capacity": 300}, "history": {"capacity": 20}}
    users, items = stream(3000, users=300, items=400)
    calm, restarted, layers = Stored(redis_url, settings, "calm"), Stored(redis_url, settings), []
    for start, stop in zip([0, 2000, *range(2010, 3000, 110)], [2000, *range(2010, 3001, 110)], strict=True):
        restarted.learn(users[start:stop], items[start:stop])
        restarted.commit()
        restarted = Stored(redis_url, settings)
        layers.append(len(restarted.state.manifest.layers))
    calm.learn(users, items)
    assert stored_bytes(restarted.state) == stored_bytes(calm.state)
    assert max(layers) > 1, "no delta was written"
    assert 1 in layers[1:], "the deltas were never replaced by a snapshot"


def test_a_delta_costs_what_changed(redis_url):
    stored = Stored(redis_url)
    stored.learn(*stream(60_000, users=20_000, items=20_000))
    stored.commit()
    stored.learn(["u1"], ["i1"])
    stored.commit()
    snapshot, delta = stored.checkpoints.manifest().layers
    assert snapshot.pages["factors"] > 1
    assert delta.size_bytes < snapshot.size_bytes / 100


def test_only_the_pages_of_the_last_checkpoint_stay(redis_url):
    stored = Stored(redis_url)
    for seed in range(6):
        stored.learn(*stream(500, seed=seed))
        stored.commit()
    stored.writer.tidy()
    pages = sum(sum(layer.pages.values()) for layer in stored.checkpoints.manifest().layers)
    assert len(stored.client.keys("*:page:*")) == stored.client.scard(stored.keys.pages) == pages


def test_a_displaced_writer_changes_nothing(redis_url):
    old, _ = Stored(redis_url), Stored(redis_url)
    before = {key: old.client.dump(key) for key in old.client.keys("*")}
    old.writer.append({"x": np.zeros(1)})
    for write in old.writer.flush, old.writer.tidy, old.commit, old.writer.release:
        with pytest.raises(DisplacedError):
            write()
    assert {key: old.client.dump(key) for key in old.client.keys("*")} == before


def test_fixed_settings_come_from_the_model_unless_set_otherwise(redis_url):
    Stored(redis_url, {"model": {"factors": 8}}).commit()
    manifest = Stored(redis_url).checkpoints.manifest()
    assert manifest.for_training(Settings()).model.factors == 8
    explicit = Settings.parse({"model": {"factors": 64}})
    assert manifest.for_reading(explicit).model.factors == 8
    with pytest.raises(SettingsError, match=r"Set model\.factors=8"):
        manifest.for_training(explicit)


def page(stored):
    return sorted(stored.client.keys("*:page:*"))[0]


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda stored: stored.client.delete(page(stored)), r"damaged at the key \S+:page:\S+ it is missing"),
        (lambda stored: stored.client.setrange(page(stored), 50, "xx"), "checksum is wrong"),
        (lambda stored: stored.client.delete(stored.keys.head), r"\S+:head: it is missing"),
        (lambda stored: stored.client.set(stored.keys.head, "text"), r"\S+:head: WRONGTYPE"),
        (lambda stored: stored.client.hset(stored.keys.head, "manifest", "{}"), "checksum is wrong"),
        (lambda stored: stored.stamp_format(99), "format 99.*Upgrade"),
    ],
)
def test_a_damaged_model_is_refused_with_its_cause(redis_url, harm, message):
    stored = Stored(redis_url)
    stored.learn(*stream(200))
    stored.commit()
    harm(stored)
    with pytest.raises(StoredModelError, match=message):
        Stored(redis_url)
