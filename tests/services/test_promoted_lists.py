"""After a promotion, no hidden item comes back, and no list is left that a hide would not reach."""

import json

import pytest

from bpr_stream.commands.promote import promote_model
from bpr_stream.errors import StoredModelError
from bpr_stream.records import ControlOp, TopicOffsets
from bpr_stream.store.ownership import DisplacedError
from tests.services.test_promotion import model, reader_of, step
from tests.support.stored import Stored


def lists(stored):
    keys = [key for start in ("user:*", "similar:*", "trending") for key in stored.client.keys(f"bpr:{start}")]
    return {key.decode(): json.loads(value) for key, value in zip(keys, stored.client.mget(keys), strict=True)}


def hidden_in(url, name, shard=0):
    return set(Stored(url, {"model": {"name": name}}, shard=shard).state.model.hidden.ids.texts) - {""}


def send(stored, action, *item_ids):
    ops = [ControlOp(action, item_id) for item_id in item_ids]
    stored.state.shows.note(ops)
    stored.apply(*ops)
    stored.commit()


@pytest.mark.parametrize(("old_shards", "new_shards"), [(1, 1), (2, 1), (1, 2)])
def test_the_lists_that_only_the_old_model_had_are_deleted(redis_url, old_shards, new_shards):
    old = [model(redis_url, "default", shard=number, shards=old_shards) for number in range(old_shards)]
    old[-1].feed(["only-old"], ["only-old"])
    old[-1].commit()
    readers = [reader_of(each) for each in old]
    while not {"bpr:user:only-old"} <= lists(old[0]).keys():
        step(*readers)
    old[0].client.set("bpr:similar:only-old", old[0].client.get("bpr:user:only-old"))
    before = {key for key in lists(old[0]) if "user" in key}

    new = [model(redis_url, "v2", shard=number, shards=new_shards) for number in range(new_shards)]
    promote_model(new[0].opened, is_forced=True)
    step(*[reader_of(each) for each in new] * 2)
    assert not [key for key in lists(old[0]) if "only-old" in key]
    assert {key for key in lists(old[0]) if "user" in key} == before - {"bpr:user:only-old"}


def test_the_published_models_hides_carry_over_to_every_shard(redis_url):
    step(reader_of(old := model(redis_url, "default", control=5)))
    bestseller = lists(old)["bpr:trending"]["items"][0]
    send(old, "hide", bestseller, "not-yet")
    new = [model(redis_url, "v2", control=5, shard=number, shards=2) for number in range(2)]
    new[0].store_settings()
    send(new[0], "hide", "its-own")
    promote_model(new[0].opened)
    with pytest.raises(DisplacedError):
        new[0].commit()
    step(*map(reader_of, new))
    assert lists(old)["bpr:trending"]["model"] == "v2"
    assert bestseller not in lists(old)["bpr:trending"]["items"]
    assert hidden_in(redis_url, "v2") - {"its-own"} == hidden_in(redis_url, "v2", 1) == {bestseller, "not-yet"}


@pytest.mark.parametrize(("offset", "hidden"), [(6, {"lost"}), (5, {"lost", "back"})])
def test_a_show_that_only_the_new_model_has_read_stays_in_force(redis_url, offset, hidden):
    step(reader_of(old := model(redis_url, "default", control=5)))
    send(old, "hide", "lost", "back")
    new = model(redis_url, "v2")
    new.state.manifest.topics["events.control"] = TopicOffsets("control", {0: offset})
    new.store_settings()
    send(new, "show", "back")
    promote_model(new.opened)
    assert hidden_in(redis_url, "v2") == hidden


def test_a_model_that_cannot_take_the_hides_is_promoted_only_by_force(redis_url):
    step(reader_of(old := model(redis_url, "default")))
    send(old, "hide", "lost")
    new = model(redis_url, "v2")
    new.stamp_format(5)
    with pytest.raises(StoredModelError, match="lacks 1 of the hides of 'default', such as 'lost'"):
        promote_model(new.opened)
    assert promote_model(new.opened, is_forced=True) == "default"
