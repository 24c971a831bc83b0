"""Replay in blocks: its gradient, its draws, when it is used, and that it depends on no batch and no restart."""

import pickle
from unittest import mock

import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.learn import sequence
from bpr_stream.learn.context import ContextLearner
from bpr_stream.learn.sequence import EXAMPLES, NEGATIVES
from bpr_stream.model.table import Since, dump_parts, restore_parts
from tests import reference
from tests.support.models import UNTIL_BLOCKS, parts, state_bytes, stream
from tests.support.shop import catalogue

TAUGHT_ITEMS, RATE, NETWORK_RATES = 20, 0.18, np.repeat([0.003, 0.002], [3, 128])


def train_block(model, is_newest=True):
    """Returns the block's examples, as `reference.block_loss` takes them."""
    learner = model._learner
    learner._train_blocks(learner._workspace(0), int(not is_newest), with_newest=is_newest)
    block, masks = learner._sequence._block, learner._sequence._masks["values"].astype(float)
    return [
        (
            block.contexts[b, :size].copy(),
            masks[(block.masks[b] + np.arange(size)) % len(masks)],
            int(block.targets[b]),
            block.negatives[~block.is_excluded[:, b]],
            float(block.weights[b]),
        )
        for b, size in enumerate(block.sizes)
    ]


def one_step(users, regularization=0.0):
    """The vectors, the network and each one's sums of squares, before and after a block, and the block's examples."""
    settings = {"model": {"factors": 16, "regularization": regularization}, "events": {"weights": {"a": 1, "b": 2.5}}}
    model, random = Recommender(settings), np.random.default_rng(0)
    model.learn(*stream(600, users=users, items=120), random.choice(["a", "b"], 600).tolist())
    train_block(model)
    tables = model._model.item_factors.data["values"], model._model.network.data["values"], parts(model)["adagrad"].data
    tables += (parts(model)["network_squares"].data,)
    tables[1][:] = random.normal(0, 0.1, tables[1].shape)
    for name in "blocks", "network_squares":
        parts(model)[name].data[:] = 0
    before = [table.astype(float) for table in tables]
    examples = [example for example in train_block(model) if example[-1]]
    return before, [table.astype(float) for table in tables], examples


@pytest.mark.long
def test_a_block_descends_the_numerical_gradient_of_the_loss():
    """Each check is of the slope along a random direction, as there are too many values to nudge one by one."""
    (v, network, sums, _), (new_v, new_network, new_sums, squares), examples = one_step(users=100)
    assert len(examples) > 50
    assert max(len(context) for context, *_ in examples) <= TAUGHT_ITEMS
    d_v = (new_v - v) * np.sqrt(new_sums + 1)[:, None] / RATE
    d_network = (new_network - network) * (np.sqrt(squares + 1e-8) / NETWORK_RATES)[:, None]
    np.testing.assert_allclose(new_sums - sums, (d_v**2).sum(axis=1), rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(squares, (d_network**2).mean(axis=1), rtol=1e-3, atol=1e-6)

    both, descent, random = np.concatenate([v, network]), np.concatenate([d_v, d_network]), np.random.default_rng(0)
    for rows in np.split(np.arange(len(both)), len(v) + np.array([0, 1, 2, 3, 67])):  # items, each gain, W1 and W2
        along = np.zeros((4, *both.shape))
        along[:, rows] = random.normal(size=along[:, rows].shape)

        def loss(distances, along=along):
            return reference.block_loss(*np.split(both + np.tensordot(distances, along, 1), [len(v)]), examples)

        slopes = reference.numerical_gradient(loss, np.zeros(len(along)))
        np.testing.assert_allclose(np.tensordot(along, descent), -slopes, atol=1e-3 * np.abs(slopes).max())


def test_a_block_agrees_with_its_twin_on_long_contexts_and_with_regularisation():
    (v, network, sums, _), (new_v, _, new_sums, _), examples = one_step(users=12, regularization=0.05)
    assert max(len(context) for context, *_ in examples) > TAUGHT_ITEMS
    directions, shares = np.zeros_like(v), np.zeros(len(v))
    for context, masks, i, negatives, weight in examples:
        # Each use of an item gets a row of its own, so that the oldest of the context can be left out.
        rows, size = np.array([*context, i, *negatives]), len(context)
        example = np.arange(size), masks, size, np.arange(size + 1, len(rows)), weight
        x, own = reference.user_vector(v, network, context, masks), v[rows]

        def loss(taught, own=own, example=example):
            return reference.block_loss(np.concatenate([taught, own[len(taught) :]]), network, [example])

        taught = min(size, TAUGHT_ITEMS)
        np.add.at(directions, context[:taught], -reference.numerical_gradient(loss, own[:taught]))
        np.add.at(shares, context[:taught], reference.context_shares(size)[:taught])
        gain = weight * reference.sigmoid(np.log(np.exp(v[negatives] @ x).sum()) - v[i] @ x)
        pulls = np.append(1, -reference.softmax(v[negatives] @ x))
        np.add.at(directions, rows[size:], gain * np.outer(pulls, x))
        np.add.at(shares, rows[size:], np.abs(pulls))
    sums += (directions**2).sum(axis=1)
    eta = RATE / np.sqrt(sums + 1)
    np.testing.assert_allclose(
        new_v, (1 - 0.3 * 0.05 * eta * shares)[:, None] * v + eta[:, None] * directions, atol=1e-4
    )
    np.testing.assert_allclose(new_sums, sums, rtol=1e-3)


def test_a_block_is_a_stretch_of_the_ring_whose_examples_leave_out_what_their_users_had():
    model, (users, items) = Recommender(), stream(1500, users=20, items=2000)
    model.learn(users, items)
    ring = model._learner.reservoir.entries.data[: len(model._learner.reservoir)]
    rows, histories, stops = model._model.item_ids.find(items).tolist(), {}, []
    for user, item in zip(model._model.user_ids.find(users).tolist(), rows, strict=True):
        histories.setdefault(user, []).append(item)
    for number in range(30):
        examples = train_block(model, is_newest=number == 0)[::-1]
        drawn, targets = model._learner._sequence._block.negatives.tolist(), [each[2] for each in examples]
        [stop] = [k for k in range(EXAMPLES, len(ring) + 1) if ring["item"][k - EXAMPLES : k].tolist() == targets]
        assert (len(drawn), {*drawn} <= {*ring["item"][:stop]}) == (NEGATIVES, True)
        for entry, (context, _, _, negatives, weight) in zip(ring[stop - EXAMPLES : stop], examples, strict=True):
            *earlier, target = histories[entry["user"]][: entry["position"] + 1]
            assert (context.tolist(), weight) == (earlier[::-1][:50], bool(earlier))
            assert negatives.tolist() == [item for item in drawn if item not in (*earlier, target)]
        stops.append(stop)
    assert stops[0] == len(ring) > np.median(stops) > len(ring) / 2 > min(stops)


def test_blocks_are_used_only_while_histories_are_long():
    model = Recommender({"reservoir": {"capacity": 1000}})
    blocks = parts(model)["blocks"].data
    model.learn(*stream(UNTIL_BLOCKS, users=3000, items=800))
    assert (blocks[0], model._model.network.size) == (0, 0)
    model.learn(*stream(3 * UNTIL_BLOCKS, users=40, items=200_000))
    assert blocks[0] > 0
    assert model._model.network.data["values"].any(axis=1).all()
    model.learn(*stream(2 * UNTIL_BLOCKS, users=5000, items=800))
    before = blocks[0]
    model.learn(*stream(1000, users=10**6, items=800, seed=1))
    assert blocks[0] == before


def test_the_ring_grows_tenfold_once_blocks_are_replayed_unless_its_capacity_is_set():
    for settings, capacity in ({}, 1_000_000), ({"reservoir": {"capacity": 5000}}, 5000):
        model = Recommender(settings)
        model.learn(*stream(200))
        assert model._learner.reservoir.capacity == min(capacity, 100_000) + 15_000
        train_block(model)
        model.learn(*stream(10))
        assert model._learner.reservoir.capacity == capacity + 15_000


def test_an_erasure_straight_after_a_load_keeps_the_long_ring(monkeypatch):
    monkeypatch.setattr(ContextLearner, "DEFAULTS", ContextLearner.DEFAULTS._replace(capacity=500, negative_window=100))
    model = Recommender()
    model.learn(*stream(200))
    train_block(model)
    model.learn(*stream(2000))
    loaded = pickle.loads(pickle.dumps(model))
    for each in model, loaded:
        each.erase("u1")
    assert len(loaded._learner.reservoir) > 600
    assert state_bytes(loaded) == state_bytes(model)


def test_blocks_are_not_used_where_users_repeat_their_items():
    model = Recommender()
    model.learn(*stream(UNTIL_BLOCKS, users=40, items=400))
    assert (parts(model)["blocks"].data[0], model._model.network.size) == (0, 0)


def test_very_many_blocks_are_spread_over_the_events(monkeypatch):
    model, trained = Recommender({"reservoir": {"steps_per_event": 1000}}), []
    model.learn(*stream(EXAMPLES))
    parts(model)["is_in_blocks"].data[0] = True
    monkeypatch.setattr(sequence.SequenceLearner, "train", lambda *args: trained.append(sum(args[-2:])) or 0)
    model.learn(*stream(EXAMPLES))
    assert model._model.clock == 2 * EXAMPLES
    assert sum(trained) >= 1000
    assert max(trained) < 100


SMALL = {
    "limits": {"max_users": 45, "max_items": 500},
    "reservoir": {"capacity": 2000},
    "history": {"capacity": 64},
    "lists": {"named": {"again": {"had": "only"}}},
}


@mock.patch("bpr_stream.learn.context._MOST_REPEATS", 1)
def live(batch_size, restart):
    """Long histories and a catalogue, with evictions, merges, erasures and changed fields."""
    model, items = Recommender(SMALL), catalogue(300)
    for start in range(0, len(items), batch_size):
        model.update_items(items[start : start + batch_size])
    for turn in range(6):
        events = stream(UNTIL_BLOCKS // 3 + 7, users=35, items=560, seed=turn)
        events[0][::150] = [f"guest{turn}.{k}" for k in range(len(events[0][::150]))]
        for start in range(0, len(events[0]), batch_size):
            model.learn(*(column[start : start + batch_size] for column in events))
        model.merge(f"u{turn}", f"u{turn + 10}")
        model.erase(f"u{turn + 20}")
        model.update_items(catalogue(20, seed=turn + 1))
        model.remove_items(f"i{turn + 30}")
        model = restart(model)
    return model


def from_deltas():
    deltas = []

    def restart(model):
        deltas.append(dump_parts(parts(model), Since.CHECKPOINT if deltas else Since.START))
        restored = Recommender(SMALL)
        for delta in deltas:
            restore_parts(parts(restored), delta)
        return restored

    return restart


@pytest.fixture(scope="module")
def whole():
    return live(10**6, lambda model: model)


@pytest.mark.parametrize(
    ("batch_size", "restart"),
    [(37, lambda model: model), (64, lambda model: pickle.loads(pickle.dumps(model))), (1000, from_deltas())],
    ids=["batches", "snapshots", "deltas"],
)
def test_the_bytes_depend_on_neither_batches_nor_restarts(whole, batch_size, restart):
    assert parts(whole)["blocks"].data[0] > 100
    assert all(whole._model.totals.data[["user_left_at", "item_left_at"]].item())
    found, expected = state_bytes(live(batch_size, restart)), state_bytes(whole)
    assert [name for name in expected | found if found.get(name) != expected.get(name)] == []
