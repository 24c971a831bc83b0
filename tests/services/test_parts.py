"""Several readers of one shard, stepped by hand on a real Redis."""

import json

import pytest
from click.testing import CliRunner
from prometheus_client import CollectorRegistry

from bpr_stream.commands.main import cli
from bpr_stream.records import ControlOp
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.store.keys import Keys, ReaderPart
from bpr_stream.store.lists import ListStore, PublishedList
from bpr_stream.store.models import state_of
from bpr_stream.store.ownership import DisplacedError
from tests.support.models import stream
from tests.support.stored import Stored

SETTINGS = {"lists": {"sweep_cpu_share": 0, "similar_cpu_share": 0, "named": {"again": {"had": "allowed"}}}}


def readers_of(stored, count):
    parts = (ReaderPart(number, count) for number in range(count))
    return [Reader(stored.settings, stored.client, ReaderMetrics(CollectorRegistry()), part=part) for part in parts]


def step(*readers):
    for _ in range(3):
        for reader in readers:
            reader._loop and (reader._loop._check.expire(), reader._loop._idle_check.expire())
            reader.step()


def users_lists(stored):
    keys = stored.client.keys(f"{stored.keys.prefix}:*user:*")
    return {key.partition(b":")[2]: json.loads(stored.client.get(key))["items"] for key in keys}


def site(url, prefix="bpr"):
    stored = Stored(url, SETTINGS, prefix)
    stored.learn(*stream(1000))
    stored.commit()
    return stored


def test_parts_write_the_lists_of_one_reader_through_merges_and_erasures_and_each_key_once(redis_url):
    whole, divided = site(redis_url, "whole"), site(redis_url, "divided")
    one, three = readers_of(whole, 1), readers_of(divided, 3)
    step(*one, *three)
    assert users_lists(divided) == users_lists(whole)
    counts = [reader._metrics.ranked.labels("")._value.get() for reader in three]
    assert (sum(counts), all(counts)) == (len(set(stream(1000)[0])), True)
    assert divided.client.exists(divided.keys.trending)

    merges = [ControlOp("merge", "u1", f"u{number}") for number in range(2, 8)]
    for ops in merges, [ControlOp("erase", "u3")]:
        for stored in whole, divided:
            stored.apply(*ops)
            stored.feed(["u2", "u9"], ["i1", "i2"]) if ops is merges else None
        step(*one, *three)
        assert users_lists(divided) == users_lists(whole)
    assert b"user:u1" not in users_lists(divided)


@pytest.mark.parametrize("saved_events", [0, 50])
@pytest.mark.parametrize("follows_the_feed", [True, False])
def test_an_erasure_deletes_a_list_whose_events_a_crash_has_undone(redis_url, saved_events, follows_the_feed):
    crashed = Stored(redis_url)
    crashed.learn(*stream(saved_events))
    crashed.commit()
    crashed.feed(["ann", "bob"], ["hat", "cap"])
    step(*(readers := readers_of(crashed, 2)))
    restarted = Stored(redis_url)
    step(*readers)
    assert crashed.client.exists(crashed.keys.user("ann"))
    restarted.apply(ControlOp("erase", "ann"))
    if not follows_the_feed:
        restarted.commit()
        readers = readers_of(restarted, 2)
    step(*readers)
    assert not crashed.client.exists(crashed.keys.user("ann"))


def test_a_reader_displaces_its_own_part_and_any_other_layout(redis_url):
    stored = site(redis_url)
    step(*(whole := readers_of(stored, 1)))
    step(*(two := readers_of(stored, 2)), *whole)
    assert [each.is_active for each in (*whole, *two)] == [False, True, True]
    step(rival := readers_of(stored, 2)[1], *two)
    assert [each.is_active for each in (*two, rival)] == [True, False, True]

    two[0].finish()
    step(*whole)
    assert (whole[0].is_active, state_of(stored.client, stored.keys).parts) == (False, (False, True))
    step(three := readers_of(stored, 3)[2], rival, two[1])
    assert [each.is_active for each in (three, rival, two[1])] == [True, False, False]
    three.finish()
    step(*whole)
    assert whole[0].is_active


def test_on_a_cluster_an_ousted_part_writes_to_no_primary(redis_cluster):
    stored = Stored(redis_cluster.url)
    old, new = (ListStore(stored.client, Keys(stored.settings, part=ReaderPart(*each))) for each in ((1, 2), (0, 1)))
    lists = [
        (stored.keys.user(f"u{k}"), PublishedList(["i"], [1.0], "personal", "default", 0.0), None) for k in range(30)
    ]
    old.ownership.claim()
    old.write(lists)
    new.ownership.claim()
    for each in lists:
        with pytest.raises(DisplacedError):
            old.write([each])


@pytest.mark.parametrize("text", ["2", "3/2", "0/0", "1/65", "-1/2", "a/b"])
def test_a_part_that_cannot_be_is_refused(text):
    assert "Write it as I/N" in CliRunner().invoke(cli, ["publish", f"--part={text}"]).output
