"""What completes a cart, through the public interface."""

import numpy as np
import pytest

from bpr_stream import BprError, Recommender
from tests.support.models import KINDS
from tests.support.shop import PHONES, orders

ITEMS = [
    *(
        {"item": f"{kind}{k}", "family": kind, "price": 500 if kind == "phone" else 9}
        for kind in ("phone", "case")
        for k in range(PHONES)
    ),
    *({"item": f"snack{k}", "family": f"snacks{k // 10}", "price": 1} for k in range(40)),
    *({"item": f"unsold{k}", "price": 70} for k in range(20)),
]


def shop(kind="context", **rules):
    model, (*events, baskets) = (
        Recommender({"model": {"kind": kind}, "lists": {"together": "purchase"} | rules}),
        orders(400),
    )
    model.update_items(ITEMS)
    model.learn(*events, baskets=baskets)
    return model


def ids(found):
    return [item for item, _ in found]


@pytest.mark.parametrize("kind", KINDS)
def test_a_phone_goes_with_its_case_and_not_with_the_phones_that_were_compared(kind):
    model = shop(kind)
    for k in range(PHONES):
        found = ids(model.together([f"phone{k}"], 5))
        assert found[0] == f"case{k}"
        assert not any(item.startswith("phone") for item in found)
    assert set(ids(model.together(["phone1", "unknown", "case4", "phone1"], 2))) == {"case1", "phone4"}


def test_the_cart_counts_towards_the_caps():
    found = ids(shop(max_per={"family": 1}).together(["case0", "snack0"], 10))
    families = {item["item"]: item.get("family") for item in ITEMS}
    assert (len(found), found[0]) == (10, "phone0")
    assert sorted(filter(None, map(families.get, found))) == ["phone", "snacks1", "snacks2", "snacks3"]


def test_conditions_and_hides_apply_and_the_list_stays_full():
    model = shop(where={"price": {"max": 100}})
    model.hide("case0")
    found = model.together(["phone0"], 100)
    assert set(ids(found)) == {item["item"] for item in ITEMS if item["price"] <= 100} - {"case0"}
    assert [score for _, score in found] == sorted((score for _, score in found), reverse=True)
    assert len(model.together(["phone0"], 10, where={"price": {"min": 50}})) == 10
    with pytest.raises(BprError, match="'prize', which no item has"):
        model.together(["phone0"], where={"prize": 1})


def test_no_item_of_a_large_cart_comes_back():
    cart = [item["item"] for item in ITEMS if item["item"] != "snack7"]
    assert ids(shop().together(cart)) == ["snack7"]


def test_order_ids_need_no_setting_and_need_not_be_adjacent():
    model = Recommender()
    model.learn(["ann"] * 5, ["tea", "pen", "cup", "ink", "hat"], baskets=["A", 7, "A", "7", None])
    assert [ids(model.together([item], 1)) for item in ("tea", "pen")] == [["cup"], ["ink"]]
    with pytest.raises(BprError, match="2 events, but 1 baskets"):
        model.learn(["ann"] * 2, ["tea", "hat"], baskets=["B"])


def test_true_counts_every_type_that_has_a_positive_weight():
    model = Recommender({"lists": {"together": True}, "events": {"weights": {"view": 1, "buy": 2, "hide": -1}}})
    model.learn(["ann"] * 3, ["tea", "pen", "cup"], ["view", "hide", "buy"], baskets=[1, 1, 1])
    assert ids(model.together(["tea"])) == ["cup"]


def with_a_staple(**rules):
    """Bananas go with each of 300 items more often than any of its own partners does."""
    random, model = np.random.default_rng(0), Recommender({"lists": rules})
    lines = []
    for basket in range(30_000):
        k = random.integers(300)
        others = ["bananas", *(f"i{(k + step) % 300}" for step in (1, 2, 3))]
        chosen = np.array(others)[random.random(4) < [0.014, 0.008, 0.008, 0.008]].tolist()
        lines += [(f"u{basket}", item, basket) for item in (f"i{k}", *chosen)]
    users, items, baskets = map(list, zip(*lines, strict=True))
    model.learn(users, items, baskets=baskets)
    return [ids(model.together([f"i{k}"], 10)) for k in range(300)]


def test_a_staple_keeps_its_place_among_the_first_ten_but_comes_after_an_items_own_partners(monkeypatch):
    lists = with_a_staple()
    monkeypatch.setattr("bpr_stream.lists.together._STAPLE_PENALTY", 0)
    plain = with_a_staple()
    assert list(map(set, lists)) == list(map(set, plain))
    assert sum(each[0] == "bananas" for each in lists) < sum(each[0] == "bananas" for each in plain) / 2


def test_novelty_takes_popularity_out_of_what_is_bought_together():
    def mean_place(lists):
        return np.mean([[*each, "bananas"].index("bananas") for each in lists])

    assert mean_place(with_a_staple(novelty=1)) > mean_place(with_a_staple())
