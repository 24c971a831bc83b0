import pickle
import warnings
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from bpr_stream import BprError, Recommender
from bpr_stream.model.change_log import ChangeLog
from bpr_stream.model.control import update_items
from bpr_stream.model.feed_entry import FeedEntry
from bpr_stream.model.model import Model
from bpr_stream.model.table import Since, dump_parts, restore_parts
from bpr_stream.records import ItemUpdate
from tests.support.models import KINDS, parts, state_bytes, stream
from tests.support.shop import catalogue, ids, shop


def with_items(*items, **settings):
    model = Recommender(settings)
    model.update_items(items)
    return model


def fields(model, item):
    return model._model.catalogue.item(item)


def types(model):
    return {name: field.type for name, field in model._model.catalogue.fields.items()}


def test_types_follow_from_names_and_values():
    given = {"item": 7, "title": 1984, "category": 3, "shop_id": [1, 2.0, 1], "sold_at": "2026-03-01T12:00:00Z"}
    given |= {"price": Decimal("8.50"), "new": np.True_, "colour": "red", "born": date(1970, 1, 2)}
    given |= {"nested": {"a": 1}, "variants": [{"a": 1}], "none": None, "empty": "", "nan": np.nan, "no_tags": []}
    model = with_items(given)
    assert {name: (kind, fields(model, "7")[name]) for name, kind in types(model).items()} == {
        "item": ("tags", "7"),
        "title": ("text", "1984"),
        "category": ("tags", "3"),
        "shop_id": ("tags", ["1", "2"]),
        "sold_at": ("time", 1772366400),
        "price": ("number", 8.5),
        "new": ("boolean", True),
        "colour": ("tags", "red"),
        "born": ("time", 86400),
    }


def test_a_field_keeps_its_type_for_as_long_as_an_item_has_it():
    model = with_items({"item": "a", "size": 38}, {"item": "b", "size": "40"})
    assert fields(model, "b")["size"] == 40
    with pytest.warns(match=r"Row 1: The field 'size' of the item 'a' is 'XL', but its type is number"):
        model.update_items([{"item": "c"}, {"item": "a", "size": "XL"}])
    assert (fields(model, "a"), fields(model, "c")) == ({"item": "a"}, {"item": "c"})
    model.remove_items("a", "b", "never there")
    model.update_items([{"item": "a", "size": "XL"}])
    assert types(model)["size"] == "tags"


def test_named_fields_are_the_only_ones_kept():
    named = {"price": {"path": "offer.price", "type": "number"}, "sizes": {"path": "variants[*].size"}, "title": {}}
    given = {
        "sku": "a",
        "offer": {"price": "8.5"},
        "variants": [{"size": "S"}, {}, {"size": "M"}],
        "title": "T",
        "x": 1,
    }
    model = with_items(given, {"item": "b", "price": 3}, catalogue={"item": "sku", "fields": named})
    assert [fields(model, item) for item in "ab"] == [{"price": 8.5, "sizes": ["S", "M"], "title": "T"}, {"price": 3}]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([{"title": "no id"}], "no id at item"),
        ([{"item": 1.5}], "neither text nor a whole number"),
        (["a"], "Row 0 is 'a', not a dict"),
        ({"item": "a"}, "Expected a list of items"),
        ([{"item": k} for k in range(101)], "Row 100: .*limits.max_items is 100"),
    ],
)
def test_bad_items_are_named_and_change_nothing(items, message):
    model = Recommender({"limits": {"max_items": 100}})
    before = state_bytes(model)
    with pytest.raises(BprError, match=message):
        model.update_items(items)
    assert state_bytes(model) == before


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"tags": [str(k) for k in range(501)]}, "at most 500"),
        ({"title": "x" * 40_000}, "the limit is 32,768"),
        ({"title": "\ud800"}, "not valid Unicode"),
        ({"price": float("inf")}, "its type is number"),
        ({"made_at": "someday"}, "its type is time"),
        ({"made_at": "0000-00-00 00:00:00"}, "its type is time"),
        ({'a "b"': 1}, "cannot name a field"),
        ({7: 1}, "cannot name a field"),
        ({"thing": object()}, "its type is tags"),
    ],
)
def test_a_bad_field_is_named_and_its_item_keeps_the_others(bad, message):
    model = with_items({"item": "a", "in_stock": True})
    given = {"item": "a", "in_stock": False} | bad
    before = state_bytes(model)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        model.update_items([given])
    assert state_bytes(model) == before
    with pytest.warns(match=f"Row 0: .*{message}"):
        model.update_items([given])
    assert fields(model, "a") == {"item": "a", "in_stock": False}
    assert given.items() >= bad.items()


def test_fields_past_the_limit_are_left_out():
    with pytest.warns(match="Row 99: .*101 fields; the limit is 100.* 4,900 other items"):
        model = with_items(*({"item": k, f"field{k}": 1} for k in range(5000)))
    assert (len(types(model)), fields(model, "98")["field98"], fields(model, "99")) == (100, 1, {"item": "99"})


def test_a_dataframe_gives_what_its_dicts_give():
    frame = pd.DataFrame(catalogue(50)).assign(created_at=lambda rows: pd.to_datetime(rows.created_at, unit="s"))
    from_frame, from_dicts = Recommender(), with_items(*catalogue(50))
    from_frame.update_items(frame.convert_dtypes())
    assert [fields(from_frame, f"i{k}") for k in range(50)] == [fields(from_dicts, f"i{k}") for k in range(50)]


def test_each_topic_has_its_own_part_and_the_later_one_wins():
    model, kinds = Recommender(), {"price": "number", "stock": "number"}

    def update(*updates):
        list(update_items(model._model, [ItemUpdate("a", *each) for each in updates], kinds))
        return (
            fields(model, "a"),
            model._model.catalogue.values(["price"], [0])["price"][0],
            len(model._model.catalogue),
        )

    assert update(({"price": 2, "stock": 5}, 1), ({"price": 1}, 0)) == ({"price": 2, "stock": 5}, 2, 1)
    assert model._model.catalogue.ids_with_part(1) == ["a"]
    assert update((None, 1)) == ({"price": 1}, 1, 1)
    assert model._model.catalogue.ids_with_part(1) == []
    assert update((None, 0)) == ({}, None, 0)
    assert types(model) == kinds


@pytest.mark.parametrize("kind", KINDS)
def test_an_item_with_no_events_is_listed_and_outlasts_a_flood_of_others(kind):
    model = with_items(*catalogue(64), model={"kind": kind}, limits={"max_items": 64})
    model.learn(["ann"] * 500, [f"other{k}" for k in range(500)])
    assert len(model._model.item_ids) <= 64 + 4
    assert {f"i{k}" for k in range(64)} <= set(ids(model.recommend("ann", 100)))
    model.remove_items("i3")
    assert "i3" not in ids(model.recommend("ann", 100))


def test_an_item_with_no_events_takes_little_room_in_a_snapshot():
    """Each of these items also brings an attribute of its own, the number in its title, and one in eight a family."""
    small, large = (state_bytes(with_items(*catalogue(count))) for count in (1000, 2000))
    growth = {name: len(large[name]) - len(small[name]) for name in large}
    of_attributes = sum(size for name, size in growth.items() if name.startswith("attributes.rows."))
    assert sum(growth.values()) - of_attributes < 1000 * 250
    assert of_attributes <= 1125 * 144


def test_items_that_come_and_go_with_no_events_take_bounded_room():
    model = Recommender({"limits": {"max_items": 64}})
    for turn in range(50):
        model.update_items({"item": f"{turn}.{k}"} for k in range(20))
        model.remove_items(*(f"{turn}.{k}" for k in range(20)))
    assert model._model.items.size <= 2 * 64


@pytest.mark.parametrize("kind", KINDS)
def test_a_complete_catalogue_keeps_other_items_out_but_they_are_learned(kind):
    model = with_items({"item": "mug"}, model={"kind": kind}, catalogue={"complete": True})
    model.learn(["ann", "ann", "bob"], ["postage", "tent", "postage"])
    assert ids(model.recommend("bob")) == ids(model.recommend("stranger")) == ids(model.similar("postage")) == ["mug"]
    model.update_items([{"item": "tent"}])
    assert ids(model.recommend("stranger")) == ["tent", "mug"]


def test_a_catalogue_changes_what_is_learned_only_by_the_fields_that_may_be_learned():
    unlearned = {"fields": {name: {"learn": False} for item in catalogue() for name in item}}
    plain, (with_catalogue, _), (for_rules_only, _) = Recommender(), shop(), shop(catalogue=unlearned)
    plain.learn(*stream(4000, users=100, items=300))
    assert plain.recommend("u1") == for_rules_only.recommend("u1") != with_catalogue.recommend("u1")


def test_a_replica_deltas_and_a_pickle_all_follow_the_catalogue():
    settings = {
        "lists": {"match": {"countries": "country"}, "named": {"again": {"had": "only"}}},
        "limits": {"max_items": 80},
    }
    model, restored, random = Recommender(settings), Recommender(settings), np.random.default_rng(0)
    replica, learn = Model(model.settings), model._learner.learn

    def learn_and_pass_on(batch):
        learn(batch)
        entry = model._model.describe(batch, 0, np.zeros(len(batch.events), np.int64), {})
        replica.follow(FeedEntry.from_arrays(entry.to_arrays()))

    model._learner.learn = learn_and_pass_on
    for turn in range(20):
        model.update_items(random.choice(catalogue(70, seed=turn), 10))
        model.learn(*stream(60, items=200, seed=turn), markets=random.choice(["DE", "FR", None], 60))
        model.remove_items(*(f"i{k}" for k in random.integers(70, size=3)))
        restore_parts(parts(restored), dump_parts(parts(model), Since.CHECKPOINT))
    facts = dump_parts(replica.fact_parts, Since.START)
    assert {name: array.tobytes() for name, array in facts.items()}.items() <= state_bytes(model).items()
    copied = pickle.loads(pickle.dumps(model))
    for each in model, restored, copied:
        each.learn(*stream(300, seed=99))
    assert state_bytes(restored) == state_bytes(copied) == state_bytes(model)


def test_the_change_log_gives_the_rows_since_a_position_or_says_that_it_cannot():
    log, rows = ChangeLog(), np.arange(50_000, dtype=np.int32)
    for _ in range(4):
        before = log.position
        log.add(rows)
        assert np.array_equal(log.since(before), rows)
    assert log.since(0) is log.since(None) is None
    before = log.position
    log.reset()
    assert log.since(before) is None
    assert len(log.since(log.position)) == 0
