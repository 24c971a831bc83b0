"""The reader's lists under rules, against real Redis, with a clock that the tests move."""

import json
import logging

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from bpr_stream.events.item_checker import ItemChecker
from bpr_stream.model.control import update_items
from bpr_stream.records import ControlOp, Events
from bpr_stream.services.metrics import ReaderMetrics
from bpr_stream.services.reader.service import Reader
from bpr_stream.store.erased import record_erasure
from bpr_stream.store.models import drop_lists
from tests.support.models import KINDS
from tests.support.shop import DAY, NOW, catalogue, passes, within_caps
from tests.support.site import Site, rewritten
from tests.support.stored import Stored

IN_STOCK = {"where": {"in_stock": True}}


@pytest.mark.parametrize("kind", KINDS)
def test_every_key_of_every_list_obeys_its_rules(redis_url, kind):
    named = {
        "cheap": {"where": {"price": {"max": 20}}, "size": 5},
        "aisle": {"for": ["trending"], "per": "category", "max_per": {}},
        "alike": {"for": ["similar"], "same": ["category"]},
    }
    site = Site(redis_url, IN_STOCK | {"max_per": {"family": 1}, "named": named}, model={"kind": kind})

    def items_of(start):
        return {owner: [site.items[each] for each in value["items"]] for owner, value in site.lists(start).items()}

    for start, size in {"bpr:user:": 20, "bpr:trending": 20, "bpr:similar:": 20, "bpr:list:cheap:": 5}.items():
        for listed in items_of(start).values():
            assert len(listed) == size
            assert all(item["in_stock"] for item in listed)
            assert within_caps(listed, {"family": 1})
    assert len(site.lists("bpr:list:cheap:")) == len(site.lists()) + 1 == 101
    assert all(item["price"] <= 20 for listed in items_of("bpr:list:cheap:").values() for item in listed)
    aisles = items_of("bpr:list:aisle:trending:")
    assert aisles.keys() == {each for item in site.items.values() for each in item["category"]}
    assert all(value in item["category"] for value, listed in aisles.items() for item in listed)
    alike = items_of("bpr:list:alike:similar:")
    assert alike.keys() == site.lists("bpr:similar:").keys()
    assert all(
        item["category"][0] == site.items[own]["category"][0] for own, listed in alike.items() for item in listed
    )
    assert not site.client.keys("bpr:list:a*:user:*")


def test_an_item_that_joins_the_catalogue_gets_similar_items_before_any_event(redis_url):
    site = Site(redis_url, {})
    site.update({"item": "new", "family": "f3"})
    site.settle()
    assert site.items[site.lists("bpr:similar:")["new"]["items"][0]]["family"] == "f3"
    site.update(removed=["new"])
    site.settle()
    assert "new" not in site.lists("bpr:similar:")


@pytest.mark.parametrize("how", ["stock", "hide"])
def test_an_item_that_leaves_or_returns_costs_only_its_own_lists_and_no_reads(redis_url, how):
    site = Site(redis_url, IN_STOCK | {"named": {"aisle": {"per": "category"}}})
    item, before = site.bestseller(), site.lists()
    holders = site.holders(item)
    assert 0 < len(holders) < len(before)

    def put(is_in):
        site.change(item, in_stock=is_in) if how == "stock" else site.stored.apply(
            ControlOp("show" if is_in else "hide", item)
        )
        site.client.config_resetstat()
        site.settle()
        assert "cmdstat_mget" not in site.client.info("commandstats")

    put(False)
    without = site.lists()
    assert site.everywhere(item) == 0
    assert rewritten(before, without) == holders
    assert {len(value["items"]) for value in without.values()} == {20}
    put(True)
    assert rewritten(without, site.lists()) == site.holders(item) == holders
    assert site.holders(item, "bpr:list:aisle:trending:")


@pytest.mark.long
def test_lists_stay_full_when_more_items_leave_than_were_spare(redis_url):
    site = Site(redis_url, IN_STOCK)
    for _ in range(6):
        site.update(*(site.items[item] | {"in_stock": False} for item in site.lists()["u1"]["items"][:4]))
        site.settle()
        for value in site.lists().values():
            assert [site.items[item]["in_stock"] for item in value["items"]] == [True] * 20
            assert value["scores"] == sorted(value["scores"], reverse=True)


def test_a_repair_brings_back_no_erased_list_and_gives_none_to_the_next_user_of_its_row(redis_url):
    site = Site(redis_url, IN_STOCK)
    erased = site.lists()["u1"]["items"]
    site.stored.apply(ControlOp("erase", "u1"))
    site.stored.feed(["next"], [erased[1]])
    site.change(erased[0], in_stock=False)
    written, write = [], site.reader._loop._store.write_encoded
    site.reader._loop._store.write_encoded = lambda lists: (written.extend(lists := list(lists)), write(lists))
    site.settle()
    assert "u1" not in site.lists()
    assert {erased[1] in json.loads(value)["items"] for key, value, _ in written if key == "bpr:user:next"} == {False}


def test_a_change_that_no_rule_reads_rewrites_no_users_list(redis_url):
    site = Site(redis_url, IN_STOCK | {"max_per": {"family": 2}})
    before = site.lists()
    site.change(site.bestseller(), price=1, title="On sale")
    site.settle()
    assert site.lists() == before


def test_new_families_promotions_and_arrivals_reach_idle_users(redis_url):
    new = {"where": {"created_at": {"within_days": 1}}}
    reserve = [{"slots": [2], "where": {"deal": True}}]
    site = Site(redis_url, {"max_per": {"family": 1}, "named": {"new": new, "deals": {"reserve": reserve}}})
    site.update(*(site.items[item] | {"family": "one", "deal": False} for item in site.lists()["u1"]["items"][:3]))
    site.update({"item": "fresh", "created_at": site.time()}, {"item": "offer", "deal": True})
    site.settle()
    assert all(
        within_caps([site.items[each] for each in value["items"]], {"family": 1}) for value in site.lists().values()
    )
    assert len(site.holders("fresh", "bpr:list:new:")) == 101
    assert {value["items"][1] for value in site.lists("bpr:list:deals:").values()} == {"offer"}

    site.change("offer", deal=False)
    site.seconds += DAY
    site.settle()
    assert site.lists("bpr:list:new:") == {}
    assert not site.holders("offer", "bpr:list:deals:")


def test_each_market_has_its_lists_until_no_item_is_in_it(redis_url):
    lists = {"match": {"countries": "country"}, "named": {"aisle": {"for": ["trending"], "per": "family"}}}
    site = Site(redis_url, lists)
    site.update({"item": "odd", "countries": ["a:b/é"], "family": "x:y"})
    one = np.ones(1, np.float32)
    site.stored.pass_on(
        site.stored.state.model.admit(Events(["u1"], ["i1"], one, one == 0, np.zeros(1, int), ["FR"]), NOW)
    )
    site.settle()
    for key in "bpr:user:u1", "bpr:market:FR:trending", "bpr:market:FR:list:aisle:trending:f1":
        assert all("FR" in site.items[item]["countries"] for item in json.loads(site.client.get(key))["items"])
    odd = site.lists("bpr:market:a%3Ab%2F%C3%A9:")
    assert odd.keys() == {"trending", "list:aisle:trending", "list:aisle:trending:x:y"}
    assert [value["items"] for value in odd.values()] == [["odd"]] * 3

    site.reader.finish()
    site.update(removed=["odd"])
    site.stored.commit()
    site.start_reader()
    assert site.everywhere("odd") == 0
    site.start_reader({"named": {"aisle": {"for": ["trending"]}}})
    assert site.lists("bpr:market:") == site.lists("bpr:list:aisle:trending:") == {}


def test_a_new_reader_finds_what_changed_while_none_was_at_work(redis_url):
    site = Site(redis_url, IN_STOCK)
    site.reader.finish()
    site.change(item := site.bestseller(), in_stock=False)
    site.stored.commit()
    site.start_reader(IN_STOCK | {"max_per": {"family": 1}, "named": {"cheap": {"where": {"price": {"max": 50}}}}})
    assert site.everywhere(item) == 0
    assert all(
        within_caps([site.items[each] for each in value["items"]], {"family": 1}) for value in site.lists().values()
    )
    assert len(site.lists("bpr:list:cheap:user:")) == 100


@pytest.mark.parametrize("where", [{"in_stok": True}, {"in_stock": "yes"}])
def test_a_rule_that_does_not_suit_the_catalogue_leaves_its_lists_and_says_why(redis_url, caplog, where):
    site = Site(redis_url, {"named": {"stocked": IN_STOCK}})
    before = site.lists("bpr:list:stocked:")
    site.start_reader({"named": {"stocked": {"where": where}}})
    site.stored.feed(["u1", "late"], ["i1", "i1"])
    site.settle()
    assert site.lists("bpr:list:stocked:") == before
    assert "late" in site.lists()
    [warning] = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert f"'{next(iter(where))}'" in warning
    assert "leaves the lists of [lists.named.stocked] as they are" in warning
    assert (site.metric("bpr_lists_blocked", list="stocked"), site.metric("bpr_lists_blocked", list="")) == (1, 0)


def test_a_hide_reaches_the_lists_that_are_blocked(redis_url):
    site = Site(redis_url, IN_STOCK)
    site.start_reader({"where": {"in_stok": True}})
    item = site.bestseller()
    holders = site.holders(item)
    before = site.lists()
    site.stored.apply(ControlOp("hide", item))
    site.stored.commit()
    site.settle()
    assert holders
    assert not site.everywhere(item)
    assert rewritten(before, site.lists()) == holders
    assert site.reader._loop._scheduler.published()[1] == 1


def test_a_field_that_no_item_has_any_more_still_suits_its_rule(redis_url):
    site = Site(redis_url, {"named": {"sale": {"where": {"on_sale": True}}}})
    site.change("i399", on_sale=True)
    site.settle()
    assert site.holders("i399", "bpr:list:sale:user:") == site.lists().keys()
    site.change("i399", on_sale=None)
    site.settle()
    assert not site.lists("bpr:list:sale:")
    assert site.metric("bpr_lists_blocked", list="sale") == 0


def test_lists_wait_for_the_whole_of_the_first_catalogue(redis_url):
    site = Site(redis_url, {}, with_catalogue=False)
    before = site.lists()
    site.start_reader(IN_STOCK)
    for start in range(0, 400, 100):
        site.update(*catalogue()[start : start + 100])
        site.seconds += 0.2
        site.reader.step(), site.reader.step()
        assert site.lists() == before
    site.settle()
    assert all(site.items[item]["in_stock"] for value in site.lists().values() for item in value["items"])
    assert site.metric("bpr_lists_blocked", list="") == site.metric("bpr_short_lists_total", list="") == 0


OLD = {"named": {"old": {"for": ["user", "trending", "similar"], "per": "category", "match": {"countries": "country"}}}}


def test_erasure_eviction_and_drop_reach_a_named_list(redis_url):
    site = Site(redis_url, OLD, limits={"max_users": 100})
    record_erasure(site.client, site.stored.keys, ["u1"], {1: 1})
    site.stored.apply(ControlOp("erase", "u2"))
    site.stored.feed(["a", "b", "c"], ["i1"] * 3)
    site.settle()
    left = site.lists("bpr:list:old:user:").keys()
    assert left - {"u1"} == set(site.stored.state.model.user_ids.texts) - {"", "u1"}
    assert len(left) < 101

    site.reader.finish()
    site.stored.apply(ControlOp("erase", gone := min(left)))
    site.stored.commit()
    site.start_reader()
    assert gone not in site.lists("bpr:list:old:user:")
    assert site.lists("bpr:market:")
    drop_lists(site.client, site.stored.keys)
    assert site.lists("bpr:list:") == site.lists("bpr:market:") == {}


def test_the_keys_of_a_list_or_a_target_that_has_left_the_settings_are_deleted(redis_url):
    site = Site(redis_url, OLD)
    site.client.set("bpr:list:old:user:foreign", "no list")
    main = site.lists().keys()
    site.start_reader({"named": {"old": {"for": ["similar"]}}})
    assert site.client.delete("bpr:list:old:user:foreign")
    assert site.lists("bpr:list:old:user:") == site.lists("bpr:list:old:trending") == site.lists("bpr:market:") == {}
    assert site.lists("bpr:list:old:similar:")
    site.start_reader({"similar_cpu_share": 0})
    assert site.lists("bpr:list:") == site.lists("bpr:similar:") == {}
    assert site.lists().keys() == main

    site.client.config_resetstat()
    site.start_reader({"similar_cpu_share": 0})
    assert "cmdstat_scan" not in site.client.info("commandstats")


def test_shards_write_one_joint_trending_list_for_each_name(redis_url):
    lists = IN_STOCK | {"named": {"cheap": {"where": {"price": {"max": 20}}, "max_per": {"family": 1}}}}
    site = Site(redis_url, lists, scale={"shards": 2})
    other = Stored(redis_url, {"lists": lists, "scale": {"shards": 2}}, shard=1)
    checker = ItemChecker(other.settings, other.state.model.catalogue)
    other.pass_on(update_items(other.state.model, [checker.check(*pair) for pair in site.items.items()], checker.types))
    hit = next(key for key, item in reversed(site.items.items()) if item["in_stock"] and item["price"] < 20)
    other.learn([f"v{k}" for k in range(900)], [hit] * 900)
    other.commit()
    Reader(other.settings, other.client, ReaderMetrics(CollectorRegistry()), site, shard=1).step()
    site.settle()
    for key, where in ("bpr:trending", {}), ("bpr:list:cheap:trending", {"price": {"max": 20}}):
        listed = json.loads(site.client.get(key))["items"]
        assert (listed[0], len(listed)) == (hit, 20)
        assert all(passes(site.items[item], where | {"in_stock": True}) for item in listed)
