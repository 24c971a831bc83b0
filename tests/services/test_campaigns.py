"""Campaigns in the reader's keys, against real Redis, with a clock that the tests move."""

import pytest

from tests.support.shop import NOW, passes
from tests.support.site import Site, rewritten

SUB3 = {"category": "sub3"}
HOUR = {"from": NOW + 3600, "until": NOW + 7200}


def firsts(site, start="bpr:user:"):
    return {value["items"][0] for value in site.lists(start).values()}


def items_by_key(site):
    return {key: value["items"] for start in ("bpr:user:", "bpr:trending") for key, value in site.lists(start).items()}


@pytest.mark.parametrize("action", [{"pin": 1}, {"boost": 1e6}, {"only": True}])
def test_a_campaign_starts_and_ends_by_itself_in_idle_users_keys(redis_url, action):
    campaign = {"where": {"item": "i399"}, "lists": ["main"]} | action | HOUR
    site = Site(redis_url, {"named": {"other": {}}}, campaigns={"launch": campaign})
    before, others, similar = items_by_key(site), site.lists("bpr:list:other:user:"), site.lists("bpr:similar:")
    assert "i399" not in firsts(site)
    assert site.metric("bpr_campaign_live", campaign="launch") == 0
    site.seconds = 3600
    site.settle()
    assert firsts(site) == firsts(site, "bpr:trending") == {"i399"}
    assert site.metric("bpr_campaign_live", campaign="launch") == 1
    assert not rewritten(others, site.lists("bpr:list:other:user:"))
    assert not rewritten(similar, site.lists("bpr:similar:"))
    site.seconds = 7200
    site.settle()
    assert items_by_key(site) == before


def test_a_campaign_that_began_or_ended_while_no_reader_ran_needs_no_catalogue(redis_url):
    site = Site(redis_url, {}, with_catalogue=False, campaigns={"a": {"where": {"item": "i0"}, "exclude": True} | HOUR})
    holders = site.holders("i0")
    assert holders
    for seconds, expected in (3600, set()), (7200, holders):
        site.reader.finish()
        site.seconds = seconds
        site.start_reader()
        assert site.holders("i0") == expected


@pytest.mark.parametrize("action", [{"pin": 2}, {"boost": 1e6}])
def test_keys_follow_an_item_into_and_out_of_a_campaign(redis_url, action):
    site = Site(redis_url, {"where": {"in_stock": True}}, campaigns={"a": {"where": {"family": "sale"}} | action})
    before = items_by_key(site)
    site.change("i399", family="sale", in_stock=True)
    site.settle()
    place = action.get("pin", 1) - 1
    assert {items[place] for items in items_by_key(site).values()} == {"i399"}
    site.change(sold_out := before[""][0], in_stock=False)
    site.settle()
    assert {items[place] for items in items_by_key(site).values()} == {"i399"}
    site.change(sold_out, in_stock=True)
    site.change("i399", family="f49")
    site.settle()
    assert not site.holders("i399")


def test_an_items_list_follows_its_own_fields_into_a_campaign(redis_url):
    campaign = {"for": "similar", "when": {"family": "cameras"}, "where": SUB3, "only": True}
    site = Site(redis_url, {}, campaigns={"extras": campaign})

    def is_narrowed(owner):
        return all(passes(site.items[item], SUB3) for item in site.lists("bpr:similar:")[owner]["items"])

    assert not is_narrowed("i1")
    site.change("i1", family="cameras")
    site.settle()
    assert is_narrowed("i1")
    assert not is_narrowed("i2")
