"""A visit that is given as `items` gets the list that its user would."""

import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.learn.blend.visit import VisitCounter
from bpr_stream.model.table import Since, dump_parts
from bpr_stream.model.trend import as_of

ITEMS = 300


def walks(users, steps, is_interleaved, seed=0):
    """Each user mostly goes on to the next item of a ring."""
    random = np.random.default_rng(seed)
    places = (random.integers(ITEMS, size=(users, 1)) + random.choice([1, 1, 1, 7], (users, steps)).cumsum(1)) % ITEMS
    pairs = [(f"u{user}", f"i{places[user, step]}") for user in range(users) for step in range(steps)]
    order = np.argsort(np.tile(np.arange(steps), users) * is_interleaved, kind="stable")
    return [list(column) for column in zip(*(pairs[k] for k in order), strict=True)]


def test_a_visit_is_counted_in_copies_as_learning_would_count_it_and_changes_no_state():
    recommender = Recommender({"lists": {"repeats": True}})
    recommender.learn(*walks(600, 5, False))
    model, visit = recommender._model, ["i5", "i6", "i6", "i40", "i5", "i7"]
    model.totals.data["median_wait"] = 0
    before = dump_parts(model.fact_parts, Since.START)
    assert recommender.recommend(None, items=visit)
    assert all(np.array_equal(before[name], array) for name, array in dump_parts(model.fact_parts, Since.START).items())

    model.totals.data["clock"] += len(visit)
    copies = VisitCounter().counted(model.facts, model.item_ids.find(visit))
    model.totals.data["clock"] -= len(visit)
    recommender.learn(["guest"] * len(visit), visit)
    model = recommender._model  # reading it learns the events that wait
    rows = copies.items[: len(copies.records)]
    assert model.item_ids.at(rows.tolist()) == ["i5", "i6", "i40", "i7"]
    for name in "trends", "firsts", "repeats", "stage":
        expected = as_of(model.items.data[rows], model.clock)[name]
        np.testing.assert_allclose(as_of(copies.records, model.clock)[name], expected, rtol=1e-4)
    for name in copies.neighbours.dtype.names:
        np.testing.assert_allclose(copies.neighbours[name], model.neighbours.data[name][rows], rtol=1e-4)


def test_where_users_never_act_twice_in_a_row_a_guest_is_ranked_as_after_the_usual_wait():
    recommender = Recommender()
    recommender.learn(*walks(400, 20, True))
    model = recommender._model
    assert model.clock - model.guests_seen_at == pytest.approx(399, rel=0.02)
    firsts = [recommender.recommend(None, 1, items=[f"i{k}", f"i{k + 1}"])[0][0] for k in range(100)]
    assert np.mean([first == f"i{k + 2}" for k, first in enumerate(firsts)]) > 0.9
