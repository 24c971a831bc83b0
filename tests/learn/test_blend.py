"""The blend's gradient and its Newton step."""

import numpy as np
import pytest

from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.lanes import load, store
from bpr_stream.learn.blend.workspace import Candidates
from bpr_stream.learn.blend_weights import OPEN_EXAMPLE, Newton, ascent, newton_step
from bpr_stream.model.blend_schema import FEATURES, GATES
from bpr_stream.model.table import View
from tests import reference

WIDTH = FEATURES.itemsize // 4


@kernel
def store_ascent(gathered, examples, out):
    store(out, 0, ascent(gathered, examples[0]))


@kernel
def take_step(newton, weights, gates, gradients):
    newton_step(newton, weights, gates, load(gradients, 0))


def as_features(matrix):
    return matrix.astype(np.float32).ravel().view(FEATURES)


def new_weights():
    return View(np.zeros(len(GATES), FEATURES), np.zeros(len(GATES), np.uint8))


def plain_newton_step(weights, steps, gates, gradient):
    """The inverse of P gains g g', and the weights move by the new P times g."""
    g = np.outer(gates, gradient).ravel()
    steps = np.linalg.inv(np.linalg.inv(steps) + np.outer(g, g))
    return weights + steps @ g, steps + 5e-7 * np.diag(steps.diagonal() < 0.3)


@pytest.mark.parametrize(("candidates", "positives", "spread"), [(2, 1, 1), (40, 1, 1), (150, 8, 1), (40, 3, 40)])
def test_ascent_is_the_numerical_gradient_of_the_criterion(candidates, positives, spread):
    random = np.random.default_rng(candidates)
    features, weights = random.normal(size=(candidates, WIDTH)), random.normal(0, 0.3 * spread, WIDTH)
    chosen = random.permutation(candidates) < positives
    held = reference.softmax(features[~chosen] @ weights)

    def criterion(weights):
        scores = features @ weights
        return -(np.logaddexp(0, scores[~chosen] - scores[chosen, None]) @ held).sum()

    examples, out = np.zeros(1, OPEN_EXAMPLE), np.zeros(1, FEATURES)
    examples["candidates"] = candidates
    examples["is_chosen"][0, :candidates], examples["scores"][0, :candidates] = chosen, features @ weights
    store_ascent(Candidates(np.zeros(0, np.int32), as_features(features), np.zeros(0, np.float32)), examples, out)
    np.testing.assert_allclose(out.view(np.float32), reference.numerical_gradient(criterion, weights), atol=1e-4)


def test_newton_steps_follow_their_formula():
    random, newton, weights = np.random.default_rng(0), Newton(), new_weights()
    plain = np.zeros(len(GATES) * WIDTH), 0.3 * np.eye(len(GATES) * WIDTH)
    for _ in range(200):
        gates = random.random(len(GATES)).astype(np.float32)
        gradient = random.normal(size=WIDTH) + random.normal()  # correlated, as the features are
        take_step(newton.view, weights, gates, as_features(gradient))
        plain = plain_newton_step(*plain, gates, gradient)
    np.testing.assert_allclose(weights.data.view(np.float32), plain[0], atol=2e-5)
    np.testing.assert_allclose(newton.steps.data["values"], plain[1], atol=5e-6)  # ten steps of growth
    assert weights.changed.all()


@pytest.mark.parametrize("damage", [-1.0, np.nan])
def test_a_matrix_that_is_no_longer_positive_definite_starts_afresh_and_moves_no_weight(damage):
    newton, weights = Newton(), new_weights()
    newton.steps.data["values"] *= damage
    take_step(newton.view, weights, np.ones(len(GATES), np.float32), as_features(np.ones(WIDTH)))
    assert newton.steps.data.tobytes() == Newton().steps.data.tobytes()
    assert not weights.data.view(np.float32).any()
