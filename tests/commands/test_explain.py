"""`explain`, in process, on a real Redis that a real reader publishes to."""

import json
import time

import pytest
from click.testing import CliRunner
from prometheus_client import CollectorRegistry

from bpr_stream.commands.main import cli
from bpr_stream.errors import BprError
from bpr_stream.model.control import apply_ops
from bpr_stream.records import ControlOp
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from tests.support.models import stream
from tests.support.stored import Stored

NASTY = "\x1b[2Jsku\n9"


@pytest.fixture
def explain(redis_url):
    def run(*arguments):
        return CliRunner().invoke(cli, ["explain", *arguments, "--redis", redis_url], catch_exceptions=False).stdout

    return run


@pytest.fixture
def shop(redis_url):
    shop = Stored(redis_url)
    shop.learn(*stream(1500))
    shop.learn(["u1"], [NASTY])
    shop.commit()
    return shop


def publish(shop):
    reader = Reader(shop.settings, shop.client, ReaderMetrics(CollectorRegistry()))
    while shop.client.exists(shop.keys.user("u1"), shop.keys.trending) != 2:
        reader.step()


def feed(shop, user, item):
    """An event that is in no checkpoint."""
    shop.feed([user], [item], int(time.time()))


@pytest.mark.parametrize(("user", "source"), [("u1", "personal"), ("stranger", "trending")])
def test_it_explains_the_list_in_redis_and_writes_nothing(user, source, shop, explain):
    publish(shop)
    before = {key: shop.client.dump(key) for key in shop.client.scan_iter()}
    stored = json.loads(shop.client.get(shop.keys.user(user)) or shop.client.get(shop.keys.trending))
    told = json.loads(explain(user, "--json"))
    listed = told["list"]["items"]
    assert (told["known"], told["list"]["source"], told["notes"]) == (user == "u1", source, [])
    assert [each["item"] for each in listed] == stored["items"]
    assert [sum(each["shares"].values()) for each in listed] == pytest.approx(stored["scores"], abs=2e-4)
    assert told["list"]["age_seconds"] == pytest.approx(time.time() - stored["updated_at"], abs=60)
    text = explain(user)
    assert all(item in text for item in stored["items"] if item != NASTY)
    assert "\x1b" not in text
    assert user == "stranger" or r"\x1b[2Jsku\n9" in text
    assert {key: shop.client.dump(key) for key in shop.client.scan_iter()} == before


def test_it_knows_the_events_since_the_checkpoint(shop, explain):
    publish(shop)
    first = json.loads(shop.client.get(shop.keys.user("u1")))["items"][0]
    feed(shop, "u1", first), feed(shop, "newcomer", "i0")
    told = json.loads(explain("u1", "--json"))
    assert [each["item"] for each in told["history"][:2]] == [first, NASTY]
    assert (told["excluded"][first], told["list"]["items"][0]["basis"]) == ("had", "excluded")
    assert "is excluded now" in explain("u1")
    assert "no list of their own" in explain("newcomer")
    shop.client.xtrim(shop.keys.feed, maxlen=1, approximate=False)
    assert "The latest events may be missing" in explain("u1")


def test_it_shows_hidden_items_and_merged_ids(shop, explain):
    publish(shop)
    first = json.loads(shop.client.get(shop.keys.user("u1")))["items"][0]
    ops = [
        ControlOp("hide", first),
        ControlOp("hide", "unseen"),
        ControlOp("merge", "u1", "u2"),
        ControlOp("merge", "a", "b"),
    ]
    for batch in apply_ops(shop.state.model, ops):
        shop.state.learner.learn(batch)
    shop.commit()
    account, alias = (json.loads(explain(user, "--json")) for user in ("u1", "u2"))
    assert (account["account"], account["aliases"], alias["account"]) == (None, ["u2"], "u1")
    assert alias["history"] == account["history"]
    assert (account["hidden"], account["list"]["items"][0]["basis"]) == ([first, "unseen"], "hidden")
    assert f"hidden for everyone: {first}, unseen" in explain("u1")
    assert "u1, into which this id was merged" in explain("u2")
    assert "b: 0 events" in explain("b")


def test_with_no_list_a_foreign_value_or_no_model(shop, explain):
    assert "Is `bpr-stream publish` running?" in explain("u1")
    with pytest.raises(BprError, match="holds no model 'other'"):
        explain("u1", "--set", "model.name=other")
    shop.client.set(shop.keys.trending, "text")
    with pytest.raises(BprError, match="not a list"):
        explain("u1")
