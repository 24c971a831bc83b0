"""Some slots of a user's list go to little-known items."""

from collections import Counter

import pytest

from bpr_stream import Recommender
from tests.support.models import KINDS, state_bytes, stream, trained
from tests.support.shop import ids

USERS = [f"u{k}" for k in range(240)]
NEW = [{"item": f"new{k}", "aisle": f"a{k % 4}", "in_stock": True, "line": f"n{k}"} for k in range(8)]


def shop(kind="context", **lists):
    """User k prefers the aisle k % 4. Every old item is well known, and two new ones have come to each aisle."""
    settings = {"model": {"kind": kind}, "lists": {"explore": 1, "named": {"plain": {"explore": 0}}} | lists}
    model = Recommender(settings)
    model.update_items({"item": f"i{k}", "aisle": f"a{k % 4}", "in_stock": True, "line": f"l{k}"} for k in range(60))
    model.learn([f"early{k}" for k in range(3000)], [f"i{k % 60}" for k in range(3000)])
    model.learn(*stream(1500, users=len(USERS), items=60))
    model.update_items(NEW)
    return model


def tenth(model, **options):
    return [ids(found)[9] for found in model.recommend_many(USERS, **options)]


@pytest.mark.parametrize("kind", KINDS)
def test_the_slot_goes_to_new_items_that_suit_each_user_and_the_rest_of_the_list_keeps_its_order(kind):
    model = shop(kind)
    before, explored = state_bytes(model), tenth(model)
    assert sum(item in (f"new{k % 4}", f"new{k % 4 + 4}") for k, item in enumerate(explored)) > 0.85 * len(USERS)
    assert min(Counter(explored)[each["item"]] for each in NEW) > 10
    for user, item in zip(USERS[:30], explored, strict=False):
        found, plain = model.recommend(user, 20), ids(model.recommend(user, 21, list="plain"))
        assert ids(found)[9] == item
        assert [each for each in ids(found) if each != item] == [each for each in plain if each != item][:19]
        assert [score for _, score in found] == sorted(dict(found).values(), reverse=True)
    assert model.recommend(None) == model.recommend(None, list="plain")
    assert model.similar("i1") == model.similar("i1", list="plain")
    assert state_bytes(model) == before


def test_explored_items_obey_the_rules_and_leave_reserved_slots_alone():
    reserve = [{"slots": [10], "where": {"line": "l7"}}]
    model = shop(explore=3, where={"in_stock": True}, max_per={"aisle": 3}, reserve=reserve, had="allowed")
    model.update_items([NEW[0] | {"in_stock": False}])
    model.hide("new1")
    model.learn(["u2"], ["new2"])
    for user in USERS[:40]:
        found = ids(model.recommend(user, exclude=["new3"]))
        assert (len(set(found)), found[9]) == (10, "i7")
        assert {"new0", "new1", "new3"}.isdisjoint(found)
        assert all(found[slot - 1].startswith("new") for slot in (3, 6, 9))
        assert max(Counter(int(item.lstrip("inew")) % 4 for item in found).values()) <= 3
    assert ids(model.recommend("u1", 1)) == ids(model.recommend("u1", 1, list="plain"))
    assert sorted(ids(model.recommend("u1", among=["i1", "i2"]))) == ["i1", "i2"]


def test_an_item_that_many_pass_over_is_dropped_and_one_that_is_taken_is_not():
    model = shop()
    for _ in range(500):
        model.shown("u1", ["new0", "new4"])
    assert {"new0", "new4"} <= set(tenth(model)), "one user must not end an item's exploration"
    for user in USERS[:70]:
        model.shown(user, ["new0", "new4"])
    model.learn(USERS[:2], ["new4"] * 2)
    assert "new0" not in tenth(model)
    assert "new4" in tenth(model)


def test_a_user_who_passes_an_item_over_three_times_gets_another_until_none_is_left():
    model, offered = shop("mf"), []
    for _ in range(3 * len(NEW)):
        offered.append(ids(model.recommend("u1"))[9])
        model.shown("u1", offered[-1:])
    assert Counter(offered) == {each["item"]: 3 for each in NEW}
    assert model.recommend("u1") == model.recommend("u1", list="plain")


@pytest.mark.parametrize("kind", KINDS)
def test_it_works_with_no_catalogue_and_no_impressions_and_ends_when_the_item_is_known(kind):
    model = trained(kind, lists={"explore": 1})
    model.learn(["u1"], ["fresh"])
    users = [f"u{k}" for k in range(40)]
    lists = [ids(found) for found in model.recommend_many(users)]
    assert sum(found[9] == "fresh" for found in lists) >= 10
    assert "fresh" not in lists[1]
    model.learn([f"other{k}" for k in range(60)], ["fresh"] * 60)
    assert sum(ids(found)[9] == "fresh" for found in model.recommend_many(users)) <= 3


def test_a_new_item_is_found_among_thousands_that_nobody_has_had():
    model = shop()
    model.update_items({"item": f"old{k}", "aisle": f"a{k % 4}"} for k in range(5000))
    model.learn(*stream(50_000, users=len(USERS), items=8))
    model.update_items([{"item": "latest", "aisle": "a1"}])
    explored = tenth(model)
    assert explored[1::4].count("latest") > 30
    assert len(set(explored)) > 100
