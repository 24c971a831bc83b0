"""What the server says to requests that it cannot answer, and to settings that it cannot run with."""

import socket
import sys
from contextlib import closing

import pytest
from fastapi.openapi.models import OpenAPI

from bpr_stream import BprError
from bpr_stream.commands.doctor.serve_checks import check_serve
from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.services.server import requests, requirements
from bpr_stream.services.server.http import listen
from bpr_stream.settings import Settings
from tests.services.test_server import stocked
from tests.support.processes import run
from tests.support.server import Asker, serving

TOKEN = "s3cret-token"


@pytest.fixture(scope="module")
def server():
    with EmbeddedRedis() as redis:
        settings = stocked(redis.url).settings.replace({"serve.token": TOKEN})
        with serving(settings, redis.url) as asker:
            yield asker


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "must be a JSON object"),
        (b"user=u1", 400, "must be a JSON object"),
        (b'{"user": "u1"} {}', 400, "trailing characters"),
        (b'{"user": "\xff"}', 400, "UTF-8"),
        (b'{"user": "\\ud800"}', 400, "JSON"),
        (b'{"where": {"price": {"max": NaN}}}', 400, "JSON"),
        (b"[]", 422, "Expected `object`"),
        (b'{"where": {"a": %s}}' % (b"[" * 100_000 + b"]" * 100_000), 422, "nested too deeply"),
        ({"usr": "u1"}, 422, "unknown field `usr`"),
        ({"user": ""}, 422, "ids have 1 to 256"),
        ({"user": True}, 422, "$.user"),
        ({"n": -1}, 422, "$.n"),
        ({"n": 10**30}, 422, "$.n"),
        ({"n": "5"}, 422, "$.n"),
        ({"list": "nope"}, 422, "no list 'nope'"),
        ({"where": {"prise": 1}}, 422, "Did you mean 'price'"),
        ({"where": {"price": "cheap"}}, 422, "whose type is number"),
        ({"where": {"price": {"max": 10**400}}}, 422, "where"),
        ({"where": {"price": {"below": 1}}}, 422, "takes not, min"),
        ({"among": ["i1"], "keep_order": 1.5}, 422, "$.keep_order"),
        ({"keep_order": 0.5}, 422, "`among`, which is not given"),
        ({"fields": ["prise"]}, 422, "Did you mean 'price'"),
        ({"fields": "price"}, 422, "$.fields"),
        ({"items": "i1"}, 422, "$.items"),
        ({"among": ["i1", None]}, 422, "$.among[1]"),
        ({"among": ["i1"] * 10_001}, 422, "10000"),
        ({"exclude": ["x" * 257]}, 422, "Bad value in exclude"),
        (b" " * 2**20 + b"{}", 413, "1,048,576 bytes"),
        ([b" " * 2**16] * 17, 413, "1,048,576 bytes"),
    ],
    ids=lambda value: f"{value!r:.30}",
)
def test_a_bad_request_gets_its_cause(server, body, status, cause):
    found, answer = server.send("/v1/recommend", iter(body) if isinstance(body, list) else body)
    assert (found, cause in answer["detail"]) == (status, True), answer


def test_a_body_may_be_chunked_have_nulls_and_numbers_and_be_of_any_content_type(server):
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # what `curl -d` sends
    status, answer = server.send("/v1/recommend", iter([b'{"user": 7, "n": nu', b'll, "among": [8, "i1"]}']), form)
    assert (status, answer["items"], answer["source"]) == (200, ["i1", "8"], "trending")
    assert server.items(n=0) == server.items(among=[]) == []


def test_a_body_that_is_too_long_is_refused_at_its_start(server):
    host, _, port = server.address.partition(":")
    with socket.create_connection((host, int(port)), timeout=60) as client:
        headers = f"Host: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {10**12}"
        client.sendall(f"POST /v1/recommend HTTP/1.1\r\n{headers}\r\n\r\n{{".encode())
        assert client.recv(100).split()[1] == b"413"


def test_a_body_that_never_ends_is_refused_and_its_connection_closed(server, monkeypatch):
    monkeypatch.setattr(requests, "BODY_SECONDS", 0.2)
    host, _, port = server.address.partition(":")
    with socket.create_connection((host, int(port)), timeout=60) as client, client.makefile() as answer:
        headers = f"Host: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 3"
        client.sendall(f"POST /v1/recommend HTTP/1.1\r\n{headers}\r\n\r\n{{}}".encode())
        text = answer.read()
    assert (text.split()[1], "Check its Content-Length" in text) == ("408", True)


def test_a_wrong_route_or_method_is_told_the_routes(server):
    for route, expected in ("/recommend", 404), ("/v1/recommend", 405):
        status, answer = server.send(route)
        assert (status, "POST /v1/recommend" in answer["detail"]) == (expected, True)


def test_only_the_health_routes_need_no_token(server):
    stranger = Asker(server.address)
    assert [stranger.send(route)[0] for route in ("/healthz", "/readyz", "/metrics", "/openapi.json")] == [
        *(200, 200, 401, 401)
    ]
    for header in "", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", "Bearer é":
        assert stranger.send("/v1/recommend", {}, {"Authorization": header})[0] == 401
    assert stranger.send("/v1/recommend", {}, {"Authorization": f"bearer {TOKEN}"})[0] == 200
    page = server.send("/metrics")[1]
    assert 'bpr_request_seconds_count{route="/v1/recommend",status="401"} 6.0' in page
    assert TOKEN not in page


def test_openapi_describes_the_bodies_and_the_answer(server):
    document = server.send("/openapi.json")[1]
    OpenAPI.model_validate(document)

    def fields(part):
        name = part["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
        return set(document["components"]["schemas"][name]["properties"])

    recommend, together = (document["paths"][f"/v1/{name}"]["post"] for name in ("recommend", "together"))
    similar, page = (document["paths"][f"/v1/{name}"]["post"] for name in ("similar", "page"))
    common = {"user", "n", "list", "where", "exclude", "fields"}
    assert fields(recommend["requestBody"]) == common | {"items", "among", "keep_order"}
    assert fields(together["requestBody"]) == common | {"items"}
    assert fields(similar["requestBody"]) == common | {"item"}
    assert fields(page["requestBody"]) == {"user", "item", "items", "rows", "exclude", "fields"}
    assert fields(recommend["responses"]["200"]) == {*server.ask(fields=[]), "shard", "experiment", "arm"}
    assert fields(page["responses"]["200"]) == {*server.ask("/v1/page", rows=[{}], fields=[])}
    assert fields(together["responses"]["422"]) == {"detail"}
    assert recommend["security"] == [{"token": []}]
    assert "security" not in document["paths"]["/readyz"]["get"]


def test_together_names_the_setting_that_it_needs(server):
    status, answer = server.send("/v1/together", {"items": ["i1"]})
    assert (status, "lists.together" in answer["detail"]) == (422, True)
    assert "`items`" in server.send("/v1/together", {})[1]["detail"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "shop.example"])
def test_only_loopback_may_go_without_a_token(host):
    with pytest.raises(BprError, match=r"Set serve\.token"):
        requirements.check_requirements(settings := Settings.parse({"serve": {"host": host}}))
    assert [each.status for each in check_serve(settings)] == ["failed"]
    for serve in {"host": host, "token": TOKEN}, {"host": "localhost"}, {"host": "::1"}, {"port": 1}:
        [finding] = check_serve(Settings.parse({"serve": serve}))
        assert (finding.status, TOKEN in finding.text) == ("ok", False)
    assert not [*check_serve(Settings())]


def test_without_the_extra_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(BprError, match=r"pip install 'bpr-stream\[serve\]'"):
        requirements.check_requirements(Settings())


def test_a_bad_token_is_not_shown():
    done = run("serve", env={"BPR_SERVE__TOKEN": f"{TOKEN}\n"})
    assert (done.returncode, "serve.token" in done.stderr, TOKEN in done.stderr) == (1, True, False)
    assert TOKEN not in repr(Settings.parse({"serve": {"token": TOKEN}}))


def test_a_port_that_is_taken_is_named():
    with closing(listen("127.0.0.1", 0)) as first, pytest.raises(BprError, match=r"in use.*--port"):
        listen(*first.getsockname())
