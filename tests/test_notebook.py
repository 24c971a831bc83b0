"""A model's vectors as arrays, and the example that goes from a DataFrame to lists."""

import runpy

import numpy as np
import pytest

from bpr_stream import Recommender
from tests.support import CHECKOUT
from tests.support.models import KINDS, UNTIL_BLOCKS, state_bytes, stream, trained


def test_the_example_gives_each_customer_a_list_from_their_aisle(capsys):
    names = runpy.run_path(CHECKOUT / "examples" / "python" / "from_dataframe.py")
    lists, products = names["lists"], names["products"].set_index("item")
    assert len(lists) == 3 * names["lines"]["customer_id"].nunique()
    assert products["in_stock"][lists["item"]].all()
    aisles = np.array(names["AISLES"])[lists["user"] % 4]
    assert np.mean(products["category"][lists["item"]] == aisles) > 0.9
    assert capsys.readouterr().out.split()[:4] == ["user", "rank", "item", "score"]


@pytest.mark.parametrize("kind", KINDS)
def test_vectors_are_copies_without_padding_or_people_who_are_gone(kind):
    model = trained(kind, model={"factors": 60})
    model.merge("u1", "u2")
    model.erase("u3")
    before, (users, items) = state_bytes(model), stream(1500)
    for (ids, vectors), expected in (model.item_vectors(), {*items}), (model.user_vectors(), {*users} - {"u2", "u3"}):
        assert sorted(ids) == sorted(expected)
        assert (vectors.shape, vectors.dtype, vectors.flags.c_contiguous) == ((len(ids), 60), np.float32, True)
        assert vectors.any(axis=1).all()
        vectors[:] = 0
        ids.clear()
    assert state_bytes(model) == before


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_model_has_no_vectors(kind):
    model = Recommender({"model": {"kind": kind}})
    for ids, vectors in model.item_vectors(), model.user_vectors():
        assert (ids, vectors.shape) == ([], (0, 64))


@pytest.mark.parametrize("kind", KINDS)
def test_the_vectors_are_those_that_lists_multiply(kind, monkeypatch):
    """In the kind `context` their product is one feature, which here has all the weight."""
    monkeypatch.setattr("bpr_stream.learn.context._MOST_REPEATS", 1)
    model = trained(kind, UNTIL_BLOCKS, lists={"repeats": True})
    assert bool(model._model.network.size) == (kind == "context")
    weights = model._model.blend.linear.data
    weights[:] = np.zeros((), weights.dtype)
    weights["context"][0] = 1
    model._model.blend.layer.data["values"] = 0
    users, items = (dict(zip(*pair, strict=True)) for pair in (model.user_vectors(), model.item_vectors()))
    for user, vector in users.items():
        scored = dict(model.recommend(user, 10))
        assert scored == pytest.approx({item: vector @ items[item] for item in scored}, abs=1e-4)
