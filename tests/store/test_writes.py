"""Writes to a Redis that is full, has another owner, or has lost earlier ones."""

import numpy as np
import pytest
import redis

from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.settings import Settings
from bpr_stream.store.connection import eviction_warning
from bpr_stream.store.keys import Keys
from bpr_stream.store.lists import ListStore, PublishedList
from bpr_stream.store.manifest import LEARNER
from bpr_stream.store.model_index import private_keys
from bpr_stream.store.model_writer import ModelWriter
from bpr_stream.store.models import drop_shard
from bpr_stream.store.ownership import DisplacedError, RewoundError, is_vacant
from tests.support.models import stream
from tests.support.stored import Stored, stored_bytes
from tests.support.strict import MAX_ARGUMENTS, StrictRedis

KEYS = Keys(Settings())


@pytest.fixture
def server():
    with EmbeddedRedis() as server:
        yield server


def reader(client):
    store = ListStore(client, KEYS)
    store.ownership.claim()
    return store


def write(store, item):
    store.write([(KEYS.user("u"), PublishedList([item], [1.0], "personal", "default", 0.0), None)])


def test_a_writer_makes_room_from_the_checkpoint_before_the_last(server):
    stored = Stored(server.url)
    stored.learn(*stream(30_000, users=10_000, items=10_000))
    for _ in range(2):
        stored.state.manifest.settings = {}  # forces a snapshot
        stored.commit()
    stored.client.config_set("maxmemory", stored.client.info("memory")["used_memory"] - 10**6)
    stored.learn(["u1"], ["i1"])
    stored.commit()
    assert stored.client.info("errorstats")["errorstat_OOM"]["count"]
    assert stored_bytes(Stored(server.url).state) == stored_bytes(stored.state)


def test_a_snapshot_that_does_not_fit_harms_nothing_and_lands_once_there_is_room(server):
    stored = Stored(server.url)
    stored.learn(*stream(30_000, users=10_000, items=10_000))
    stored.commit()
    old = stored.checkpoints.manifest()
    stored.client.config_set("maxmemory", stored.client.info("memory")["used_memory"] + old.layers[0].size_bytes // 2)
    stored.learn(["u1"], ["i1"])
    stored.state.manifest.settings = {}
    with pytest.raises(redis.OutOfMemoryError):
        stored.commit()
    assert stored.checkpoints.manifest() == old
    stored.checkpoints.verify(old.layers)

    stored.client.config_set("maxmemory", 0)
    stored.commit()
    assert stored_bytes(Stored(server.url).state) == stored_bytes(stored.state)


def test_a_reader_can_start_and_delete_lists_on_a_full_redis(server):
    client = redis.Redis.from_url(server.url)
    write(reader(client), "a")
    client.config_set("maxmemory", 1)
    store = reader(client)
    store.ownership.mark_published("model", 1, 0)
    with pytest.raises(redis.OutOfMemoryError):
        write(store, "b")
    store.delete([KEYS.user("u")])
    assert store.read("u") is None


def test_a_displaced_reader_neither_writes_nor_deletes(redis_url):
    client = redis.Redis.from_url(redis_url)
    old, new = reader(client), reader(client)
    write(new, "new")
    for change in (
        lambda: write(old, "old"),
        lambda: old.delete([KEYS.user("u")]),
        lambda: old.ownership.mark_published("model", 1, 0),
    ):
        with pytest.raises(DisplacedError):
            change()
    assert b'["new"]' in new.read("u")[1]


def test_a_reader_notices_that_only_its_own_last_write_was_lost(redis_url):
    client = redis.Redis.from_url(redis_url)
    store = reader(client)
    before = client.dump(KEYS.reader)
    write(store, "a")
    client.restore(KEYS.reader, 0, before, replace=True)
    with pytest.raises(RewoundError):
        store.ownership.mark_published("model", 1, 0)


def test_a_standby_allows_time_for_loading_and_none_after_a_release(redis_url):
    stored = Stored(redis_url)
    assert not is_vacant(stored.client, KEYS.head)
    stored.writer.release()
    assert is_vacant(stored.client, KEYS.head)

    writer = ModelWriter(stored.client, KEYS)
    writer.claim(stored.checkpoints.head().owner, loading_seconds=1000)
    assert int(stored.client.hget(KEYS.head, "heartbeat")) > stored.client.time()[0] + 900
    writer.resume(stored.checkpoints.head())
    writer.append({"x": np.zeros(1)})
    writer.flush()
    assert int(stored.client.hget(KEYS.head, "heartbeat")) <= stored.client.time()[0]


def test_the_eviction_policy_is_read_without_config(server):
    client = redis.Redis.from_url(server.url)
    client.config_set("maxmemory-policy", "volatile-lru")
    assert eviction_warning(client) is None
    client.config_set("maxmemory-policy", "allkeys-lfu")
    client.execute_command("ACL", "SETUSER", "default", "-config")
    assert "allkeys-lfu" in eviction_warning(client)
    client.execute_command("ACL", "SETUSER", "default", "-info")
    assert eviction_warning(client) is None


def test_a_model_of_thousands_of_pages_fits_a_limit_on_arguments(server):
    with StrictRedis(server.port) as relay:
        stored = Stored(relay.url)
        stored.writer.open_layer()
        for _ in range(MAX_ARGUMENTS + 1):
            stored.writer.add_page(LEARNER, b"page")
        stored.writer.commit(stored.state.manifest, snapshot=True)
        lost = stored.keys.page(stored.state.manifest.layers[0].name, LEARNER, 5)
        stored.writer.flush(kept=7)  # the checks of the pages, the move of the head, and the pruning
        stored.client.delete(lost)
        with pytest.raises(RewoundError):
            stored.writer.flush()
        stored.client.set(lost, b"page")
        stored.writer.flush()
        assert stored.writer.find_lost_page() is stored.checkpoints.missing_page(stored.state.manifest.layers) is None
        stored.writer.release()
        assert drop_shard(stored.client, stored.keys, private_keys(stored.client, stored.settings)["default"][0])
        assert not stored.client.keys()
