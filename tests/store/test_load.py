"""`Recommender.from_redis` gives the model as it stands now, writes nothing, and can go on learning."""

import pickle
from collections import Counter

import pytest

from bpr_stream import BprError, Recommender
from bpr_stream.lists.queries import Queries
from bpr_stream.model.control import update_items
from bpr_stream.model.table import Since, dump_parts
from bpr_stream.records import ControlOp, ItemUpdate
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.manifest import TrainedWith
from tests.support.models import KINDS, state_bytes, stream
from tests.support.stored import Stored, erase, stored_bytes

USERS = [f"u{number}" for number in range(70)]


def stored_model(url, settings=None, **options):
    stored = Stored(url, settings, **options)
    stored.learn(*stream(1500))
    stored.commit()
    return stored


def everything_in(client):
    return {key: client.dump(key) for key in client.scan_iter()}


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_goes_on_as_its_trainer_would(redis_url, kind):
    stored = stored_model(redis_url, {"model": {"kind": kind, "name": "v2", "seed": 5}, "history": {"capacity": 30}})
    stored.learn(["u1"], ["i1"])
    stored.commit()
    before = everything_in(stored.client)
    model = Recommender.from_redis(redis_url, name="v2")
    for each in model, stored:
        each.learn(*stream(300, seed=1))
    assert stored_bytes(stored.state).items() <= state_bytes(model).items()
    assert everything_in(stored.client) == before
    assert redis_url.encode() not in pickle.dumps(model)


@pytest.mark.parametrize("kind", KINDS)
def test_the_feed_is_followed_and_what_is_left_to_replay_suits_it(redis_url, kind, tmp_path):
    settings = {"model": {"kind": kind}, "limits": {"max_users": 45, "max_items": 125}}
    stored = stored_model(redis_url, settings)
    stored.feed(*stream(200, users=50, items=140, seed=1))
    stored.apply(ControlOp("merge", "u4", "u5"), ControlOp("hide", "i0"), ControlOp("merge", "ann", "u6"))
    erase(stored, "u7")
    stored.pass_on(update_items(stored.state.model, [ItemUpdate("i1", {"brand": "b"})], {"brand": "tags"}))
    stored.feed(["newcomer"], ["i2"])

    model, replica = (
        Recommender.from_redis(redis_url, settings=settings),
        stored.load(),
    )
    assert model.recommend_many(USERS) == Queries(replica.model).recommend_many(USERS)
    theirs = dump_parts(replica.model.fact_parts | replica.model.factor_parts, Since.START)
    assert {name: array.tobytes() for name, array in theirs.items()}.items() <= state_bytes(model).items()
    assert "u7" not in model.user_vectors().ids

    ours, trainers = (
        each.reservoir.entries.data[: len(each.reservoir)] for each in (model._learner, stored.state.learner)
    )
    assert 100 < len(ours) < len(trainers)
    assert Counter(ours.tolist()) <= Counter(trainers.tolist())
    model.learn(*stream(500, seed=2))
    model.save(tmp_path / "model.bpr")
    assert state_bytes(Recommender.load(tmp_path / "model.bpr")) == state_bytes(model)


def test_an_erasure_counts_although_this_trainer_has_not_reached_it(redis_url):
    stored, other = stored_model(redis_url), Stored(redis_url, {"model": {"name": "v2"}})
    stored.apply(ControlOp("merge", "u1", "u2"))
    for user in "u3", "u4":  # they come back, one before a checkpoint and one after it
        stored.commit()
        erase(stored, user)
        stored.feed([user], ["i0"])
    erase(other, "u2")
    model = Recommender.from_redis(redis_url)
    assert set(model.user_vectors().ids) == set(USERS[:40]) - {"u1", "u2"}
    assert "u1" not in model._model.user_ids


def test_a_broken_feed_gives_a_warning_and_still_no_erased_user(redis_url):
    stored = stored_model(redis_url)
    erase(stored, "u1")
    stored.client.delete(stored.keys.feed)
    with pytest.warns(UserWarning, match="latest events may be missing"):
        assert "u1" not in Recommender.from_redis(redis_url).user_vectors().ids


@pytest.mark.parametrize("is_purged", [False, True])
def test_a_checkpoint_may_come_while_the_model_loads(redis_url, monkeypatch, is_purged):
    stored, load = stored_model(redis_url), Checkpoints.load
    stored.feed(["u1"], ["i1"])

    def load_after_a_checkpoint(*arguments):
        monkeypatch.setattr(Checkpoints, "load", load)
        stored.feed(["late"], ["i1"])
        stored.state.holds_erased = is_purged
        stored.state.commit(stored.writer, 0, may_purge=True)
        stored.writer.flush()
        load(*arguments)

    monkeypatch.setattr(Checkpoints, "load", load_after_a_checkpoint)
    assert Recommender.from_redis(redis_url).recommend("late") == Queries(stored.state.model).recommend("late")


def test_settings_give_what_redis_does_not_hold(redis_url):
    stored = Stored(redis_url, {"lists": {"repeats": True}}, prefix="shop")
    stored.state.manifest.trained_with = TrainedWith.of(stored.settings)
    stored.learn(*stream(500))
    stored.pass_on(update_items(stored.state.model, [ItemUpdate("i8", {"brand": "b"})], {"brand": "tags"}))
    stored.commit()
    with pytest.raises(BprError, match="holds no model 'default' under the prefix 'bpr'"):
        Recommender.from_redis(redis_url)
    model = Recommender.from_redis(
        redis_url, settings={"redis": {"prefix": "shop"}, "lists": {"where": {"brand": "b"}}}
    )
    assert (model.settings.lists.repeats, [item for item, _ in model.recommend("u0")]) == (True, ["i8"])


def test_a_model_of_several_shards_needs_the_shards_number(redis_cluster):
    for number in range(2):
        stored = Stored(redis_cluster.url, {"scale": {"shards": 2}}, shard=number)
        stored.learn([f"u{number}"], ["i0"])
        stored.commit()
    with pytest.raises(BprError, match=r"'default' has 2 shards, .* shard=0 to shard=1"):
        Recommender.from_redis(redis_cluster.url)
    assert Recommender.from_redis(redis_cluster.url, shard=1).user_vectors().ids == ["u1"]


def test_a_damaged_model_and_a_wrong_address_are_reported(redis_url):
    stored = stored_model(redis_url)
    stored.client.setrange(stored.checkpoints.page_keys(stored.state.manifest.layers)[0], 50, b"damage")
    with pytest.raises(BprError, match="checksum is wrong"):
        Recommender.from_redis(redis_url)
    with pytest.raises(BprError, match="not a Redis URL"):
        Recommender.from_redis("model.bpr")
