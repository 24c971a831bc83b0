"""The reader's writes on a real Redis Cluster, where lists lie on every primary."""

import shutil
import subprocess

import pytest
from redis.exceptions import ClusterError

from bpr_stream.errors import ServerError
from bpr_stream.settings import Settings
from bpr_stream.store.connection import REDIS_ERRORS, connect, eviction_warning, get_many, recover
from bpr_stream.store.keys import Keys
from bpr_stream.store.lists import ListStore, PublishedList
from bpr_stream.store.ownership import DisplacedError, RewoundError
from tests.support.cluster import Cluster
from tests.support.models import stream
from tests.support.stored import Stored, stored_bytes

KEYS = Keys(Settings())
USERS = [f"u{number}" for number in range(30)] + ["{a}", "a b", "*", "é"]


@pytest.fixture
def client(redis_cluster):
    with open_client(redis_cluster.url) as client:
        yield client


def open_client(url):
    return connect(Settings().replace({"redis.url": url}), patient=False)


def reader(client):
    store = ListStore(client, KEYS)
    store.ownership.claim()
    return store


def write(store, item, users=USERS):
    store.write((KEYS.user(user), PublishedList([item], [1.0], "personal", "default", 0.0), None) for user in users)


def listed(store):
    return [each and each.items[0] for each in store.read_many(USERS)[0]]


def test_a_displaced_reader_is_refused_on_every_primary_wherever_its_records_have_moved(redis_cluster, client):
    old = reader(client)
    write(old, "old")
    assert len({redis_cluster.primary_of(KEYS.user(user)) for user in USERS}) == 3
    redis_cluster.migrate(KEYS.reader)
    write(old, "old")
    new = reader(client)
    for user in USERS:
        with pytest.raises(DisplacedError):
            write(old, "stale", [user])
    assert listed(new) == ["old"] * len(USERS)


def test_a_displaced_reader_cannot_begin_on_a_primary_that_it_has_not_used(client):
    old, new = reader(client), reader(client)
    for user in USERS:
        with pytest.raises(DisplacedError):
            write(old, "stale", [user])
    write(new, "new")
    assert listed(new) == ["new"] * len(USERS)


def test_a_write_waits_for_a_slot_that_migrates_and_then_follows_it(redis_cluster, client):
    store, key = reader(client), KEYS.user(USERS[0])
    write(store, "before")
    with redis_cluster.migrating(key):
        with pytest.raises(ClusterError, match="being migrated"):
            write(store, "during")
        assert b'"before"' in get_many(client, [key, "absent"])[0]
    write(store, "after")
    assert listed(store) == ["after"] * len(USERS)


@pytest.mark.long
def test_a_failover_takes_the_mark_back_with_the_lists_of_any_primary(redis_cluster, client):
    store = reader(client)
    write(store, "kept")
    store.ownership.mark_published("model", 1, 0)
    first = redis_cluster.primary_of(KEYS.reader)
    key = next(key for key in map(KEYS.user, USERS) if redis_cluster.primary_of(key) is not first)
    redis_cluster.cut_replica(key)
    write(store, "lost")
    store.ownership.mark_published("model", 2, 0)
    redis_cluster.fail_over(key)
    with pytest.raises(REDIS_ERRORS) as outage:
        store.ownership.mark_published("model", 3, 0)
    recover(client, outage.value)
    with pytest.raises(RewoundError):
        store.ownership.mark_published("model", 3, 0)
    assert set(listed(store)) == {"kept", "lost"}
    assert reader(client).ownership.published("model")[0] == 1


def test_a_scan_finds_the_lists_of_every_primary(client):
    store, users = reader(client), USERS + [f"more{number}" for number in range(6000)]
    write(store, "a", users)
    cursor, found = store.scan(None, KEYS.user(""))
    while cursor:
        cursor, more = store.scan(cursor, KEYS.user(""))
        found += more
    assert set(found) == set(users)


def test_the_eviction_policy_of_any_primary_is_reported(redis_cluster, client):
    node = redis_cluster.primaries()[-1]
    assert eviction_warning(client) is None
    node.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    warning = eviction_warning(client)
    node.call("CONFIG", "SET", "maxmemory-policy", "noeviction")
    assert f":{node.port} has the eviction policy allkeys-lru" in warning


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, to make a certificate")
def test_a_cluster_takes_tls_and_a_user_with_the_documented_rights(tmp_path):
    key, certificate = str(tmp_path / "key"), str(tmp_path / "certificate")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    files = ["--tls-key-file", key, "--tls-cert-file", certificate, "--tls-ca-cert-file", certificate]
    with Cluster(replicas=False, tls_options=[*files, "--tls-auth-clients", "no"]) as cluster:
        for node in cluster.nodes:
            node.call("ACL", "SETUSER", "bpr", "on", ">s3cret", "~bpr:*", "+@all", "-@dangerous")
            node.call("CONFIG", "SET", "requirepass", "other")
        url = f"rediss://bpr:s3cret@127.0.0.1:{cluster.nodes[0].tls_port}?ssl_ca_certs={certificate}"
        stored = Stored(url)
        stored.learn(*stream(100))
        stored.commit()
        assert stored_bytes(Stored(url).state) == stored_bytes(stored.state)
        store = reader(stored.client)
        write(store, "a")
        assert listed(store) == ["a"] * len(USERS)
        with pytest.raises(ServerError, match="refused the login") as refusal:
            open_client(url.replace("s3cret", "mistaken"))
        assert "mistaken" not in str(refusal.value)
