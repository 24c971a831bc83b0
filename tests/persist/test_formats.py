"""What an earlier version stored opens whole."""

import msgspec
import pytest
import redis

from bpr_stream.persist.codec import seal, unseal
from bpr_stream.persist.manifest import FORMAT
from tests.support.fixture import lists_of, restore
from tests.support.models import KINDS, stream
from tests.support.stored import Stored, stored_bytes


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_each_format_opens_with_its_lists_and_goes_on_learning(redis_url, version, kind):
    lists = restore(redis.Redis.from_url(redis_url), version)[kind]
    stored = Stored(redis_url, prefix=kind)
    state, model = stored.state, stored.state.model
    assert (model.kind, model.clock, state.manifest.topics["events"].offsets) == (kind, 2000, {0: 1200, 1: 800})
    assert lists_of(state) == [pytest.approx(each, rel=1e-3, abs=1e-5) for each in lists]
    assert ("i0" in model.hidden.ids, "u2" in model.user_ids, state.erasures.time_us("u2")) == (True, False, 10**15)
    assert model.aliases.accounts(model.user_ids.find(["u1"])) == model.user_ids.find(["u3"])
    assert len(state.learner.reservoir) > 1000

    stored.learn(*stream(300, seed=1))
    stored.commit()
    assert stored_bytes(Stored(redis_url, prefix=kind).state) == stored_bytes(state)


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
