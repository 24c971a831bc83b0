"""Nobody who was erased is listed or stored by a model that has no trainer, or by a reader that was paused."""

import json

import pytest
import redis
from prometheus_client import CollectorRegistry

from bpr_stream.commands.doctor.erasure_checks import check_erasures
from bpr_stream.commands.explain.personal_data import personal_data
from bpr_stream.commands.purge import Purge
from bpr_stream.errors import RejectedError
from bpr_stream.lists.queries import Queries
from bpr_stream.records import ControlOp, Record
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.store.connection import connect
from bpr_stream.store.dead_letters import read_dead_letters
from bpr_stream.store.erased import ErasureLog, read_erasures, record_erasure
from bpr_stream.store.keys import ReaderPart
from bpr_stream.store.list_ownership import ListOwnership
from tests.services.test_parts import step
from tests.support.models import stream
from tests.support.processes import wait_for
from tests.support.search import keys_holding
from tests.support.server import serving
from tests.support.stored import Stored, erase, stored_bytes

JANE, COOKIE = "jane.doe@example.org", "cookie-5f3a9c"


def model(url, name="default", knows_the_cookie=True, shard=0, **sections):
    settings = {"model": {"name": name}, "lists": {"named": {"again": {"had": "allowed"}}}} | sections
    stored = Stored(url, settings, shard=shard)
    stored.learn(*stream(300))
    stored.learn([JANE, JANE, COOKIE if knows_the_cookie else JANE], ["i1", "i2", "i3"])
    if knows_the_cookie:
        stored.apply(ControlOp("merge", JANE, COOKIE))
    stored.commit()
    return stored


def erase_and_save(stored, user_id=JANE):
    erase(stored, user_id)
    stored.state.commit(stored.writer, 0, may_purge=True)
    stored.writer.flush()


def reader_of(stored, **options):
    client = connect(stored.settings.replace({"redis.url": stored.url}))
    return Reader(stored.settings, client, ReaderMetrics(CollectorRegistry()), shard=stored.keys.shard, **options)


def their_keys(stored):
    return [key for key in stored.client.scan_iter() if JANE.encode() in key or COOKIE.encode() in key]


@pytest.mark.parametrize("is_running", [False, True])
def test_the_reader_of_a_model_with_no_trainer_lists_nobody_whom_another_has_erased(redis_url, is_running):
    idle = model(redis_url)
    reader = reader_of(idle)
    if is_running:
        step(reader)
        assert len(their_keys(idle)) == 4
    erase(model(redis_url, "v2", knows_the_cookie=False), JANE)
    idle.feed([COOKIE, "u1"], ["i4", "i4"])
    step(reader, reader)
    assert idle.client.exists("bpr:user:u1")
    assert not their_keys(idle)
    assert not idle.client.exists("bpr:user:")


def test_the_server_of_a_model_with_no_trainer_forgets_them_too(redis_url):
    idle, other = model(redis_url), model(redis_url, "v2")
    erase(other, "u1")
    with serving(idle.settings, redis_url) as server:
        assert [server.ask(user=user)["source"] for user in ("u1", COOKIE)] == ["trending", "personal"]
        erase(other, JANE)
        wait_for(lambda: server.ask(user=COOKIE)["source"] == "trending", 10)


def test_a_replica_has_a_person_who_came_back_and_stays_an_exact_copy(redis_url):
    stored, other = model(redis_url), model(redis_url, "v2")
    erase_and_save(stored, "u1")
    stored.feed(["u1", "u2"], ["i1", "i2"])
    erase(stored, "u2")
    stored.feed(["u2"], ["i3"])
    erase(other, JANE)
    stored.feed([JANE], ["i5"])
    replica = stored.load()
    users = ["u1", "u2", "u3"]
    assert Queries(replica.model).recommend_many(users) == Queries(stored.state.model).recommend_many(users)
    assert not replica.model.user_ids.has_any([JANE, COOKIE])
    assert personal_data(stored.opened, JANE).shards, "it shows what Redis still holds"


@pytest.mark.parametrize("layout", ["plain", "parts", "shards", "cluster", "declared keys"])
def test_a_reader_that_wakes_with_a_ranked_list_never_writes_it(request, redis_url, monkeypatch, layout):
    url = request.getfixturevalue("redis_cluster").url if layout == "cluster" else redis_url
    sections = {"scale": {"shards": 2 if layout == "shards" else 1}, "redis": {"declared_keys": "declared" in layout}}
    stored = model(url, **sections)
    eraser = model(url, shard=1, **sections) if layout == "shards" else stored
    count = 2 if layout == "parts" else 1
    readers = [reader_of(stored, part=ReaderPart(number, count)) for number in range(count)]
    step(*readers)
    write, erased = ListOwnership._write, []

    def wake_and_write(ownership, changes, *arguments):
        if not erased and any(JANE in change[0] for change in changes):
            erase(eraser, JANE)
            erased.append(JANE)
        write(ownership, changes, *arguments)
        assert not (erased and their_keys(stored))

    monkeypatch.setattr(ListOwnership, "_write", wake_and_write)
    stored.feed([JANE, "late"], ["i4", "i4"])
    step(*readers)
    assert erased
    assert stored.client.exists("bpr:user:late")


def test_a_pipeline_of_declared_keys_that_comes_late_brings_back_no_erased_list(redis_url, monkeypatch):
    stored = model(redis_url, redis={"declared_keys": True})
    step(reader := reader_of(stored))
    execute, erased = redis.client.Pipeline.execute, []

    def wake_and_execute(pipeline, **options):
        if not erased and JANE in repr(pipeline.command_stack):
            erased.append(JANE)
            erase(stored, JANE)
        replies = execute(pipeline, **options)
        assert not (erased and their_keys(stored))
        return replies

    monkeypatch.setattr(redis.client.Pipeline, "execute", wake_and_execute)
    stored.feed([JANE, "late"], ["i4", "i4"])
    step(reader)
    assert erased
    assert stored.client.exists("bpr:user:late")


def test_the_log_gives_every_erasure_after_a_gap(redis_url):
    stored = Stored(redis_url)
    log = ErasureLog(stored.client, stored.keys)
    assert log.read() == {}
    for first, last in (0, 1), (1, 3), (3, 200), (200, 201):
        added = dict.fromkeys(range(first, last), 1000)
        for value in added:
            record_erasure(stored.client, stored.keys, [], {value: 1000})
        assert log.read() == (added if len(added) < 100 else read_erasures(stored.client, stored.keys))
        assert log.read() == {}


def test_a_purge_clears_every_shard_of_a_model_with_no_trainer(redis_url):
    shards = [model(redis_url, "old", shard=number, scale={"shards": 2}) for number in range(2)]
    model(redis_url, "control")
    live = model(redis_url, knows_the_cookie=False)
    for idle in shards:
        idle.store_settings()
        idle.state.reject(Record(5, 0, 0, JANE.encode()), RejectedError("bad_json", "It is no JSON."))
        idle.commit()
        idle.feed([JANE], ["i9"])
        idle.writer.release()
    erase_and_save(live)
    purge = Purge(live.client, live.settings, [JANE])
    assert "'old'" in next(check_erasures(live.client, live.settings)).text
    for _ in range(4):
        unfinished = purge.work()
    assert (unfinished, purge.failures) == (["control", "default"], {}), "their trainers have yet to follow"
    assert [op.id for op in purge.further_ops] == [COOKIE]
    assert not [key for key in keys_holding(live.client, JANE, COOKIE) if b"control" not in key]

    assert not list(check_erasures(live.client, live.settings))


def test_a_purged_model_is_what_its_own_trainer_would_have_made(redis_url):
    own = {"reservoir": {"capacity": 100}, "history": {"capacity": 20}, "lists": {"named": {"a": {"had": "only"}}}}
    idle, trained = model(redis_url, "idle", **own), model(redis_url, "trained", **own)
    idle.store_settings()
    idle.writer.release()
    erase_and_save(trained)
    purge = Purge(idle.client, trained.settings.parse({"reservoir": {"capacity": 50}}), [JANE])
    assert (purge.work(), purge.work(), purge.failures) == (["idle"], [], {})
    ours, theirs = (stored_bytes(Stored(redis_url, own | {"model": {"name": n}}).state) for n in ("idle", "trained"))
    assert {name for name in theirs if ours[name] != theirs[name]} <= {"orders.values"}


@pytest.mark.parametrize(("version", "cause"), [(5, "earlier format"), (6, "settings are not stored")])
def test_a_purge_names_a_model_that_it_cannot_change(redis_url, version, cause):
    old = model(redis_url, "old")
    old.writer.release()
    old.stamp_format(version)
    erase_and_save(live := model(redis_url))
    purge = Purge(live.client, live.settings, [JANE])
    assert purge.work() == []
    assert cause in purge.failures["old"]


@pytest.mark.parametrize(
    "value",
    [
        json.dumps({"padding": "x" * 1024, "user": JANE}).encode(),
        rb'{"user": "jane.doe\u0040example.org"}',
        rb'{"body": "{\"user\": \"jane.doe\\u0040example.org\"}"}',
        b'{"url": "/welcome?email=Jane.Doe%40example.org"}',
        b"\x00\x00\x00\x00\x01\xe4\x03",
    ],
    ids=["late", "escaped", "nested", "url", "avro"],
)
@pytest.mark.parametrize("is_saved", [False, True])
def test_a_dead_letter_keeps_its_text_only_if_it_is_known_to_be_free_of_the_id(redis_url, value, is_saved):
    stored = Stored(redis_url)
    for each in value, b"of nobody":
        stored.state.reject(Record(5, 0, 0, each), RejectedError("bad_json", f"It starts with {each[-40:]!r}."))
    if is_saved:
        stored.commit()
    erase_and_save(stored)
    assert [letter.value for letter in read_dead_letters(stored.client, stored.keys)] == ["of nobody", ""]
    assert not keys_holding(stored.client, "jane")
