from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpr_stream import Recommender
from bpr_stream.model.eviction import choose
from bpr_stream.model.history import FLAG_BITS, FORGOTTEN
from bpr_stream.model.table import Since, dump_parts, restore_parts
from tests.support.models import KINDS, parts, state_bytes, stream

both_kinds = pytest.mark.parametrize("kind", KINDS)


def new(kind, users=30, items=50):
    limits = {"max_users": users, "max_items": items}
    return Recommender({"model": {"kind": kind}, "limits": limits, "reservoir": {"capacity": 100}})


def history_of(recommender, user):
    model = recommender._model
    [row] = model.user_ids.find([user])
    start, length = model.history.users.data[["start", "length"]][row]
    entries = model.history.view.entries[start : start + length]
    return [model.item_ids.texts[entry >> FLAG_BITS] for entry in entries if entry != FORGOTTEN]


def test_one_event_ids_go_first_and_then_the_long_inactive():
    rows, last_seen = np.arange(64, dtype=np.int32), np.arange(64)
    assert choose(rows, last_seen, np.full(64, 5), 64).tolist() == [0, 1, 2, 3]
    assert choose(rows, last_seen, np.where(rows < 32, 5, 1), 64).tolist() == [32, 33, 34, 35]
    assert choose(rows, last_seen, np.where(rows < 46, 5, 1), 64).tolist() == [0, 1, 46, 47]  # 16 are on probation


@pytest.mark.parametrize("limit", [1, 3, 17, 64, 90, 100])
def test_the_choice_is_that_of_a_full_sort_even_with_ties_and_free_rows(limit):
    random = np.random.default_rng(limit)
    for most_events in 1, 2, 20:
        rows = np.sort(random.choice(120, 100, replace=False)).astype(np.int32)
        last_seen, events = random.integers(12, size=120), 1 + random.integers(most_events, size=120)
        oldest = sorted(rows.tolist(), key=lambda row: last_seen[row])
        singles = [row for row in oldest if events[row] == 1]
        first = singles[: max(0, len(singles) - limit // 4)]
        ranked = first + [row for row in oldest if row not in first]
        assert choose(rows, last_seen, events, limit).tolist() == sorted(ranked[: 100 - limit + max(1, limit // 16)])


@both_kinds
def test_regulars_outlast_a_flood_of_visitors(kind):
    model = new(kind, users=100, items=1000)
    model.learn(*stream(400))
    before = history_of(model, "u3")
    model.learn([f"visitor-{n}" for n in range(3000)], [f"i{n % 7}" for n in range(3000)])
    assert 90 <= len(model._model.user_ids) <= model._model.history.users.size == 100
    assert history_of(model, "u3") == before
    assert history_of(model, "visitor-2999") == ["i3"]
    assert model.recommend("visitor-0") == model.recommend("never seen")


@both_kinds
@settings(max_examples=10)
@given(cuts=st.lists(st.integers(0, 1500), max_size=8))
@pytest.mark.long
def test_eviction_depends_neither_on_batches_nor_on_restarts(kind, cuts):
    (users, items), calm, model, layers = stream(1500), new(kind), new(kind), []
    calm.learn(users, items)
    for start, stop in pairwise([0, *sorted(cuts), 1500]):
        model.learn(users[start:stop], items[start:stop])
        layers.append(dump_parts(parts(model), Since.CHECKPOINT if layers else Since.START))
        model = new(kind)
        for layer in layers:
            restore_parts(parts(model), layer)
    assert state_bytes(model) == state_bytes(calm)


@both_kinds
def test_a_reused_row_keeps_nothing_of_its_last_id(kind):
    """Beside the model runs a plain record of who has had what, from which evicted ids are struck by name."""
    recommender, had = new(kind), {}
    for user, item in zip(*stream(1200, seed=3), strict=True):
        recommender.learn([user], [item])
        model = recommender._model
        users, items = set(model.user_ids.texts), set(model.item_ids.texts)
        had = {name: [each for each in own if each in items] for name, own in had.items() if name in users}
        had.setdefault(user, []).append(item)
        assert len(users - {""}) <= 30
        assert len(items - {""}) <= 50
        assert history_of(recommender, user) == had[user]
        assert {name for name, _ in recommender.recommend(user, 100)} == items - {"", *had[user]}
    reservoir = recommender._learner.reservoir
    for u, i in reservoir.entries.data[: len(reservoir)][["user", "item"]].tolist():
        assert model.item_ids.texts[i] in had[model.user_ids.texts[u]]


def test_a_new_item_inherits_no_neighbours_and_no_trend():
    recommender = new("context", users=1000, items=20)
    recommender.learn(*stream(600, items=20))
    recommender.learn(["stranger"], ["novelty"])
    model = recommender._model
    [row] = model.item_ids.find(["novelty"])
    assert row < 20
    assert not model.neighbours.data["members"][row].any()
    assert row + 1 not in model.neighbours.data["members"]
    assert model.items.data["trends"][row] == pytest.approx(1)


@both_kinds
def test_a_lowered_limit_applies_from_the_next_event(kind):
    roomy, tight = new(kind, 1000, 1000), new(kind, 16, 32)
    roomy.learn(*stream(1500))
    restore_parts(parts(tight), dump_parts(parts(roomy), Since.START))
    tight.learn(["u1"], ["i1"])
    assert len(tight._model.user_ids) <= 16
    assert len(tight._model.item_ids) <= 32


@both_kinds
def test_limits_of_one_still_learn(kind):
    model = new(kind, 1, 1)
    model.learn(["a", "b", "b", "a"], ["x", "x", "y", "z"])
    assert [item for item, _ in model.recommend("b")] == ["z"]
