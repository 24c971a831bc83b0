"""The blend's gradients, and the steps of its linear part and of its layer."""

import numpy as np
import pytest

from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.lanes import load
from bpr_stream.learn.blend.workspace import Candidates
from bpr_stream.learn.blend_weights import scores_to_gains
from bpr_stream.learn.layer_sgd import LayerLearner, add_layer_scores, fill_ascent, layer_step
from bpr_stream.learn.newton import Newton, newton_step
from bpr_stream.model.blend_schema import DETAILS, FEATURES, GATE_ROWS, GATES, LAYER_ROWS, TRAITS, UNITS
from bpr_stream.records import as_vectors
from tests import reference

WIDTH = FEATURES.itemsize // 4


@kernel
def to_gains(values, is_chosen, draw):
    return scores_to_gains(values, is_chosen, draw)


@kernel
def take_layer_step(layer, candidates, scores, gains, negative):
    add_layer_scores(layer, candidates, len(gains), scores)
    fill_ascent(layer, candidates, len(gains), gains)
    layer_step(layer, candidates, negative)


@kernel
def take_step(newton, weights, gates, gradients):
    newton_step(newton, weights, gates, load(gradients, 0))


def as_features(matrix):
    return matrix.astype(np.float32).ravel().view(FEATURES)


def new_weights():
    return np.zeros(len(GATES), FEATURES)


def plain_newton_step(weights, steps, gates, gradient):
    """The inverse of P gains g g', and the weights move by the new P times g."""
    g = np.outer(gates, gradient).ravel()
    steps = np.linalg.inv(np.linalg.inv(steps) + np.outer(g, g))
    return weights + steps @ g, steps + 5e-7 * np.diag(steps.diagonal() < 0.3)


@pytest.mark.parametrize(("candidates", "positives", "spread"), [(2, 1, 1), (40, 1, 1), (150, 8, 1), (40, 3, 40)])
def test_the_gains_are_the_numerical_gradient_of_the_criterion(candidates, positives, spread):
    random = np.random.default_rng(candidates)
    scores, chosen = random.normal(0, 1.5 * spread, candidates), random.permutation(candidates) < positives

    def criterion(scores):
        return -np.logaddexp(0, np.logaddexp.reduce(scores[~chosen]) - scores[chosen]).sum() / np.sqrt(positives)

    gains = scores.astype(np.float32)
    to_gains(gains, chosen.astype(np.uint8), 0.5)
    np.testing.assert_allclose(gains, reference.numerical_gradient(criterion, scores), atol=1e-4)


def test_a_negative_is_drawn_by_its_share_of_the_softmax():
    scores, chosen = np.log(np.array([1, 50, 3, 6], np.float32)), np.array([0, 1, 0, 0], np.uint8)
    drawn = [to_gains(scores.copy(), chosen, draw) for draw in (np.arange(100) + 0.5) / 100]
    assert np.bincount(drawn).tolist() == [10, 0, 30, 60]


def test_the_layer_steps_by_rmsprop_along_the_numerical_gradient_around_its_centre():
    random, count = np.random.default_rng(0), 30
    weights = random.normal(0, 0.2, (LAYER_ROWS, UNITS)).astype(np.float32)
    weights[-1] = 0
    layer = LayerLearner().view(as_vectors(weights))
    squares, centre = np.zeros((LAYER_ROWS - 1, UNITS)), np.zeros(GATE_ROWS)
    for number in 1, 2, 3:
        of_items = random.normal(1, 1, (count, GATE_ROWS)).astype(np.float32)
        of_user = random.normal(size=LAYER_ROWS - 2 - GATE_ROWS).astype(np.float32)
        gains, scores = random.normal(size=count).astype(np.float32), np.zeros(count, np.float32)
        inputs = np.hstack([of_items - centre, np.tile(of_user, (count, 1))])

        def plain_scores(flat, inputs=inputs):
            own = flat.reshape(-1, UNITS)
            return np.maximum(inputs @ own[:-1], 0) @ own[-1]

        before = weights[:-1].astype(float)
        ascent = reference.numerical_gradient(lambda flat, gains=gains: gains @ plain_scores(flat), before.ravel())
        ascent = ascent.reshape(before.shape)
        details, traits = of_items[:, WIDTH:].ravel().view(DETAILS), of_user[len(GATES) :].view(TRAITS)
        candidates = Candidates(np.zeros(0, np.int32), as_features(of_items[:, :WIDTH]), details, of_user[:5], traits)
        take_layer_step(layer, candidates, scores, gains, number)

        np.testing.assert_allclose(scores, plain_scores(before), atol=1e-4)
        np.testing.assert_allclose(layer.ascent["values"], ascent, atol=1e-3)
        squares += (ascent**2 - squares) / number
        centre += (of_items[number] - centre) / number
        rate = 0.0015 / np.sqrt(1 + number / 20_000)
        np.testing.assert_allclose(weights[:-1], before + rate * ascent / np.sqrt(squares + 1e-8), atol=2e-5)
        np.testing.assert_allclose(weights[-1], -centre @ weights[:GATE_ROWS], atol=1e-5)


def test_newton_steps_follow_their_formula():
    random, newton, weights = np.random.default_rng(0), Newton(), new_weights()
    plain = np.zeros(len(GATES) * WIDTH), 0.3 * np.eye(len(GATES) * WIDTH)
    for _ in range(200):
        gates = random.random(len(GATES)).astype(np.float32)
        gradient = random.normal(size=WIDTH) + random.normal()  # correlated, as the features are
        take_step(newton.view, weights, gates, as_features(gradient))
        plain = plain_newton_step(*plain, gates, gradient)
    np.testing.assert_allclose(weights.view(np.float32), plain[0], atol=2e-5)
    np.testing.assert_allclose(newton.steps.data["values"], plain[1], atol=5e-6)  # ten steps of growth


@pytest.mark.parametrize("damage", [-1.0, np.nan])
def test_a_matrix_that_is_no_longer_positive_definite_starts_afresh_and_moves_no_weight(damage):
    newton, weights = Newton(), new_weights()
    newton.steps.data["values"] *= damage
    take_step(newton.view, weights, np.ones(len(GATES), np.float32), as_features(np.ones(WIDTH)))
    assert newton.steps.data.tobytes() == Newton().steps.data.tobytes()
    assert not weights.view(np.float32).any()
