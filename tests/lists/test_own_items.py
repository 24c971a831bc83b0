"""`had` with event types and `order = "recent"`, through Python, against a plain twin."""

import pickle

import numpy as np
import pytest

from bpr_stream import BprError, Recommender
from bpr_stream.model.typed_history import MOST_ITEMS
from tests.support.models import KINDS
from tests.support.shop import ids

CART = {"types": ["add"], "unless": ["remove", "buy"]}
NAMED = {
    "again": {"had": ["buy"]},
    "cart": {"had": CART},
    "latest": {"had": CART, "order": "recent"},
    "recent": {"had": "only", "order": "recent"},
}
WEIGHTS = {"view": 1, "add": 1}


def model_with(*events, weights=WEIGHTS, **sections):
    """Each event is the text `USER TYPE ITEM`."""
    model = Recommender({"events": {"weights": weights}, "lists": {"named": NAMED}, **sections})
    return learned(model, *events)


def learned(model, *events):
    for user, name, item in map(str.split, events):
        model.learn([user], [item], [name])
    return model


def listed(model, name, user="ann", **options):
    return ids(model.recommend(user, 1000, list=name, **options))


@pytest.mark.parametrize("kind", KINDS)
def test_each_list_agrees_with_its_twin_and_what_has_no_weight_is_not_learned(kind):
    random = np.random.default_rng(0)
    types = random.choice(["view", "add", "remove", "buy"], 600).tolist()
    users = [f"u{k}" for k in [*range(8), *random.integers(8, size=592)]]
    items = [f"i{k}" for k in [*range(40), *random.integers(40, size=560)]]
    types[:40] = ["view"] * 40
    model = model_with(model={"kind": kind})
    model.learn(users, items, types)
    model = pickle.loads(pickle.dumps(model))
    plain = Recommender({"model": {"kind": kind}, "events": {"weights": WEIGHTS}, "lists": {"had": "never"}})
    plain.learn(users, items, types)
    for user in set(users):
        own = [(item, name) for who, item, name in zip(users, items, types, strict=True) if who == user][::-1]
        last = {item: name for item, name in own[::-1] if name != "view"}
        cart = list(dict.fromkeys(item for item, name in own if name == "add" and last[item] == "add"))
        assert listed(model, "latest", user) == cart
        assert sorted(listed(model, "cart", user)) == sorted(cart)
        assert sorted(listed(model, "again", user)) == sorted({item for item, name in own if name == "buy"})
        assert listed(model, "recent", user) == list(dict.fromkeys(item for item, name in own if name in WEIGHTS))
        assert model.recommend(user) == plain.recommend(user)
        for name in NAMED:
            scores = [score for _, score in model.recommend(user, list=name)]
            assert scores == sorted(scores, reverse=True)
            assert np.isfinite(scores).all()


@pytest.mark.parametrize("kind", KINDS)
def test_an_event_that_is_only_recorded_needs_no_earlier_one_of_its_user_or_item(kind):
    model = model_with("bob view tea", "bob view pot", "ann buy mug", model={"kind": kind})
    assert listed(model, "again") == ["mug"]
    assert listed(model, "again", "bob") == listed(model, "again", "stranger") == []
    assert model.recommend("ann") == model.recommend(None)
    assert "mug" not in ids(model.recommend(None))


def test_a_dislike_in_unless_lets_an_item_return_and_any_other_does_not():
    events = "ann add mug", "ann add tea", "ann remove mug", "ann add mug", "ann buy pot", "ann hate pot"
    model = model_with(*events, weights=WEIGHTS | {"remove": -1, "hate": -1})
    assert listed(model, "latest") == ["mug", "tea"]
    assert listed(model, "again") == []
    assert listed(learned(model, "ann hate tea", "ann add tea"), "latest") == ["mug"]


def test_views_do_not_push_a_purchase_out_and_forgotten_removals_bring_nothing_back():
    model = model_with("ann buy mug", "ann add tea", "ann remove tea", history={"capacity": 4})
    others = [f"i{k}" for k in range(MOST_ITEMS)]
    for name in "view", "remove":
        model.learn(["ann"] * MOST_ITEMS, others, [name] * MOST_ITEMS)
    assert listed(learned(model, "ann add pot"), "cart") == ["pot"]
    assert listed(model, "again") == ["mug"]
    assert listed(model, "recent") == ["pot", *others[:-4:-1]]


def test_a_login_joins_a_cart_to_its_order_and_variants_count_for_their_product():
    model = model_with("cookie add red", "cookie add mug", "ann buy shirt", catalogue={"parent": "of"})
    model.update_items([{"item": "red", "of": "shirt"}])
    assert listed(model, "latest", "cookie") == ["mug", "shirt"]
    model.merge("ann", "cookie")
    assert listed(model, "latest") == listed(model, "latest", "cookie") == ["mug"]
    model.erase("ann")
    assert listed(learned(model, "ann view tea"), "again") == []


def test_other_rules_campaigns_and_a_querys_fields_hold_as_well():
    named = {"latest": NAMED["latest"] | {"max_per": {"brand": 2}}, "cart": NAMED["cart"], "recent": NAMED["recent"]}
    campaigns = {"up": {"where": {"item": "a"}, "boost": 1000}, "pin": {"where": {"item": ["b", "x"]}, "pin": 1}}
    model = Recommender({"lists": {"named": named}, "campaigns": campaigns})
    model.update_items({"item": item, "brand": "one" if item in "bcd" else item} for item in "abcdefx")
    learned(model, *(f"ann add {item}" for item in "abcdef")).hide("f")
    assert listed(model, "latest") == ["b", "e", "d", "a"]
    assert listed(model, "cart")[:2] == ["b", "a"]
    assert listed(model, "latest", exclude=["d"], where={"item": {"not": "e"}}, items=["x"]) == ["b", "c", "a"]
    assert listed(model, "latest", among=["x", "a", "e"], where={"item": {"not": "b"}})[1:] == ["e", "a"]
    assert listed(model, "recent", items=["x", "c"]) == ["x", "c", "e", "d", "b", "a"]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"had": "buy"}, "a list of event types such as"),
        ({"had": []}, "at least one event type"),
        ({"had": {"unless": ["buy"]}}, "at least one event type"),
        ({"had": {"types": ["add"], "except": ["buy"]}}, "a table of `types` and `unless`"),
        ({"had": {"types": ["add"], "unless": ["add"]}}, "in both"),
        ({"had": [["add"]]}, "an event type is a name"),
        ({"had": ["add"], "for": ["similar"]}, 'has "user" in `for`'),
        ({"order": "recent"}, 'Add had = "only"'),
    ],
)
def test_a_rule_that_cannot_hold_is_refused(rules, cause):
    with pytest.raises(BprError, match=cause):
        Recommender({"lists": {"named": {"own": rules}}})
