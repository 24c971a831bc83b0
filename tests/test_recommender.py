import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpr_stream import BprError, Recommender
from bpr_stream.model.table import Since
from tests.support.models import KINDS, parts, state_bytes, stream, trained

pytestmark = pytest.mark.parametrize("kind", KINDS)


def new(kind, **sections):
    return Recommender({"model": {"kind": kind}, **sections})


def items_of(found):
    return [item for item, _ in found]


@settings(max_examples=15)
@given(cuts=st.lists(st.integers(0, 1500), max_size=12))
def test_the_model_does_not_depend_on_batch_sizes_or_on_ranking(kind, cuts):
    small = {"reservoir": {"capacity": 200}, "history": {"capacity": 16}}
    users, items = stream(1500)
    model = new(kind, **small)
    for start, stop in pairwise([0, *sorted(cuts), 1500]):
        model.learn(users[start:stop], items[start:stop])
        model.recommend_many(["u1", "nobody"])
        model.similar("i1")
    assert state_bytes(model) == state_bytes(trained(kind, **small))


def test_the_seed_decides_the_model(kind):
    assert trained(kind, model={"seed": 1}).recommend("u1") == trained(kind, model={"seed": 1}).recommend("u1")
    assert trained(kind, model={"seed": 1}).recommend("u1") != trained(kind, model={"seed": 2}).recommend("u1")


def test_it_learns_what_each_user_prefers(kind):
    model = new(kind)
    model.learn(*stream(6000, users=400))
    lists = model.recommend_many([f"u{user}" for user in range(400)], 5)
    assert np.mean([int(item[1:]) % 4 == user % 4 for user, found in enumerate(lists) for item, _ in found]) > 0.8


@pytest.mark.parametrize("n", [0, 1, 20, 10**9])
def test_a_list_has_every_eligible_item_up_to_n_best_first(kind, n):
    users, items = stream(1500)
    eligible = set(items) - {item for user, item in zip(users, items, strict=True) if user == "u1"}
    found = trained(kind).recommend("u1", n)
    assert len(set(items_of(found)) & eligible) == len(found) == min(n, len(eligible))
    assert all(first[1] >= second[1] for first, second in pairwise(found))
    assert all(math.isfinite(score) for _, score in found)


def test_a_short_list_is_the_start_of_a_long_one_alone_or_in_a_batch(kind):
    model, users = trained(kind), [f"u{user}" for user in range(40)] + ["nobody"]
    assert model.recommend_many(users, 7) == [model.recommend(user, 200)[:7] for user in users]


def test_an_unknown_user_gets_what_is_trending_now(kind):
    model = new(kind)
    assert model.recommend("nobody") == model.similar("nothing") == []
    for item, count in ("old", 3000), ("filler", 30_000), ("new", 1000):
        model.learn([f"{item}-{k}" for k in range(count)], [item] * count)
    found = items_of(model.recommend("nobody"))
    assert found.index("new") < found.index("old")


def test_one_item_or_a_user_with_every_item_does_not_hang(kind):
    model = new(kind)
    model.replay(10)
    model.learn(["u1"] * 50, ["only"] * 50)
    model.replay(1000)
    assert model.recommend("u1") == []
    assert items_of(model.recommend("u2")) == ["only"]


def test_replay_moves_the_factors_and_nothing_else(kind):
    model = trained(kind)
    before = state_bytes(model)
    model.replay(500)
    changed = {name.split(".")[0] for name, value in state_bytes(model).items() if value != before[name]}
    assert "item_factors" in changed
    assert not changed & set(model._model.fact_parts)


def test_only_the_latest_items_count_as_had(kind):
    model = new(kind, history={"capacity": 3})
    model.learn(["u"] * 5, list("abcde"))
    assert set(items_of(model.recommend("u"))) == {"a", "b"}


@pytest.mark.parametrize(
    ("repeats", "expected"), [(False, {"other"}), (True, {"other", "seen", "bought"}), (["view"], {"other", "seen"})]
)
def test_types_decide_what_is_learned_and_what_may_come_back(kind, repeats, expected):
    model = new(kind, lists={"repeats": repeats}, events={"weights": {"view": 1, "buy": 3, "hate": -1}})
    model.learn(["x", "x", "x"], ["other", "hated", "unlisted"], ["view", "view", "scroll"])
    model.learn(["u"] * 5, ["seen", "bought", "bought", "hated", "unliked"], ["view", "view", "buy", "hate", "hate"])
    assert set(items_of(model.recommend("u"))) == expected
    assert set(items_of(model.recommend("nobody"))) == {"other", "hated", "seen", "bought"}


def test_ids_are_kept_exactly(kind):
    odd = ["007", "7", " a b ", "{x}", '"', "😀", "line\nbreak", "é" * 128]
    model = new(kind)
    model.learn(["u"] * 10, [*odd, 2**64, np.int64(42)])
    assert set(items_of(model.recommend(5, 20))) == {*odd, "18446744073709551616", "42"}


def test_arrays_of_whole_numbers_are_the_same_ids_as_their_texts(kind):
    users, items = np.array([7, -1, 7], np.int8), np.array([2**64 - 1, 0, 5], np.uint64)
    from_arrays, from_texts = new(kind), new(kind)
    from_arrays.learn(users, items)
    from_texts.learn(["7", "-1", "7"], ["18446744073709551615", "0", "5"])
    assert from_arrays.recommend_many(users) == from_texts.recommend_many(["7", "-1", "7"]) != [[]] * 3


@pytest.mark.parametrize(
    ("users", "items", "message"),
    [
        (["a", ""], ["x", "y"], "0 bytes"),
        (["a", "b"], ["x", 1.5], "1.5 is neither"),
        (["a", True], ["x", "y"], "True is neither"),
        (["a", "b"], ["x", "é" * 129], "258 bytes"),
        (["a", "\ud800"], ["x", "y"], "not valid Unicode"),
        (np.array([True]), ["x"], "True_? is neither"),
        (np.array([[1]]), ["x"], "is neither"),
        (["a", "b"], ["x"], "2 users, 1 items"),
        ("ab", ["x", "y"], "not the single text"),
    ],
)
def test_a_bad_batch_is_refused_whole(kind, users, items, message):
    model = new(kind)
    with pytest.raises(BprError, match=message):
        model.learn(users, items)
    assert model.recommend("nobody") == []


@pytest.mark.parametrize("rate", [1e-30, 50, 1e300])
@pytest.mark.parametrize("weight", [1e-300, 1, 1e300])
def test_everything_stays_finite_whatever_the_rate_and_the_weights(kind, rate, weight):
    model = Recommender({"model": {"kind": kind, "learning_rate": rate}, "events": {"weights": {"x": weight, "y": 1}}})
    model.learn(*stream(3000), ["x", "y"] * 1500)
    for part in parts(model).values():
        assert all(np.isfinite(array).all() for array in part.dump(Since.START).values())
    found = model.recommend("u1", 20)
    assert len(found) == 20
    assert all(math.isfinite(score) for _, score in found)


def test_single_events_give_the_model_of_one_batch_whatever_comes_between(kind, tmp_path):
    users, items = stream(1500)
    singly, at_once = new(kind), new(kind)
    for start, change in zip(range(0, 1500, 500), ["erase", "hide", "save"], strict=True):
        for user, item in zip(users[start : start + 500], items[start : start + 500], strict=True):
            singly.learn([user], [item])
        at_once.learn(users[start : start + 500], items[start : start + 500], markets=[None] * 500)
        for name, model in ("singly", singly), ("at_once", at_once):
            getattr(model, change)({"erase": user, "hide": item, "save": tmp_path / name}[change])
    assert state_bytes(singly) == state_bytes(at_once) == state_bytes(Recommender.load(tmp_path / "singly"))
