"""Which requests the console answers."""

import time

import pytest
from click.testing import CliRunner

from bpr_stream.commands.console import guard
from bpr_stream.commands.console.app import ROUTES
from bpr_stream.commands.main import cli
from bpr_stream.errors import SettingsError
from tests.support.console import console_of

TOKEN = "a-long-token"


@pytest.fixture
def visitor(redis_url):
    with console_of(redis_url, is_ready=False, allowed_hosts="Shop.example") as visitor:
        yield visitor


def test_it_answers_only_under_its_own_names(visitor):
    own = "localhost:9", "127.0.0.1", "[::1]:8080", "shop.example"
    foreign = "other.example", "localhost.other.example", "127.0.0.1.other.example:80", "192.0.2.1", "a@localhost", ""
    for host in own + foreign:
        assert visitor.send("GET", "/campaigns", headers={"Host": host}).status == (200 if host in own else 403), host


def test_another_site_can_link_to_it_but_can_neither_load_nor_change_anything(visitor):
    others = [
        {},
        {"Origin": "null"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": visitor.url, "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ]
    for path in ROUTES["POST"]:
        assert {visitor.send("POST", path, "id=i1", headers).status for headers in others} == {403}, path
        assert visitor.get(path, id="i1").status == 404
    for kind, status in ("document", 200), ("iframe", 403), ("image", 403), ("empty", 403):
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": kind}
        assert visitor.send("GET", "/campaigns", headers=headers).status == status


def test_every_answer_has_the_strict_policy_and_a_body_has_a_limit(visitor):
    answers = [
        visitor.get("/nowhere"),
        visitor.get("/static/console.js"),
        visitor.post("/products/hide", id="i" * 2**20),
    ]
    assert [each.status for each in answers] == [404, 200, 413]
    for each in answers:
        assert each.headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in each.headers["Content-Security-Policy"]
        assert each.headers["Cache-Control"] == "no-store"
    assert visitor.get("/products", q="x" * 2**15).status == 431


def test_with_no_model_each_screen_says_what_to_do(visitor):
    assert "There is no model yet" in visitor.get("/").text
    for path in "/products", "/shoppers", "/results/experiments", "/campaigns/edit":
        assert "start bpr-stream run" in visitor.get(path).text


def test_a_token_is_asked_for_at_a_login_page(redis_url, monkeypatch):
    with console_of(redis_url, is_ready=False, token=TOKEN) as visitor:
        for method, handlers in ROUTES.items():
            for path in handlers:
                answer = visitor.get(path) if method == "GET" else visitor.post(path)
                assert (answer.status, answer.headers["Location"].partition("?")[0]) == (303, "/login")
        login = visitor.get("/campaigns").headers["Location"]
        assert visitor.post(login, token="wrong").status == 401
        answer = visitor.post(login, token=TOKEN)
        cookie = answer.headers["Set-Cookie"]
        assert answer.headers["Location"] == "/campaigns"
        assert "HttpOnly" in cookie
        assert TOKEN not in cookie
        for elsewhere in "//other.example", "/\\other.example", "http://other.example", "/\t/other.example":
            assert visitor.post("/login", token=TOKEN, next=elsewhere).headers["Location"] == "/"

        visitor.headers["Cookie"] = cookie.partition(";")[0].replace("=1", "=2")
        assert visitor.get("/campaigns").status == 303
        visitor.headers["Cookie"] = cookie.partition(";")[0]
        assert visitor.get("/campaigns").status == 200
        assert "Max-Age=0" in visitor.post("/logout").headers["Set-Cookie"]

        assert [visitor.post("/login", token="wrong").status for _ in range(10)] == [401] * 9 + [429]
        assert visitor.post("/login", token=TOKEN).status == 429
        later = time.time() + guard.SESSION_SECONDS + 1
        monkeypatch.setattr(guard.time, "time", lambda: later)
        assert visitor.get("/campaigns").status == 303


def test_beyond_loopback_it_needs_a_token(redis_url):
    with pytest.raises(SettingsError, match=r"Set console\.token"), console_of(redis_url, host="0.0.0.0"):
        pytest.fail("It has started.")
    result = CliRunner().invoke(cli, ["console", "--redis", redis_url, "--set=console.token=has space"])
    assert "has space" not in str(result.exception)
