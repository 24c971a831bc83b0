"""Options in Redis's URL, servers that are too old, and where Dragonfly differs from Redis."""

import socketserver
import threading
from contextlib import contextmanager

import pytest

from bpr_stream.commands.doctor.redis_checks import check_scripts, check_servers
from bpr_stream.errors import ServerError
from bpr_stream.settings import Settings
from bpr_stream.store.connection import connect
from tests.support.strict import Dragonfly

OPTIONS = ["protocol=3", "protocol=2", "legacy_responses=false", "decode_responses=true&protocol=3"]


def open_client(url):
    return connect(Settings().replace({"redis.url": url}), patient=False)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("fixture", ["redis_url", "redis_cluster"])
def test_no_option_changes_the_shape_of_a_reply(request, fixture, options):
    server = request.getfixturevalue(fixture)
    with open_client(f"{getattr(server, 'url', server)}?{options}&client_name=a%2Bb") as client:
        client.xadd("feed", {"a": "b"}, "1-0")
        client.zadd("erased", {"7": 5})
        client.hset("head", "a", "b")
        assert client.xread({"feed": "0-0"}) == [[b"feed", [(b"1-0", {b"a": b"b"})]]]
        assert list(client.zscan_iter("erased")) == [(b"7", 5.0)]
        assert client.hgetall("head") == {b"a": b"b"}
        assert client.eval("return 'ok'", 1, "head") == b"ok"
        assert client.get_connection_kwargs()["client_name"] == "a+b"


@pytest.mark.parametrize("options", ["", "?protocol=2"])
def test_dragonfly_keeps_the_protocol_and_passes_doctor(redis_server, redis_url, options):
    with Dragonfly(redis_server.port) as dragonfly, open_client(dragonfly.url + options) as client:
        client.xadd("feed", {"a": "b"}, "1-0")
        assert client.xread({"feed": "0-0"}) == [[b"feed", [(b"1-0", {b"a": b"b"})]]]
        assert "failed" not in [each.status for each in (*check_servers(client), check_scripts(client, Settings()))]


def test_dragonflys_cache_mode_fails_doctor(redis_server):
    with Dragonfly(redis_server.port) as dragonfly, open_client(dragonfly.url) as client:
        dragonfly.is_cache = True
        [failure] = [each for each in check_servers(client) if each.status == "failed"]
        assert "turn cache_mode off" in failure.text


@contextmanager
def old_redis(version):
    """Answers HELLO as that version does, and all else with OK."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while header := self.rfile.readline():
                name, *arguments = [self.rfile.readline().strip() for _ in range(2 * int(header[1:]))][1::2]
                if name != b"HELLO":
                    reply = b"+OK"
                elif version == 5:
                    reply = b"-ERR unknown command `HELLO`, with args beginning with: " + b", ".join(arguments)
                else:
                    start = b"%2" if arguments == [b"3"] or b"AUTH" in arguments else b"*4"
                    reply = start + b"\r\n+version\r\n+6.0.20\r\n+proto\r\n:" + arguments[0]
                self.wfile.write(reply + b"\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "url", ["redis://127.0.0.1:{}", "redis://:s3cret@127.0.0.1:{}", "redis://127.0.0.1:{}?protocol=2"]
)
@pytest.mark.parametrize("version", [5, 6])
def test_an_old_server_is_called_too_old(version, url):
    with old_redis(version) as port, pytest.raises(ServerError, match=r"is too old.*Redis 7 or later") as refusal:
        open_client(url.format(port))
    assert "s3cret" not in str(refusal.value)
