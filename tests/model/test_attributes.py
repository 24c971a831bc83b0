"""The items' attributes, and each attribute's count and board, against their twins."""

import msgspec
import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.model.attributes import attributes_of, row_of
from bpr_stream.settings import Settings
from bpr_stream.store.manifest import CatalogueMapping
from tests.model.twins import halved, learned, mixed_catalogue, mixed_events


def hashes(model, item):
    row = model._model.item_ids.row(item)
    return [each for each in model._model.attributes.of_items.data["hashes"][row : row + 1].ravel().tolist() if each]


def counted(model, attribute):
    """The attribute's count and its board, as of now."""
    row = model._model.attributes.view.rows.data[row_of(attribute)]
    decay = halved(model._model.clock - row["last_seen"])
    pairs = zip(row["members"].tolist(), row["weights"], strict=True)
    return decay * row["count"], {member - 1: decay * weight for member, weight in pairs if member}


def test_attributes_counts_and_boards_equal_their_twins():
    model, past = learned(mixed_events(3000, 200, 600, seed=2), catalogue=mixed_catalogue(600, seed=2))
    texts = model._model.item_ids.texts
    pairs = {pair for row, own in past.attributes.items() for pair in zip(own, hashes(model, texts[row]), strict=True)}
    assert len(pairs) == len(dict(pairs)) == len({each for _, each in pairs}) > 150
    for attribute, attribute_hash in pairs:
        count, board = counted(model, attribute_hash)
        assert count == pytest.approx(past.attribute_counts[attribute], rel=1e-3)
        assert board == pytest.approx(past.board(attribute), rel=1e-3)


@pytest.mark.parametrize(
    ("kind", "one", "other", "shared"),
    [
        ("text", "Enamel mug, ENAMEL", "enamel-Mug 2", 2),
        ("text", "Großer Topf", "großer Deckel", 1),
        ("tags", ["a", "b"], "b", 1),
        ("tags", "red wine", "red", 0),
        ("number", 8, 11.0, 1),
        ("number", 8, 12, 0),
        ("number", 0, 0, 0),
        ("number", -5, -5, 0),
        ("boolean", True, True, 0),
        ("time", 86_400, 86_400, 0),
    ],
)
def test_which_values_count_as_the_same(kind, one, other, shared):
    columns = {"field": [one, other, None], "another": [None, None, one]}
    hashes = attributes_of(columns, dict.fromkeys(columns, kind), 3)["hashes"]
    first, second, third = ({*row} - {0} for row in hashes)
    assert (len(first & second), first & third) == (shared, set())


def test_an_item_brings_its_events_to_a_new_attribute_and_has_none_once_it_is_removed():
    model = Recommender()
    model.learn(["ann", "bob", "cy"], ["mug"] * 3)
    for _ in range(2):
        model.update_items([{"item": "mug", "brand": "Alp"}, {"item": "lamp", "brand": "Alp"}])
    [brand], (mug, lamp) = hashes(model, "mug"), model._model.item_ids.find(["mug", "lamp"]).tolist()
    count, board = counted(model, brand)
    assert (count, board) == (pytest.approx(3, rel=1e-3), pytest.approx({mug: 3, lamp: 0.3}, rel=1e-3))
    assert "lamp" in dict(model.recommend("ann"))
    model.remove_items("lamp")
    assert (hashes(model, "lamp"), model.recommend("ann")) == ([], [])


def test_a_mapping_differs_by_what_may_be_learned_and_from_one_that_learned_nothing():
    learning, other = (
        CatalogueMapping.of(Settings.parse({"catalogue": {"fields": {"brand": {"learn": learn}}}}))
        for learn in (True, False)
    )
    older = {name: value for name, value in msgspec.to_builtins(learning).items() if name != "unlearned"}
    assert other != learning != msgspec.convert(older, CatalogueMapping)
    assert msgspec.json.decode(msgspec.json.encode(learning), type=CatalogueMapping) == learning


def test_an_item_with_no_events_has_similar_items_of_its_own_brand():
    model, random = Recommender(), np.random.default_rng(0)
    model.update_items({"item": k, "brand": k % 300} for k in range(3300))
    users = np.tile(np.arange(3000), 3)  # each keeps to one brand
    model.learn(users.tolist(), (users % 300 + 300 * random.integers(10, size=len(users))).tolist())
    assert {int(item) % 300 for item, _ in model.similar(3007, 5)} == {7}
