"""The rules that compare with the viewed item, for similar items and for those that are bought together."""

import numpy as np
import pytest

from bpr_stream import BprError, Recommender
from tests.support.models import KINDS, stream
from tests.support.shop import catalogue, ids, within_caps

BOTH = {"for": ["similar", "together"]}
NAMED = {
    "near": BOTH | {"within": {"price": 0.3}},
    "equal": BOTH | {"within": {"price": 0.01}},
    "extras": BOTH | {"within": {"price": 0.5}, "differ": ["category"], "max_per": {"family": 1}},
    "alike": BOTH | {"same": ["category"], "reserve": [{"slots": [2], "where": {"promoted": True}}]},
}


def shop(lists, kind="context", **sections):
    model = Recommender({"model": {"kind": kind}, "lists": lists, **sections})
    items = {item["item"]: item for item in catalogue()}
    model.update_items(items.values())
    users, bought = stream(3000, users=100, items=300)
    model.learn(users, bought, baskets=users)
    return model, items


def passes(rules, viewed, item):
    shared = bool(set(item["category"]) & set(viewed["category"]))
    share = rules.get("within", {}).get("price", np.inf)
    is_near = abs(item["price"] - viewed["price"]) <= share * viewed["price"] + 1e-9
    return (
        item is not viewed and is_near and not ("differ" in rules and shared) and not ("same" in rules and not shared)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_list_obeys_them_and_is_as_long_as_they_allow(kind):
    model, items = shop({"named": NAMED}, kind)
    for name, rules in NAMED.items():
        for key, n in ("i0", 5), ("i7", 20), ("i150", 200):
            eligible = {each for each, item in items.items() if passes(rules, items[key], item)}
            in_a_visit = model.recommend(None, n, list=name, items=[key])
            for listed in map(ids, (model.similar(key, n, list=name), model.together([key], n, list=name), in_a_visit)):
                fields = [items[each] for each in listed]
                caps = rules.get("max_per", {})
                assert set(listed) <= eligible
                assert within_caps(fields, caps)
                others = eligible - set(listed)
                assert len(listed) == n or not any(within_caps([*fields, items[each]], caps) for each in others)
                if "reserve" in rules and any(items[each].get("promoted") for each in eligible):
                    assert fields[1]["promoted"]


@pytest.mark.long
def test_prices_share_a_few_scopes_and_a_longer_list_starts_as_a_shorter_one():
    model, items = shop({"named": NAMED})
    for key in list(items)[:100]:
        assert ids(model.similar(key, 20, list="near"))[:5] == ids(model.similar(key, 5, list="near"))
    assert len({items[key]["price"] for key in list(items)[:100]}) > 50
    assert len(model._lists.scopes._kept) < 25


def test_within_includes_its_ends_and_any_variant_and_asks_nothing_of_an_item_with_no_value():
    model = Recommender({"catalogue": {"parent": "of"}, "lists": {"within": {"price": 0.3}}})
    prices = {"mug": 10, "low": 7, "high": 13, "dear": 13.01, "free": 0, "gift": 0, "owed": -10, "debt": -12}
    model.update_items({"item": item, "price": price} for item, price in prices.items())
    model.update_items([{"item": "S", "of": "tee", "price": 1}, {"item": "L", "of": "tee", "price": 11}])
    model.learn(["ann"] * 4, ["mug", "free", "owed", "unpriced"])
    assert sorted(ids(model.similar("mug"))) == ["high", "low", "tee"]
    assert (ids(model.similar("free")), ids(model.similar("owed"))) == (["gift"], ["debt"])
    assert len(model.similar("unpriced", 20)) == 9


@pytest.mark.long
def test_what_the_main_list_reserves_or_asks_of_similar_items_stays_there():
    named = {"extras": {"for": ["together"]}, "others": {"for": ["user", "similar"], "differ": ["category"]}}
    reserve = [{"slots": [1], "where": {"item": "i399"}}]
    model, items = shop({"same": ["category"], "reserve": reserve, "named": named})
    plain, _ = shop({"same": ["category"]})
    assert ids(model.recommend("u1"))[0] == ids(model.recommend("u1", list="others"))[0] == "i399"
    for key in items.keys() & {"i0", "i1", "i2", "i3", "i4", "i5"}:
        assert model.similar(key) == plain.similar(key)
        assert model.together([key], list="extras") == model.together([key]) == plain.together([key])
        others = ids(model.similar(key, list="others"))
        assert len(others) == 10
        assert others[0] != "i399"


def test_a_rule_that_cannot_hold_is_refused():
    with pytest.raises(BprError, match="both `same` and `differ`"):
        Recommender({"lists": {"same": "brand", "differ": "brand"}})
    with pytest.raises(BprError, match='"similar" or "together"'):
        Recommender({"lists": {"named": {"near": {"within": {"price": 0.3}}}}})
    model = Recommender({"lists": {"within": {"brand": 0.3}}})
    model.update_items([{"item": "mug", "brand": "Regency"}])
    with pytest.raises(BprError, match="`within` for the field 'brand', whose type is tags"):
        model.similar("mug")
