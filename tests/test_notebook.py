"""A model's vectors as arrays, and the example that goes from a DataFrame to lists."""

import runpy

import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.recommend.rank import Audience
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


def test_the_scores_of_mf_are_the_products_of_its_vectors():
    model = trained("mf")
    users, items = (dict(zip(*pair, strict=True)) for pair in (model.user_vectors(), model.item_vectors()))
    scored = dict(model.recommend("u7", 20))
    assert scored == pytest.approx({item: users["u7"] @ items[item] for item in scored}, abs=1e-5)


def test_a_users_vector_in_context_is_the_one_that_lists_use(monkeypatch):
    monkeypatch.setattr("bpr_stream.learn.context._MOST_REPEATS", 1)
    model = trained(count=UNTIL_BLOCKS)
    assert model._model.network.size
    (ids, vectors), ranker = model.user_vectors(), model._ranker
    audience = Audience(model._model.history.view, model._model.user_ids.find(ids))
    used = ranker._factor_scores(audience, model.settings.lists.main, ranker.scopes.get((), 0)).queries
    np.testing.assert_array_equal(vectors, used["values"])
