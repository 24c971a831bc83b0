"""Connecting through a real sentinel. A failover under the services is in tests/faults/test_sentinel_failover.py."""

import os
import signal
import socket
from contextlib import ExitStack

import pytest

from bpr_stream import Recommender
from bpr_stream.commands.doctor.redis_checks import check_scripts, check_servers
from bpr_stream.demo.embedded.process import find_free_port
from bpr_stream.errors import ServerError, SettingsError
from bpr_stream.settings import Settings
from bpr_stream.store import sentinel
from bpr_stream.store.connection import REDIS_ERRORS, address, connect, recover
from bpr_stream.store.sentinel import open_primary
from bpr_stream.text.safe import without_typed_secrets
from tests.support.models import stream
from tests.support.processes import wait_for
from tests.support.secured import Certificates, secured_redis
from tests.support.sentinel import Watched, call, start_sentinel
from tests.support.stored import Stored


@pytest.fixture
def watched(tmp_path):
    with Watched(tmp_path) as watched:
        yield watched


def open_client(url):
    return connect(Settings().replace({"redis.url": url}), patient=False)


def refusal(url, kind=ServerError):
    with pytest.raises(kind) as caught:
        open_client(url)
    assert "s3cret" not in str(caught.value)
    return str(caught.value)


def test_a_model_is_read_from_the_primary_that_any_sentinel_names(watched):
    stored = Stored(watched.primary.url.replace("/0", "/3"))
    stored.learn(*stream(100))
    stored.commit()
    url = watched.url.replace("//", f"//127.0.0.1:{find_free_port()},") + "/3"
    assert Recommender.from_redis(url).recommend("nobody", 1)
    with open_client(url) as client:
        assert address(client) == f"127.0.0.1:{watched.primary.port} (Sentinel's 'shop')"
        assert "failed" not in [each.status for each in (*check_servers(client), check_scripts(client, Settings()))]


def test_each_mistake_is_named(watched):
    login = watched.url.replace("//", "//me:s3cret@")
    assert "does not know that service; it watches 'shop'" in refusal(login + "s")
    assert "refused the login" in refusal(login)
    assert "does not answer" in refusal(f"redis+sentinel://127.0.0.1:{find_free_port()}/shop?sentinel_password=s3cret")
    assert "unknown command" in refusal(f"redis+sentinel://127.0.0.1:{watched.primary.port}/shop")
    assert "is a sentinel" in refusal(f"redis://127.0.0.1:{watched.port}")
    for end in "", "/", "/shop/one", ",/shop", "x/shop", "/shop?sentinel_pasword=s3cret":
        assert "/SERVICE" in refusal(login.removesuffix("/shop") + end, SettingsError)
    assert "percent-encode" in refusal(login.replace("s3cret", "s3cret/1"), SettingsError)


def test_a_sentinel_has_a_default_port():
    with open_primary("redis+sentinel://one,[::1]:7/shop") as client:  # it does not connect
        places = [each.get_connection_kwargs() for each in client.connection_pool.sentinel_manager.sentinels]
    assert [(each["host"], each["port"]) for each in places] == [("one", 26379), ("::1", 7)]


@pytest.mark.parametrize("password", ["s3cret", "s3cret@s3cret"])
def test_both_passwords_are_masked(password):
    url = f"redis+sentinel://me:s3cret@one:1,two:2/shop?sentinel_password={password}"
    assert "s3cret" not in without_typed_secrets(f"No such option: {url!r}.", [url])


def test_the_sentinels_have_tls_and_a_password_of_their_own(tmp_path):
    certificates, port = Certificates(tmp_path), find_free_port()
    with secured_redis(certificates) as (admin, place), ExitStack() as stack:
        admin.execute_command("ACL", "SETUSER", "bpr", "on", ">s3cret/1", "~*", "+@all")
        tls = [f"tls-{name}-file {certificates.keys}" for name in ("cert", "key")]
        tls += [f"tls-port {port}", "tls-auth-clients no", "tls-replication yes", f"tls-ca-cert-file {certificates.ca}"]
        watch = [f"monitor shop {place.replace(':', ' ')} 1", "auth-user shop admin", "auth-pass shop admin"]
        start_sentinel(stack, tmp_path / "own", 0, *tls, "requirepass s3cret2", *(f"sentinel {x}" for x in watch))
        url = f"rediss+sentinel://bpr:s3cret%2F1@127.0.0.1:{port}/shop?ssl_ca_certs={certificates.ca}"
        with open_client(url + "&sentinel_password=s3cret2") as client:
            assert client.acl_whoami() == "bpr"
        assert "check sentinel_password" in refusal(url)
        assert "check sentinel_password" in refusal(url + "&sentinel_password=s3cret3")
        assert "certificate verify failed" in refusal(url.partition("?")[0])


@pytest.mark.parametrize("fate", ["hung", "demoted", "unaware"])
def test_a_client_leaves_the_old_primary(watched, fate):
    def has_moved():
        try:
            client.eval("redis.call('SET', KEYS[1], 1)", 1, "after")
        except REDIS_ERRORS as error:
            recover(client, error)
        return call(watched.replica, "EXISTS", "after")

    with open_client(watched.url + "?socket_timeout=0.5") as client:
        client.ping()
        watched.name_replica()
        if fate == "hung":
            os.kill(watched.primary.pid, signal.SIGSTOP)
        elif fate == "demoted":
            call(watched.primary, "REPLICAOF", "127.0.0.1", watched.replica.port)
        wait_for(has_moved, 30)
        assert f":{watched.replica.port} " in address(client)


def test_no_command_waits_for_a_silent_sentinel_and_its_later_answer_counts(watched, monkeypatch):
    monkeypatch.setattr(sentinel, "_TIMEOUT_SECONDS", 600)
    monkeypatch.setattr(sentinel, "_ASK_SECONDS", 0)
    with open_client(watched.url) as client:
        os.kill(watched.sentinel.pid, signal.SIGSTOP)
        assert [client.incr("count") for _ in range(100)][-1] == 100
        assert not client.connection_pool._asking.done()
        os.kill(watched.sentinel.pid, signal.SIGCONT)
        watched.name_replica()
        wait_for(lambda: client.ping() and f":{watched.replica.port} " in address(client), 30)


def test_a_new_connection_goes_to_the_last_primary_while_all_sentinels_are_silent(watched):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = watched.url.replace("//", f"//127.0.0.1:{silent.getsockname()[1]},")
        with open_client(url) as client:
            os.kill(watched.sentinel.pid, signal.SIGSTOP)
            client.connection_pool.disconnect()
            assert client.ping()
        assert refusal(url).count("does not answer") == 2
