"""What the in-process model says of input that it cannot use."""

import warnings

import pytest

from bpr_stream import BprError, Recommender

WEIGHTS = {"events": {"weights": {"view": 1, "ping": 0}}}


@pytest.mark.parametrize(("types", "seen"), [(None, "No event has a type"), (["View"], "The types seen are 'View'")])
def test_weights_that_leave_out_every_event_give_a_warning(types, seen):
    with pytest.warns(UserWarning, match=f"{seen}, but events.weights counts only 'view'") as caught:
        Recommender(WEIGHTS).learn(["ann"], ["tent"], types)
    assert caught[0].filename == __file__


def test_types_that_are_left_out_on_purpose_give_none():
    model = Recommender(WEIGHTS)
    with warnings.catch_warnings(action="error", category=UserWarning):
        for name in ("ping", "view", "scroll"):
            model.learn(["ann"], [name], [name])
    assert [item for item, _ in model.recommend("newcomer")] == ["view"]
    with pytest.warns(UserWarning, match="No event has a type"):
        model.learn(["ann"], ["tent"])


@pytest.mark.parametrize("ids", [("undefined", "cookie"), ("ann", "NULL")])
def test_a_placeholder_is_not_merged(ids):
    with pytest.raises(BprError, match="stands for no id"):
        Recommender().merge(*ids)
