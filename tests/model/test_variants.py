import pickle
import random

import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.model.feed_entry import FeedEntry
from bpr_stream.model.model import Model
from bpr_stream.model.table import Since, dump_parts, restore_parts
from tests.support.models import KINDS, parts, state_bytes, stream
from tests.support.shop import ids

PARENT = {"parent": "product"}
SIZES = "SML"


def variants(products=120):
    return [
        {"item": f"i{k}-{size}", "product": f"i{k}", "size": size, "brand": f"b{k % 4}", "in_stock": True}
        for k in range(products)
        for size in SIZES
    ]


def as_skus(items, seed=0):
    """Half of the events name a variant."""
    chance = random.Random(seed)
    return [f"{item}-{chance.choice(SIZES)}" if chance.random() < 0.5 else item for item in items]


def shirts(*items, **lists):
    model = Recommender({"catalogue": PARENT, "lists": lists})
    model.update_items(items)
    return model


def listed(model, **options):
    return set(ids(model.recommend("stranger", 100, **options)))


@pytest.mark.parametrize("kind", KINDS)
def test_events_on_variants_teach_what_events_on_their_products_do(kind):
    users, items = stream(1500)
    by_sku, by_product = (Recommender({"catalogue": PARENT, "model": {"kind": kind}}) for _ in range(2))
    for model, named in (by_sku, as_skus(items)), (by_product, items):
        model.update_items(variants())
        model.learn(users, named, baskets=[f"{user}.{k // 200}" for k, user in enumerate(users)])
    assert state_bytes(by_sku) == state_bytes(by_product)
    assert set(ids(by_sku.recommend("stranger", 500))) == {f"i{k}" for k in range(120)}
    assert by_sku.similar("i1-S") == by_sku.similar("i1")
    assert by_sku.together(["i1-S", "i2-L"]) == by_sku.together(["i1", "i2"]) != []
    assert by_sku.recommend(None, items=["i1-M"]) == by_sku.recommend(None, items=["i1"])
    assert "i1" not in ids(by_sku.similar("i1-S", 200))
    assert "i1" not in listed(by_sku, exclude=["i1-S"])
    assert sorted(ids(by_sku.recommend("stranger", among=["i1-S", "i1-M", "i2", "new"]))) == ["i1", "i2", "new"]
    assert not any("-" in item for item in by_sku.item_vectors()[0])


def test_one_variant_must_pass_every_condition():
    model = shirts(
        {"item": "tee-S", "product": "tee", "size": "S", "in_stock": False, "price": 10},
        {"item": "tee-L", "product": "tee", "size": "L", "in_stock": True, "price": 30},
        {"item": "cap", "size": "S", "in_stock": True, "price": 5},
        where={"in_stock": True},
    )
    assert listed(model) == {"tee", "cap"}
    assert listed(model, where={"size": "L"}) == {"tee"}
    assert listed(model, where={"size": "S"}) == listed(model, where={"price": {"max": 20}}) == {"cap"}
    model.update_items([{"item": "tee-S", "product": "tee", "size": "S", "in_stock": True}])
    assert listed(model, where={"size": "S"}) == {"tee", "cap"}


def test_a_hidden_variant_bars_itself_and_a_hidden_product_bars_all():
    model = shirts(*variants(2))
    model.hide("i0-S", "i0-M")
    assert listed(model) == {"i0", "i1"}
    assert listed(model, where={"size": "S"}) == {"i1"}
    model.hide("i0-L")
    assert listed(model) == {"i1"}
    model.show("i0-M")
    model.hide("i1")
    assert listed(model) == {"i0"}


def test_a_variant_has_its_products_fields_where_it_lacks_its_own():
    model = shirts(
        {"item": "tee", "product": "tee", "brand": "acme", "price": 20},
        {"item": "tee-S", "product": "tee", "size": "S"},
        {"item": "tee-L", "product": "tee", "size": "L", "price": 30},
    )
    assert listed(model, where={"brand": "acme", "size": "S", "price": {"max": 25}}) == {"tee"}
    assert listed(model, where={"size": "L", "price": {"max": 25}}) == set()
    assert model._model.catalogue.item("tee") == {
        "item": ["tee", "tee-L", "tee-S"],
        "product": "tee",
        "brand": "acme",
        "price": 20,
        "size": ["L", "S"],
    }


def test_caps_and_attributes_come_from_the_variants():
    model = shirts(*variants(12), max_per={"brand": 1})
    assert len(listed(model)) == 4
    model = shirts(*variants(12))
    assert set(ids(model.similar("i1", 2))) == {"i5", "i9"}


@pytest.mark.parametrize("kind", KINDS)
def test_events_that_came_before_the_catalogue_go_to_the_product(kind):
    model = Recommender({"catalogue": PARENT, "model": {"kind": kind}})
    users, items = stream(1500)
    model.learn(users, as_skus(items))
    model.learn(["ann"] * 2, ["i7-S", "i119-L"])
    model.recommend("ann")
    model.update_items(variants())
    for user in "ann", "stranger", *set(users):
        had = {item for who, item in zip([*users, "ann", "ann"], [*items, "i7", "i119"], strict=True) if who == user}
        assert set(ids(model.recommend(user, 500))) == {f"i{k}" for k in range(120)} - had
    assert not any("-" in item for item in ids(model.similar("i1", 500)))
    counts = model._model.items.data["count"][model._model.item_ids.find(["i0", "i1"])]
    assert counts.tolist() == [items.count("i0"), items.count("i1")]
    model.learn(users, as_skus(items, 1))
    assert np.isfinite(model.item_vectors()[1]).all()


def test_a_variant_that_has_left_the_catalogue_still_counts_for_its_product():
    model = shirts(*variants(2))
    model.remove_items("i0-S")
    model.learn(["ann"], ["i0-S"])
    assert ids(model.recommend("ann")) == ["i1"]
    assert listed(model) == {"i0", "i1"}
    assert listed(model, where={"size": "S"}) == {"i1"}


def test_parents_of_parents_lead_to_one_product_and_a_circle_to_none():
    model = shirts({"item": "red-S", "product": "red"}, {"item": "a", "product": "b"}, {"item": "b", "product": "a"})
    assert listed(model) == {"red", "a", "b"}
    model.update_items([{"item": "red", "product": "tee"}])
    assert listed(model) == {"tee", "a", "b"}
    assert model._model.product_of("red-S") == "tee"


def passes_by_hand(items, hidden, size):
    """The products of which some variant has that size and is not hidden."""
    products = {item.get("product") for item in items.values()}
    return {
        item.get("product", key)
        for key, item in items.items()
        if item["size"] == size and key not in products and hidden.isdisjoint([key, item.get("product")])
    }


@pytest.mark.parametrize("seed", range(3))
def test_lists_a_replica_and_checkpoints_follow_any_changes(seed):
    settings = {"catalogue": PARENT | {"complete": True}, "limits": {"max_items": 100}}
    model = Recommender(settings)
    restored = Recommender(settings)
    replica = Model(model.settings)
    learn = model._learner.learn
    chance = random.Random(seed)

    def learn_and_pass_on(batch):
        learn(batch)
        entry = model._model.describe(batch, 0, np.zeros(len(batch.events), np.int64), {})
        replica.follow(FeedEntry.from_arrays(entry.to_arrays()))

    model._learner.learn = learn_and_pass_on
    items = {}
    hidden = set()
    for turn in range(40):
        changed = {f"i{k}": {"item": f"i{k}", "size": chance.choice(SIZES)} for k in chance.sample(range(50), 8)}
        for item in chance.sample(list(changed.values()), 6):
            item["product"] = f"p{chance.randrange(12)}"
        model.update_items(changed.values())
        items |= changed
        model.learn(*stream(80, items=400, seed=turn))
        gone = chance.sample(sorted(items), 4)
        model.remove_items(*gone)
        items = {key: item for key, item in items.items() if key not in gone}
        model.show(*hidden)
        hidden = {*chance.sample(sorted(items), 2), f"p{chance.randrange(12)}"}
        model.hide(*hidden)
        for size in SIZES:
            assert listed(model, where={"size": size}) == passes_by_hand(items, hidden, size)
        assert len(model._model.catalogue.variants) == sum("product" in item for item in items.values())
        restore_parts(parts(restored), dump_parts(parts(model), Since.CHECKPOINT))
    facts = dump_parts(replica.fact_parts, Since.START)
    assert {name: array.tobytes() for name, array in facts.items()}.items() <= state_bytes(model).items()
    copied = pickle.loads(pickle.dumps(model))
    for each in model, restored, copied:
        each.learn(*stream(300, items=400, seed=99))
        each.update_items([{"item": f"i{k}", "product": "p0"} for k in range(40, 70)])
    assert state_bytes(restored) == state_bytes(copied) == state_bytes(model)
