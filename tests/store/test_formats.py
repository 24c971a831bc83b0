"""What an earlier version stored opens whole."""

import msgspec
import pytest
import redis

from bpr_stream.commands.explain.explanation import explain_user
from bpr_stream.model.control import update_items
from bpr_stream.records import ItemUpdate
from bpr_stream.settings import Settings
from bpr_stream.store.codec import seal, unseal
from bpr_stream.store.dead_letters import read_dead_letters
from bpr_stream.store.formats import newest_format
from bpr_stream.store.shards import summed_counts
from bpr_stream.store.stored_model import StoredModel
from tests.support.fixture import (
    FIRST_WITH_BASKET,
    FIRST_WITH_CATALOGUE,
    FIRST_WITH_EXPERIMENT,
    SITE_CATALOGUE,
    is_as_recorded,
    restore,
    scores_as_of,
)
from tests.support.models import KINDS, UNTIL_BLOCKS, stream
from tests.support.stored import Stored, stored_bytes

VERSIONS = range(1, newest_format() + 1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", VERSIONS)
def test_each_format_opens_with_its_lists_and_goes_on_learning(redis_url, version, kind):
    lists = restore(redis.Redis.from_url(redis_url), version)["lists"][kind]
    assert is_as_recorded(Stored(redis_url, prefix=kind).state.model, version, lists)
    stored = Stored(redis_url, prefix=kind)
    state, model = stored.state, stored.state.model
    assert (state.settings.model.kind, model.clock) == (kind, 2000)
    assert state.manifest.topics["events"].offsets == {0: 1200, 1: 800}
    assert ("i0" in model.hidden.ids, "u2" in model.user_ids, state.erasures.time_us("u2")) == (True, False, 10**15)
    assert model.aliases.accounts(model.user_ids.find(["u1"])) == model.user_ids.find(["u3"])
    assert len(state.learner.reservoir) > 1000
    assert model.baskets.partners.data["members"].any() == (version >= FIRST_WITH_BASKET)

    stored.learn(*stream(300, seed=1))
    stored.commit()
    assert stored_bytes(Stored(redis_url, prefix=kind).state) == stored_bytes(state)


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_from_before_the_network_and_the_attributes_comes_to_learn_both(redis_url, version, monkeypatch):
    monkeypatch.setattr("bpr_stream.learn.context._MOST_REPEATS", 1)
    restore(redis.Redis.from_url(redis_url), version)
    stored, added = Stored(redis_url, prefix="context"), ["likeness", "unseen", "recently", "regularly"]
    model = stored.state.model
    assert not any(model.blend.linear.data[name].any() for name in added)
    assert model.network.size == model.attributes.of_items.size == 0

    updates = [ItemUpdate(f"i{k}", {"brand": f"b{k % 4}"}) for k in range(900)]
    stored.pass_on(update_items(model, updates, {"brand": "tags"}))
    stored.learn(*stream(UNTIL_BLOCKS, items=800, seed=1))
    stored.commit()
    assert model.blend.linear.data["likeness"].any()
    assert model.network.data["values"].any(axis=1).all()
    assert stored_bytes(Stored(redis_url, prefix="context").state) == stored_bytes(stored.state)


def test_a_model_from_before_the_strangers_can_evict_an_item_before_it_has_had_an_event(redis_url):
    restore(redis.Redis.from_url(redis_url), 5)
    model = Stored(redis_url, prefix="context").state.model
    model.evict(model.user_ids.find([]), model.item_ids.find(["i7"]))
    assert "i7" not in model.item_ids


def assert_explained_as(client, version, expected):
    for user, then in expected.items():
        now = msgspec.to_builtins(explain_user(StoredModel.open(Settings(), client), user))
        for name in "known", "account", "aliases", "events", "last_event_at", "excluded", "hidden", "shard":
            assert now[name] == then[name], (user, name)
        assert now["impressions"] == then.get("impressions", []), user
        no_orders = {"orders": 0, "last_line_at": None}  # in an experiment from before they were counted
        assert now["experiments"] == [no_orders | each for each in then.get("experiments", [])], user
        assert [(e["item"], e["disliked"]) for e in now["history"]] == [tuple(e.values())[:2] for e in then["history"]]
        assert now["list"]["source"] == then["list"]["source"] == ("personal" if then["known"] else "trending")
        if not then["known"]:
            continue  # the joint trending list is explained by the readers' reports, which are no part of a model
        recorded = [item["score_now"] for item in then["list"]["items"]]
        assert scores_as_of(version, now["list"]["items"]) == pytest.approx(recorded, abs=1e-3), user


@pytest.mark.parametrize("version", VERSIONS)
def test_a_site_of_each_format_opens_whole_and_is_the_same_after_its_upgrade(redis_url, version):
    """Format 1's was written by the first release."""
    client = redis.Redis.from_url(redis_url)
    site = restore(client, version, "-site")
    assert (site["explained"]["u1"]["account"], site["explained"]["u2"]["known"]) == ("u3", False)
    assert_explained_as(client, version, site["explained"])
    if version >= FIRST_WITH_EXPERIMENT:
        assert [len(site["explained"]["u5"][name]) for name in ("impressions", "experiments")] == [1, 1]

    shards = [Stored(redis_url, shard=number) for number in range(2)]
    before = [stored_bytes(shard.state) for shard in shards]
    for shard in shards:
        shard.commit()
    states = [Stored(redis_url, shard=number).state for number in range(2)]
    assert [stored_bytes(state) for state in states] == before
    for state in states:
        assert (state.manifest.format, state.manifest.is_backfilled) == (newest_format(), True)
        assert version == newest_format() or len(state.manifest.layers) == 1
        assert state.overlap.newest_us == (1_700_000_000 + 1999) * 10**6
        assert state.erasures.time_us("u2") > state.overlap.newest_us
        catalogue, model = SITE_CATALOGUE if version >= FIRST_WITH_CATALOGUE else [], state.model
        assert [model.catalogue.item(item["item"]) for item in catalogue] == catalogue
        assert len(model.catalogue) == model.attributes.of_items.data["hashes"].any(axis=1).sum() == len(catalogue)
    counts = msgspec.to_builtins(summed_counts(state.manifest for state in states))
    for name in "events", "users", "items", "rejected", "orders":
        assert counts[name] == site["status"][name] > 0
    assert sum(sum(state.manifest.topics["events"].offsets.values()) for state in states) == 402 + counts["impressions"]
    assert [each.value for shard in shards for each in read_dead_letters(client, shard.keys)] == ["not JSON"]
    assert_explained_as(client, version, site["explained"])


def test_a_model_that_names_no_shards_is_one_shard(redis_url):
    stored = Stored(redis_url)
    stored.learn(*stream(200))
    stored.commit()
    manifest = msgspec.json.decode(unseal(stored.client.hget(stored.keys.head, "manifest")))
    del manifest["settings"]["scale.shards"], manifest["user_sample"]
    stored.client.hset(stored.keys.head, "manifest", seal(msgspec.json.encode(manifest)))
    opened = Stored(redis_url).state
    assert opened.manifest.shards == 1
    assert stored_bytes(opened) == stored_bytes(stored.state)
