"""Conditions on the id, and `all`."""

import pytest

from bpr_stream import BprError, Recommender
from tests.support.shop import ids

VARIANTS = [
    {"item": "red", "of": "shirt", "in_stock": False, "tags": ["gift"]},
    {"item": "blue", "of": "shirt", "in_stock": True, "tags": ["eco"]},
    {"item": "mug", "in_stock": True, "tags": ["gift", "eco"]},
    {"item": "tea", "in_stock": True, "tags": ["gift"]},
]


def listed(model, **where):
    return sorted(ids(model.recommend(None, where=where)))


@pytest.fixture
def with_variants():
    model = Recommender({"catalogue": {"parent": "of"}})
    model.update_items(VARIANTS)
    return model


def test_a_condition_on_the_id_needs_no_catalogue_and_follows_new_items():
    model = Recommender({"lists": {"where": {"item": {"not": "postage"}}}})
    model.learn(["ann"] * 4, ["mug", "tea", 7, "postage"])
    assert listed(model) == ["7", "mug", "tea"]
    assert listed(model, item=[7, "pot", "postage"]) == ["7"]
    model.learn(["bob"], ["pot"])
    assert listed(model, item=[7, "pot", "postage"]) == ["7", "pot"]
    assert ids(model.recommend(None, among=["new", "newer", "mug"], where={"item": ["new", "mug"]})) == ["mug", "new"]
    assert ids(model.recommend(None, among=["new", "newer"], where={"item": {"not": "new"}})) == ["newer"]


def test_a_variants_id_stands_for_that_variant_and_a_products_for_all_of_them(with_variants):
    assert listed(with_variants, item="red") == listed(with_variants, item="shirt") == ["shirt"]
    assert listed(with_variants, item="red", in_stock=True) == []
    assert listed(with_variants, item="shirt", in_stock=True) == ["shirt"]
    assert listed(with_variants, item={"not": "red"}) == ["mug", "shirt", "tea"]
    for barred in "shirt", ["red", "blue"]:
        assert listed(with_variants, item={"not": barred}) == ["mug", "tea"]


def test_all_wants_every_value_in_one_variant(with_variants):
    assert listed(with_variants, tags={"all": ["gift", "eco"]}) == ["mug"]
    assert listed(with_variants, tags={"all": "gift", "not": "eco"}) == ["shirt", "tea"]
    assert listed(with_variants, tags={"all": []}) == ["mug", "shirt", "tea"]


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"item": {"min": 3}}, "is the id"),
        ({"item": True}, "is the id"),
        ({"tags": {"all": list(range(101))}}, "the limit is 100"),
    ],
)
def test_a_condition_that_cannot_hold_is_refused(with_variants, where, cause):
    with pytest.raises(BprError, match=cause):
        listed(with_variants, **where)
