"""Which model's reader may write the lists. The readers are stepped by hand, on a real Redis."""

import json
import time

import pytest
from click.testing import CliRunner
from prometheus_client import CollectorRegistry

from bpr_stream.commands.main import cli
from bpr_stream.commands.promote import promote_model
from bpr_stream.errors import StoredModelError
from bpr_stream.records import TopicOffsets
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.settings import Settings
from bpr_stream.store.keys import Keys
from bpr_stream.store.promotion import promoted_name
from tests.faults.simulation.parts import Clock
from tests.support.models import stream
from tests.support.stored import Stored


def model(url, name, offset=1000, control=None, topic="id", events=200, shard=0, shards=1):
    stored = Stored(url, {"model": {"name": name}, "scale": {"shards": shards}}, shard=shard)
    if events:
        stored.learn(*stream(events))
    places = {"events": TopicOffsets(topic, {shard: offset})} if offset is not None else {}
    places |= {"events.control": TopicOffsets("control", {0: control})} if control else {}
    stored.state.manifest.topics = places
    stored.commit()
    stored.writer.release()
    return stored


def reader_of(stored):
    return Reader(stored.settings, stored.client, ReaderMetrics(CollectorRegistry()), shard=stored.keys.shard)


def step(*readers):
    for _ in range(3):
        for reader in readers:
            reader._loop and (reader._loop._check.expire(), reader._loop._idle_check.expire())
            reader.step()


def makers(stored):
    keys = [stored.keys.trending, *stored.client.keys(stored.keys.user("*"))]
    return {json.loads(value)["model"] for value in stored.client.mget(keys) if value}


def test_a_promotion_switches_at_once_and_no_other_reader_undoes_it(redis_url):
    old, new = model(redis_url, "default"), model(redis_url, "v2")
    step(first := reader_of(old))
    promote_model(old.opened)
    step(first, second := reader_of(new))
    assert (makers(old), first.is_active, second.is_active, second.problem) == ({"default"}, True, False, None)

    assert promote_model(new.opened) == "default"
    step(first, second, restarted := reader_of(old))
    assert (makers(old), first.is_active, restarted.is_active) == ({"v2"}, False, False)
    second.finish()
    step(first, restarted)
    assert (makers(old), first.is_active, restarted.is_active) == ({"v2"}, False, False)

    promote_model(old.opened)
    step(first)
    assert makers(old) == {"default"}


def test_a_flush_at_the_last_moment_gives_an_error_and_promotes_nothing(redis_url, monkeypatch):
    stored = model(redis_url, "v2")
    monkeypatch.setattr("bpr_stream.commands.promote._await_catching_up", lambda model, *_: model.client.flushdb())
    with pytest.raises(StoredModelError, match="just lost the model 'v2'"):
        promote_model(stored.opened)
    assert promoted_name(stored.client, stored.keys) is None


def test_a_promotion_holds_on_shards_that_only_another_model_has(redis_url):
    shards = [model(redis_url, "default", shard=number, shards=2) for number in range(2)]
    step(*(readers := [*map(reader_of, shards)]))
    promote_model(model(redis_url, "v2").opened, is_forced=True)
    later = [model(redis_url, "v3", shard=number, shards=3) for number in range(3)]
    step(*(readers := [*readers, *map(reader_of, later)]))
    assert [reader.is_active for reader in readers] == [False] * 5


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        ({"events": 0}, "is empty"),
        ({"offset": 980}, "20 event messages behind"),
        ({"offset": None}, "1,000 event messages behind"),
        ({"control": 4}, "1 control message behind"),
        ({"topic": "other"}, "another topic"),
        ({"shards": 2}, "its shard 1"),
    ],
)
def test_a_model_that_has_not_caught_up_is_promoted_only_by_force(redis_url, candidate, cause):
    step(reader := reader_of(old := model(redis_url, "default", control=5)))
    new = model(redis_url, "v2", **{"control": 5} | candidate)
    with pytest.raises(StoredModelError, match=f"{cause}.*Start its trainer, or pass --force"):
        promote_model(new.opened)
    step(reader)
    assert reader.is_active
    promote_model(new.opened, is_forced=True)
    assert promoted_name(old.client, old.keys) == "v2"


def test_offsets_are_compared_over_all_shards_and_a_few_events_do_not_matter(redis_url):
    step(*(reader_of(model(redis_url, "default", shard=number, shards=2)) for number in range(2)))
    new = model(redis_url, "v2")
    with pytest.raises(StoredModelError, match="1,000 event messages behind"):
        promote_model(new.opened)
    new = Stored(redis_url, {"model": {"name": "v2"}})
    new.state.manifest.topics["events"].offsets[1] = 995
    new.commit()
    assert promote_model(new.opened) == "default"


def test_a_name_that_redis_lacks_is_never_promoted(redis_url):
    client = model(redis_url, "default").client
    with pytest.raises(StoredModelError, match="holds no model 'v3'"):
        CliRunner().invoke(cli, ["promote", "v3", "--force", "--redis", redis_url], catch_exceptions=False)
    assert promoted_name(client, Keys(model(redis_url, "default").settings)) is None


@pytest.mark.parametrize("other", [{"events": 0}, {"offset": 2000}, {"offset": None}, {"offset": 3, "topic": "other"}])
@pytest.mark.parametrize("is_stopped", [False, True])
def test_the_first_published_model_counts_as_promoted(redis_url, other, is_stopped):
    step(first := reader_of(old := model(redis_url, "default")))
    if is_stopped:
        first.finish()
    step(second := reader_of(model(redis_url, "typo", **other)))
    assert (makers(old), second.is_active, promoted_name(old.client, old.keys)) == ({"default"}, False, "default")


@pytest.mark.parametrize("absent", [["promoted"], ["promoted", "model"]], ids=["format 5", "format 1"])
def test_so_does_the_one_that_was_published_before_an_upgrade(redis_url, absent):
    step(first := reader_of(live := model(redis_url, "v2")))
    first.finish()
    live.client.hdel(live.keys.reader, *absent)
    step(other := reader_of(model(redis_url, "default")))
    assert (makers(live), other.is_active, promoted_name(live.client, live.keys)) == ({"v2"}, False, "v2")


def test_a_reader_with_no_name_follows_the_promotion_and_writes_a_lost_one_back(redis_url):
    old, new, clock = model(redis_url, "default"), model(redis_url, "v2"), Clock()
    clock.now = time.time()
    reader = Reader(Settings(), old.client, ReaderMetrics(CollectorRegistry()), clock)

    def settle():
        for _ in range(3):
            clock.now += 4
            step(reader)

    settle()
    before = old.client.dump(old.keys.reader)
    promote_model(new.opened)
    settle()
    assert makers(old) == {"v2"}
    old.client.restore(old.keys.reader, 0, before, replace=True)  # as a failover would
    settle()
    assert promoted_name(old.client, old.keys) == "v2"


def test_commands_about_the_published_lists_take_the_promoted_model_unless_one_is_named(redis_url, tmp_path):
    model(redis_url, "default")
    new = model(redis_url, "v2", events=300)
    promote_model(new.opened)

    def output(*arguments):
        result = CliRunner().invoke(cli, [*map(str, arguments), "--redis", redis_url])
        return result.output + str(result.exception)

    assert "'v2'" in output("backup", tmp_path / "out.bpr")
    assert "'default'" in output("backup", tmp_path / "out.bpr", "--set", "model.name=default")
    assert "The model 'v2' has no experiment" in output("experiment", "report", "trial")
    output("drop", "default", "--yes")
    assert "Wrote" in output("export-lists", tmp_path / "lists.csv")
