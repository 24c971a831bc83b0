"""A checkpoint that is written in turns with learning holds exactly the model of its last turn."""

import random
from itertools import pairwise

import pytest

from bpr_stream.commands.control_delivery import ControlProgress
from bpr_stream.model.table import Since, dump_parts
from bpr_stream.records import ControlOp, TopicOffsets
from tests.support.models import KINDS, stream
from tests.support.published import stock
from tests.support.search import keys_holding
from tests.support.stored import Stored, erase, stored_bytes


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr("bpr_stream.store.cutting.PAGE_BYTES", 4000)


def turn(stored, most_bytes=1):
    stored.state.save_some(stored.writer, 0.0, most_bytes)
    stored.writer.flush()


def finish_purge(stored):
    while stored.checkpoints.head().is_purging:
        stored.writer.flush()


def change(stored, chance):
    """Anything that a trainer does, on a model so tight that rows often pass to other ids."""
    user, other, item = f"u{chance.randrange(300)}", f"u{chance.randrange(300)}", f"i{chance.randrange(300)}"
    match chance.randrange(8):
        case 0:
            stored.apply(ControlOp(chance.choice(["hide", "show"]), item))
        case 1:
            stored.apply(ControlOp("merge", user, other))
        case 2:
            erase(stored, user)
        case 3:
            stock(stored, [{"item": item, "brand": other}], removed=[f"i{chance.randrange(300)}"])
        case 4:
            stored.show(user, [f"i{number}" for number in range(10)], 1e9)
        case _:
            stored.feed(*stream(chance.randint(1, 20), users=300, items=300, seed=chance.randrange(10**6)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(2))
def test_the_checkpoint_and_a_replica_equal_the_model_whatever_happens_between_turns(redis_url, kind, seed):
    limits = {"limits": {"max_users": 120, "max_items": 120}, "lists": {"fatigue": {"after": 2}}}
    settings, chance = {"model": {"kind": kind}, "reservoir": {"capacity": 500}} | limits, random.Random(seed)
    stored, turns = Stored(redis_url, settings), []
    stored.learn(*stream(1500, users=300, items=300))
    stored.commit()
    replica = stored.load()
    for number in range(4):
        change(stored, chance)
        stored.state.begin_checkpoint(stored.writer, may_purge=bool(number % 2))
        turn(stored)
        turns.append(1)
        while stored.state.is_saving:
            change(stored, chance)
            turn(stored, 3000)
            turns[-1] += 1
            for entry in replica.feed.read(0):
                replica.apply(entry)
        stored.checkpoints.verify(stored.state.manifest.layers)
        loaded = type(stored.state)(stored.settings, stored.checkpoints, stored.checkpoints.manifest())
        assert stored_bytes(loaded) == stored_bytes(stored.state)
        used = loaded.model.item_ids.used_rows()
        assert loaded.model.hidden.flags[used].tolist() == stored.state.model.hidden.flags[used].tolist()
        for ids, own in (
            (loaded.model.user_ids, stored.state.model.user_ids),
            (loaded.model.item_ids, stored.state.model.item_ids),
        ):
            assert (len(ids), ids.find(own.texts).tolist()) == (len(own), own.find(own.texts).tolist())
        ours, theirs = (dump_parts(each.model.factor_parts, Since.START) for each in (replica, loaded))
        assert {name: each.tobytes() for name, each in ours.items()} == {
            name: each.tobytes() for name, each in theirs.items()
        }
    assert max(turns) > 10


def test_someone_who_is_erased_during_a_purge_needs_the_next_one(redis_url):
    stored = Stored(redis_url)
    stored.feed(["first-person", "second-person", *stream(500)[0]], ["i1", "i2", *stream(500)[1]])
    stored.commit()
    erase(stored, "first-person")
    stored.state.holds_erased = True
    stored.state.begin_checkpoint(stored.writer, may_purge=True)
    earlier_pages = stored.client.keys("*:facts:0")
    while len(stored.client.keys("*:facts:0")) == len(earlier_pages):  # until the first users are written
        turn(stored)
    erase(stored, "second-person")
    stored.state.holds_erased = True
    stored.commit()
    finish_purge(stored)
    assert (stored.checkpoints.manifest().settled_ops, stored.state.holds_erased) == (1, True)
    assert (keys_holding(stored.client, "first-person"), bool(keys_holding(stored.client, "second-person"))) == (
        set(),
        True,
    )
    stored.state.commit(stored.writer, 0.0, may_purge=True)
    stored.writer.flush()
    finish_purge(stored)
    assert (stored.checkpoints.manifest().settled_ops, keys_holding(stored.client, "second-person")) == (2, set())


@pytest.mark.parametrize("crashes", [False, True])
def test_a_purge_deletes_the_old_pages_a_few_at_a_time_and_says_when_it_is_over(redis_url, monkeypatch, crashes):
    monkeypatch.setattr("bpr_stream.store.model_writer._DELETED_PAGES", 3)
    stored = Stored(redis_url)
    stored.feed(["some-person", *stream(500)[0]], ["i1", *stream(500)[1]])
    stored.commit()
    erase(stored, "some-person")
    stored.state.holds_erased = True
    stored.state.manifest.topics[stored.settings.kafka.control_topic] = TopicOffsets("id", {0: 1})
    stored.state.commit(stored.writer, 0.0, may_purge=True)
    stored.writer.flush_pages()
    counts = [stored.client.scard(stored.keys.pages)]
    stored.writer.flush(kept=1)
    stored = Stored(redis_url) if crashes else stored
    while ControlProgress(stored.client, stored.settings, {0: 1}).obstacle():
        stored.writer.flush()
        counts.append(stored.client.scard(stored.keys.pages))
    assert len(counts) > 3
    assert all(0 < before - after <= 6 for before, after in pairwise(counts))
    assert counts[-1] == len(stored.checkpoints.page_keys(stored.state.manifest.layers))
    assert keys_holding(stored.client, "some-person") == set()


def test_tidying_keeps_the_pages_of_a_checkpoint_on_its_way(redis_url):
    stored = Stored(redis_url)
    stored.learn(*stream(500))
    stored.state.begin_checkpoint(stored.writer)
    turn(stored)
    stored.writer.tidy()
    stored.commit()
    assert stored_bytes(Stored(redis_url).state) == stored_bytes(stored.state)


def test_pages_stay_under_a_mebibyte_however_long_some_histories_are(redis_url, monkeypatch):
    monkeypatch.undo()
    stored = Stored(redis_url, {"model": {"kind": "mf"}, "reservoir": {"steps_per_event": 1}})
    stored.learn(*stream(400_000, users=400, items=20_000))
    stored.commit()
    sizes = [*map(stored.client.strlen, stored.checkpoints.page_keys(stored.state.manifest.layers))]
    assert 0.95 * 2**20 < sorted(sizes)[len(sizes) // 2] <= max(sizes) < 2**20


def test_a_model_that_changes_faster_than_it_is_saved_still_gets_a_checkpoint_of_a_few_times_its_size(redis_url):
    stored = Stored(redis_url)
    stored.learn(*stream(5000, users=500, items=500))
    stored.commit()
    size_bytes, seed = stored.state.manifest.size_bytes, 0
    stored.writer.disown_layers()
    stored.state.begin_checkpoint(stored.writer)
    turn(stored)
    while stored.state.is_saving:
        stored.learn(*stream(100, users=500, items=500, seed=(seed := seed + 1)))
        turn(stored, size_bytes // 50)
    assert size_bytes < stored.state.manifest.size_bytes < 5 * size_bytes
