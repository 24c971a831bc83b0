"""Pages, an item's lists for a user, and `keep_order`, from Python and over several shards."""

import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.errors import InputError
from bpr_stream.lists.all_shards import AllShards
from bpr_stream.lists.make import Lists
from bpr_stream.lists.page import answer_page
from bpr_stream.lists.query_fields import to_ids, to_page, to_query
from tests.support.models import KINDS, stream
from tests.support.shop import NOW, catalogue, ids, within_caps

ROWS = [{"kind": kind, "n": 6} for kind in ("together", "similar", "user", "trending")]
USERS, ITEMS = stream(1500, items=200)
GIVEN = ["new-1", *(f"i{k}" for k in range(60, 0, -3)), "new-2", "i1", "new-3", "i2"]


def shop(lists=None, kind="context", users=lambda user: True, **sections):
    model = Recommender({"model": {"kind": kind}, "lists": lists or {}, **sections})
    model.update_items(catalogue(200))
    own = [(user, item, k // 200) for k, (user, item) in enumerate(zip(USERS, ITEMS, strict=True)) if users(user)]
    who, what, orders = zip(*own, strict=True)
    markets = ["FR" if user == "u1" else "DE" for user in who]
    model.learn(who, what, baskets=orders, markets=markets if "match" in (lists or {}) else None)
    return model


def had(user):
    return {item for who, item in zip(USERS, ITEMS, strict=True) if who == user}


def rows_of(page):
    return [row["items"] for row in page["rows"]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("user", ["u1", "stranger", None])
def test_a_page_has_full_rows_and_no_item_twice(kind, user):
    model = shop({"max_per": {"family": 1}, "where": {"in_stock": True}}, kind)
    fields = {item["item"]: item for item in catalogue(200)}
    page = model.page(user, item="i5", rows=ROWS, exclude=["i9"])
    shown = [item for row in rows_of(page) for item in row]
    assert len(set(shown)) == len(shown) == 24
    assert {"i5", "i9", *had(user)}.isdisjoint(shown)
    assert all(fields[item]["in_stock"] for item in shown)
    assert all(within_caps([fields[item] for item in row], {"family": 1}) for row in rows_of(page))
    own = "personal" if user == "u1" else "trending"
    assert [row["source"] for row in page["rows"]] == ["together", "similar", own, "trending"]

    together, similar, personal, _ = rows_of(page)
    assert together == ids(model.together(["i5"], 6, user=user, exclude=["i9"]))
    assert similar == ids(model.similar("i5", 6, user=user, exclude=["i9", *together]))
    assert personal == ids(model.recommend(user, 6, exclude=["i5", "i9", *together, *similar]))


def test_a_row_has_its_own_list_and_conditions_and_a_cart_is_in_no_row():
    model = shop({"named": {"again": {"had": "only"}}})
    cart = sorted(had("u1"))[:2]
    rows = [{"list": "again", "n": 100}, {"kind": "together"}, {"kind": "trending", "where": {"price": {"max": 20}}}]
    page = model.page("u1", items=cart, rows=rows, fields=["price", "created_at", "promoted"])
    again, together, cheap = rows_of(page)
    assert set(again) == had("u1") - set(cart)
    assert together == ids(model.together(cart, user="u1"))
    assert len(cheap) == 10
    assert list(page["fields"]) == again + together + cheap
    assert all(page["fields"][item]["price"] <= 20 for item in cheap)
    assert page["fields"][cheap[0]]["created_at"].endswith("+00:00")
    assert all(("promoted" in own) == (int(item[1:]) % 37 == 36) for item, own in page["fields"].items())


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ({"rows": []}, "1 to 20 rows"),
        ({"rows": [{}] * 21}, "1 to 20 rows"),
        ({"rows": {"kind": "user"}}, "list of rows"),
        ({"rows": [{}, {"kind": "popular"}]}, r"rows\[1\].*none of user, trending"),
        ({"rows": [{"size": 3}]}, "fields kind, list, n, where"),
        ({"rows": [{"kind": "similar"}]}, "needs the page's `item`"),
        ({"rows": [{"kind": "together"}]}, "or a cart"),
        ({"rows": [{"n": 6000}] * 2}, "over 10,000 items"),
        ({"rows": [{"where": {"price": {"below": 1}}}]}, r"rows\[0\]: Bad value for where"),
        ({"rows": [{"list": "nope"}]}, "no list 'nope'"),
        ({"rows": [{}], "fields": "price"}, "list of names"),
        ({"rows": [{}], "fields": ["price"]}, "catalogue is empty"),
    ],
)
def test_a_bad_page_gets_its_cause(page, cause):
    with pytest.raises(InputError, match=cause):
        Recommender().page(**page)


def test_a_user_takes_out_of_an_items_list_what_their_own_list_would_lack():
    weights = {"events": {"weights": {"view": 1, "dislike": -1}}}
    model = Recommender({"lists": {"named": {"all": {"had": "allowed"}}}, **weights})
    model.learn(USERS, ITEMS, ["view"] * len(USERS))
    everyones = ids(model.similar("i5", 40))
    model.learn(["ann", "ann"], everyones[:2], ["view", "dislike"])
    model.merge("ann", "cookie")
    for user in "ann", "cookie":
        assert ids(model.similar("i5", user=user)) == ids(model.similar("i5", exclude=everyones[:2]))
    allowing = ids(model.similar("i5", 40, list="all", user="ann"))
    assert (everyones[0] in allowing, everyones[1] in allowing) == (True, False)
    model.erase("ann")
    assert model.similar("i5", user="ann") == model.similar("i5")


def test_every_row_keeps_to_the_users_market():
    model = shop({"match": {"countries": "country"}})
    page = model.page("u1", item="i5", rows=ROWS, fields=["countries"])
    assert len(page["fields"]) == 24
    assert all("FR" in own["countries"] for own in page["fields"].values())


def test_variants_stand_for_their_products_in_a_page():
    model = Recommender({"catalogue": {"parent": "product"}})
    model.update_items([{"item": f"i{k}-s", "product": f"i{k}", "price": k} for k in range(200)])
    model.learn(USERS, [f"{item}-s" for item in ITEMS])
    page = model.page("u1", item="i5-s", rows=[{"kind": "similar"}, {"n": 200}], exclude=["i6-s"], fields=["price"])
    assert set(page["fields"]) == {f"i{k}" for k in range(200)} - had("u1") - {"i5", "i6"}
    assert all(own == {"price": int(item[1:])} for item, own in page["fields"].items())
    assert ids(model.recommend("u1", among=["i7-s", "new", "i3", "i7"], keep_order=1)) == ["i7", "new", "i3"]


def test_with_shards_a_page_leaves_out_what_the_user_has_had_on_any():
    models = [shop(users=lambda user, k=k: int(user[1:]) % 2 == k, scale={"shards": 2}) for k in range(2)]
    for model in models:
        model.merge("u2", "u3")
    shards = AllShards({k: Lists(model._model) for k, model in enumerate(models)})
    for user, own in ("u1", had("u1")), ("u3", had("u2") | had("u3")), ("stranger", set()):
        answers = answer_page(to_page(ROWS, NOW, user=user, item="i5"), shards)
        shown = [item for answer in answers for item in answer.items]
        assert len(set(shown)) == 24
        assert own.isdisjoint(shown)
        assert answers[0].items == ids(models[0].together(["i5"], 6, exclude=own))
    (sorted_for_newcomer,) = shards.answer(to_query("user", NOW, among=GIVEN, keep_order=1))
    assert sorted_for_newcomer.items == GIVEN
    first = answers[-1].items[0]
    for model in models:
        model.hide(first)
    assert first not in answer_page(to_page(ROWS, NOW, item="i5"), shards)[-1].items  # although the time is the same


@pytest.mark.parametrize("kind", KINDS)
def test_keep_order_goes_from_the_models_order_to_the_given_one(kind):
    model = shop(kind=kind)
    assert model.recommend("u1", among=GIVEN, keep_order=0) == model.recommend("u1", among=GIVEN)
    distances = []
    for share in 0, 0.3, 0.7, 1:
        items, scores = zip(*model.recommend("u1", among=GIVEN, keep_order=share), strict=True)
        assert sorted(items) == sorted(GIVEN)
        assert list(scores) == sorted(scores, reverse=True)
        assert ids(model.recommend("u1", 5, among=GIVEN, keep_order=share)) == list(items[:5])
        distances.append(sum(abs(place - GIVEN.index(item)) for place, item in enumerate(items)))
    assert distances[0] > distances[1] > distances[2] > distances[3] == 0


def test_the_given_order_decides_under_a_cap_and_leaves_a_reserved_slot_alone():
    model = shop({"max_per": {"family": 1}, "reserve": [{"slots": [2], "where": {"promoted": True}}]})
    given = ["new", "i3", "i1", "i2", "i9", "i36"]
    assert ids(model.recommend("u1", among=given, keep_order=1)) == ["new", "i36", "i3", "i9"]


@pytest.mark.parametrize("share", [-0.1, 2, float("nan"), True, "0.5"])
def test_keep_order_is_a_share(share):
    with pytest.raises(InputError, match="from 0 to 1"):
        Recommender().recommend("u1", among=["a"], keep_order=share)


def test_ids_that_are_checked_together_are_judged_as_each_alone():
    assert to_ids(["a", 7, "é" * 128], "item") == ["a", "7", "é" * 128]
    assert [type(each) for each in to_ids(np.array(["a"]), "item")] == [str]
    for bad in "", "x" * 257, "é" * 129, "\ud800", True, None, 10**300:
        with pytest.raises(InputError):
            to_ids(["a", bad], "item")
