import numpy as np
import pytest

from tests import reference
from tests.support.models import stream, trained


@pytest.mark.parametrize("n", [1, 10, 500])
@pytest.mark.parametrize("factors", [5, 64])
def test_mf_lists_equal_a_plain_sort(n, factors):
    recommender = trained("mf", model={"factors": factors})
    model, (users, items) = recommender._model, stream(1500)
    for user, found in zip(model.user_ids.texts, recommender.recommend_many(model.user_ids.texts, n), strict=True):
        (row,) = model.user_ids.find([user])
        had = set(model.item_ids.find([item for who, item in zip(users, items, strict=True) if who == user]))
        scores = model.item_factors.data["values"].astype(float) @ model.user_factors.data["values"][row]
        expected = reference.top_n(scores, had, n)
        assert [item for item, _ in found] == [model.item_ids.texts[item] for item in expected]
        np.testing.assert_allclose([score for _, score in found], scores[expected], atol=1e-5)


def test_similar_items_equal_a_plain_sort_by_cosine():
    recommender = trained("mf")
    v, ids = recommender._model.item_factors.data["values"].astype(float), recommender._model.item_ids.texts
    cosines = v @ v[3] / np.linalg.norm(v, axis=1) / np.linalg.norm(v[3])
    assert [item for item, _ in recommender.similar(ids[3], 7)] == [ids[k] for k in reference.top_n(cosines, {3}, 7)]
