"""The reader's writes where a script may touch only the keys that it declares, all in one slot."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from bpr_stream.commands.doctor.redis_checks import check_scripts
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.settings import Settings
from bpr_stream.store import list_ownership
from bpr_stream.store.connection import get_many
from bpr_stream.store.lists import ListStore
from bpr_stream.store.ownership import DisplacedError, RewoundError, is_vacant
from tests.store.test_list_ownership import KEYS, USERS, listed, open_client, reader, write
from tests.support.processes import run, wait_for
from tests.support.strict import MAX_ARGUMENTS, StrictRedis


@pytest.fixture
def strict(redis_server, redis_url):
    with StrictRedis(redis_server.port) as strict:
        yield strict


@pytest.fixture
def client(strict):
    with open_client(strict.url) as client:
        yield client


@pytest.fixture
def interrupt(monkeypatch):
    """Gives the next pipeline's sending to a function, which stands for a pause or a fault."""

    def install(instead):
        execute = redis.client.Pipeline.execute

        def once(pipeline, **options):
            monkeypatch.setattr(redis.client.Pipeline, "execute", execute)
            return instead(lambda: execute(pipeline, **options))

        monkeypatch.setattr(redis.client.Pipeline, "execute", once)

    return install


def assert_it_writes_and_fences(client):
    old, person = reader(client), KEYS.person("u")
    write(old, "old")
    old.delete([KEYS.user(USERS[0])])
    old.ownership.write([("bpr:brief", "a", "4000000000")])
    old.ownership.write_fields([(person, "0", b"\xff", 60), (person, "1", b"b", 0), (person, "1", b"", 0)])
    assert (client.hgetall(person), client.expiretime("bpr:brief")) == ({b"0": b"\xff"}, 4000000000)
    assert 0 < client.ttl(person) <= 60
    old.ownership.mark_published("model", 5, 1)
    new = reader(client)
    for user in USERS:
        with pytest.raises(DisplacedError):
            write(old, "stale", [user])
    assert listed(new) == [None] + ["old"] * (len(USERS) - 1)
    assert new.ownership.published("model") == (5, 1)
    assert not is_vacant(client, KEYS.reader)
    assert "declared keys" in check_scripts(client, Settings()).text


def test_it_works_behind_a_proxy_that_looks_like_one_server(client):
    assert_it_writes_and_fences(client)


def test_it_works_on_a_cluster_that_keeps_scripts_to_one_slot(redis_cluster, monkeypatch):
    with open_client(redis_cluster.url) as client:
        plain = client.eval
        monkeypatch.setattr(client, "eval", lambda script, *rest: plain("#!lua\n" + script, *rest))
        assert_it_writes_and_fences(client)


def test_pipelines_begin_only_with_a_refusal_or_the_setting(strict, client, interrupt):
    strict.is_strict, sent = False, []
    interrupt(lambda send: sent.append("refused") or send())
    write(store := reader(client), "a")
    assert not sent
    strict.is_strict = True
    write(store, "b")
    assert (sent, set(listed(store))) == (["refused"], {"b"})

    strict.is_strict, store = False, ListStore(client, KEYS, declares_keys=True)
    store.ownership.claim()
    interrupt(lambda send: sent.append("set") or send())
    write(store, "c")
    assert (sent, set(listed(store))) == (["refused", "set"], {"c"})


@pytest.mark.parametrize("loses_reply", [False, True])
def test_a_pipeline_that_comes_late_makes_the_successor_start_over(client, interrupt, loses_reply):
    old, new = reader(client), ListStore(client, KEYS)

    def be_replaced(send):
        new.ownership.claim()
        write(new, "new")
        new.ownership.mark_published("model", 5, 1)
        replies = send()
        if loses_reply:
            raise redis.TimeoutError
        return replies

    interrupt(be_replaced)
    with pytest.raises(redis.TimeoutError if loses_reply else DisplacedError):
        write(old, "stale")
    if loses_reply:
        with pytest.raises(DisplacedError):
            old.ownership.mark_published("model", 1, 0)
    assert set(listed(new)) == {"stale"}
    with pytest.raises(RewoundError):
        new.ownership.mark_published("model", 6, 1)
    assert reader(client).ownership.published("model") == (0, 0)


def test_a_successor_waits_for_a_pipeline_and_then_needs_no_repair(client, interrupt, monkeypatch):
    monkeypatch.setattr(list_ownership, "_PIPELINE_SECONDS", 60)
    old, claims = reader(client), []
    old.ownership.mark_published("model", 5, 1)
    owner = client.hget(KEYS.reader, "owner")

    def be_replaced(send):
        claims.append(threads.submit(reader, client))
        wait_for(lambda: client.hget(KEYS.reader, "owner") != owner)
        assert not claims[0].done()
        return send()

    interrupt(be_replaced)
    with ThreadPoolExecutor() as threads, pytest.raises(DisplacedError):
        write(old, "old")
    write(new := claims[0].result(), "new")
    assert new.ownership.published("model") == (5, 1)


def test_a_full_redis_still_deletes_and_its_error_names_no_user():
    with EmbeddedRedis() as server, StrictRedis(server.port) as strict, open_client(strict.url) as client:
        write(store := reader(client), "a", ["jane"])
        client.config_set("maxmemory", 1)
        with pytest.raises(redis.OutOfMemoryError) as full:
            write(store, "b", ["jane"])
        assert "jane" not in str(full.value)
        store.delete([KEYS.user("jane")])
        assert not client.exists(KEYS.user("jane"))


def test_doctor_tells_the_mode_and_leaves_nothing(redis_url, redis_cluster, client):
    with open_client(redis_url) as plain, open_client(redis_cluster.url) as cluster:
        changes = plain.info()["rdb_changes_since_last_save"]
        findings = [check_scripts(each, Settings()) for each in (plain, cluster, client)]
        assert [(each.status, "in one step" in each.text) for each in findings] == [("ok", True)] * 2 + [("ok", False)]
        assert "is set" in check_scripts(plain, Settings().replace({"redis.declared_keys": True})).text
        assert plain.info()["rdb_changes_since_last_save"] == changes


@pytest.mark.long
def test_a_server_with_no_scripts_is_no_outage():
    with EmbeddedRedis("--rename-command", "EVAL", "") as server, open_client(server.url) as client:
        finding, done = check_scripts(client, Settings()), run("publish", "--redis", server.url)
    assert (finding.status, done.returncode) == ("failed", 1)
    assert all("answers, but refuses a script: unknown command" in text for text in (finding.text, done.stderr))
    assert "keeps trying" not in done.stderr


def test_no_batch_of_the_reader_has_too_many_arguments(client):
    store = reader(client)
    keys = [f"bpr:list:aisle:{{one}}:{number}" for number in range(MAX_ARGUMENTS + 1)]
    store.note_slices("aisle", added=keys)
    assert len(store.slices("aisle")) == len(keys)
    client.set(keys[-1], "last")
    assert get_many(client, keys)[-2:] == [None, b"last"]
    store.delete(keys)
    assert not client.exists(keys[-1])
