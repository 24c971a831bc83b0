"""The keys of a named list for what is bought together, against real Redis."""

import numpy as np
import pytest

from bpr_stream.commands.doctor.rule_checks import check_named_together
from bpr_stream.records import ControlOp, Events
from bpr_stream.settings import Settings
from tests.support.models import stream
from tests.support.site import Site

START = "bpr:list:extras:together:"
NAMED = {"extras": {"for": ["together"], "within": {"price": 0.5}, "size": 5}}
LISTS = {"together": True, "similar_cpu_share": 0}


def buy(site, users, items):
    ones = np.ones(len(users), np.int64)
    events = Events(users, items, ones.astype(np.float32), ones == 0, ones, baskets=ones)
    site.stored.pass_on(site.stored.state.model.admit(events, int(site.time())))
    site.settle()
    site.settle()


def is_near(site):
    prices = {key: item["price"] for key, item in site.items.items()}
    lists = site.lists(START).items()
    return all(
        abs(prices[each] - prices[own]) <= 0.5001 * prices[own] for own, value in lists for each in value["items"]
    )


@pytest.mark.long
def test_its_keys_are_written_repaired_and_deleted(redis_url):
    site = Site(redis_url, LISTS | {"named": NAMED})
    buy(site, *stream(200, users=20, items=30))
    lists = site.lists(START)
    assert lists.keys() == site.lists("bpr:together:").keys() != set()
    assert max(len(value["items"]) for value in lists.values()) == 5
    assert is_near(site)

    hidden, dearer = lists["i0"]["items"][:2]
    site.stored.apply(ControlOp("hide", hidden))
    site.change(dearer, price=site.items[dearer]["price"] * 4)
    site.change("i1", price=site.items["i1"]["price"] * 2)
    site.settle()
    site.settle()
    assert not site.holders(hidden, START)
    assert is_near(site)

    site.stored.commit()
    site.start_reader(LISTS)
    assert not site.lists(START)
    assert site.lists("bpr:together:")


def test_doctor_says_that_it_needs_baskets():
    (finding,) = check_named_together(Settings.parse({"lists": {"named": NAMED}}))
    assert "lists.named.extras" in finding.text
    assert not list(check_named_together(Settings.parse({"lists": LISTS | {"named": NAMED}})))


def test_a_catalogue_may_change_before_the_first_basket(redis_url):
    site = Site(redis_url, {"together": ["buy"], "named": {"alike": {"for": ["together"], "same": ["family"]}}})
    site.change("i1", family="another")
    site.settle()
    assert site.lists("bpr:similar:")
    assert not site.lists("bpr:together:")
