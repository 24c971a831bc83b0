"""`explain --product`, beside the lists that a real reader publishes."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from bpr_stream.commands.main import cli
from bpr_stream.errors import InputError
from bpr_stream.records import ControlOp, Events
from tests.support.models import KINDS
from tests.support.published import publish, stock
from tests.support.shop import orders
from tests.support.stored import Stored

pytestmark = pytest.mark.long

LISTS = {"together": ["purchase"], "size": 6, "named": {"alike": {"for": ["similar"], "same": ["kind"]}}}


def shop(url, kind="context", **sections):
    stored = Stored(url, {"lists": LISTS, "model": {"kind": kind}, "catalogue": {"parent": "product"}, **sections})
    stored.store_settings()
    users, items, types, numbers = orders(200)
    fields = [{"item": item, "kind": item.rstrip("0123456789"), "title": f"The {item}"} for item in sorted(set(items))]
    stock(stored, [*fields, {"item": "phone1-red", "product": "phone1"}])
    ones = np.ones(len(users), np.int64)
    events = Events(users, items, ones.astype(np.float32), ones == 0, ones * 0)
    baskets = np.where(np.array(types) == "purchase", numbers, 0)
    now = int(time.time())
    stored.pass_on(stored.state.model.admit(replace(events, baskets=baskets), now), now)
    stored.commit()
    return stored


def explain(url, *arguments):
    result = CliRunner().invoke(cli, ["explain", *arguments, "--redis", url], catch_exceptions=False)
    return json.loads(result.stdout) if "--json" in arguments else result.output


@pytest.mark.parametrize("kind", KINDS)
def test_both_lists_are_those_of_the_keys_with_a_reason_for_each_item(redis_url, kind):
    stored = shop(redis_url, kind)
    assert "made now, as Redis has no bpr:similar:phone1" in explain(redis_url, "--product", "phone1")
    publish(stored, ["bpr:similar:phone1", "bpr:together:phone1"])
    found = explain(redis_url, "--product", "phone1-red", "--json")
    assert (found["product"], list(found["lists"])) == ("phone1", ["similar", "together"])
    for shown in found["lists"].values():
        assert [each["item"] for each in shown["items"]] == json.loads(stored.client.get(shown["key"]))["items"]
        assert [each["place_now"] for each in shown["items"]] == [1, 2, 3, 4, 5, 6]
    case = found["lists"]["together"]["items"][0]
    assert (case["item"], case["bought_with"]) == ("case1", pytest.approx(0.5, abs=0.15))
    assert "of what is bought with it" in case["phrase"]

    stored.apply(ControlOp("hide", "case1"))
    text = explain(redis_url, "--product", "phone1")
    assert "The case1 [case1]" in text
    assert "it is left out now: it is hidden for everyone" in text


def test_it_names_the_campaigns(redis_url):
    campaigns = {
        "snacks": {"for": ["together"], "where": {"item": "snack3"}, "pin": 2},
        "cases": {"for": ["together"], "when": {"kind": "phone"}, "where": {"kind": "case"}, "boost": 2},
        "no-phones": {"for": ["together"], "where": {"kind": "phone"}, "exclude": True},
    }
    shop(redis_url, campaigns=campaigns)
    lists = explain(redis_url, "--product", "phone1", "--item", "phone2", "--json")["lists"]
    first, second, *_ = lists["together"]["items"]
    assert (first["campaigns"], second["campaigns"], second["item"]) == (["cases"], ["snacks"], "snack3")
    assert "campaigns.no-phones" in lists["together"]["asked"][0]["obstacles"][0]["text"]
    assert not any(each["campaigns"] for each in lists["similar"]["items"])


def test_it_says_why_an_item_is_not_listed(redis_url):
    shop(redis_url)
    found = explain(redis_url, "--product", "phone1", "--list", "alike", "--item=case1", "--item=phone1", "--json")
    (shown,) = found["lists"].values()
    assert all(each["shared_fields"] == ["kind"] for each in shown["items"])
    assert [[each["rule"] for each in asked["obstacles"]] for asked in shown["asked"]] == [["same"], ["itself"]]
    with pytest.raises(InputError, match="has no item 'nope'"):
        explain(redis_url, "--product", "nope")
    for arguments in [], ["u1", "--product", "phone1"]:
        assert "either USER or --product" in explain(redis_url, *arguments)
