import numpy as np

from bpr_stream.compiled.jit import kernel
from bpr_stream.learn.context_sgd import apply_example, new_example
from bpr_stream.learn.learner import Tuning
from bpr_stream.model.table import View
from bpr_stream.records import as_vectors
from tests import reference

apply = kernel(apply_example)


def new_state(rows):
    v = np.random.default_rng(0).normal(0, 0.3, (rows, 32)).astype(np.float32)
    return View(as_vectors(v), np.zeros(rows, np.uint8)), View(np.zeros(rows, np.float32), np.zeros(rows, np.uint8))


def take_step(vectors, sums, context, i, negatives, weight, rate, regularization):
    example = new_example()
    example.context[: len(context)], example.negatives[: len(negatives)] = context, negatives
    apply(vectors, sums, example, (len(context), len(negatives)), i, weight, Tuning(rate, regularization, 1, 1))


def test_a_step_descends_the_numerical_gradient_of_the_loss():
    vectors, sums = new_state(8)
    before, context, i, negatives = vectors.data["values"].astype(float), [0, 1, 2], 3, [4, 5, 6]
    held = reference.softmax(before[negatives] @ reference.context_vector(before, context))

    def loss(v):
        x = reference.context_vector(v, context)
        return -1.5 * held @ np.log(reference.sigmoid(v[i] @ x - v[negatives] @ x))

    take_step(vectors, sums, context, i, negatives, 1.5, 0.8, 0.0)
    eta = 0.8 / np.sqrt(sums.data + 1)
    gradient = reference.numerical_gradient(loss, before)
    np.testing.assert_allclose((vectors.data["values"] - before) / eta[:, None], -gradient, atol=1e-5)
    np.testing.assert_allclose(sums.data, (gradient**2).sum(axis=1), atol=1e-5)


def test_the_kernel_agrees_with_its_twin_on_the_same_examples():
    vectors, sums = new_state(80)
    v, plain_sums, random = vectors.data["values"].astype(float), np.zeros(80), np.random.default_rng(1)
    for _ in range(100):
        context = random.integers(80, size=random.integers(1, 51))
        example = (context, int(random.integers(80)), random.integers(80, size=random.integers(1, 33)), 1.0, 0.3, 0.01)
        take_step(vectors, sums, *example)
        reference.context_step(v, plain_sums, *example)
    np.testing.assert_allclose(vectors.data["values"], v, atol=1e-3)
    np.testing.assert_allclose(sums.data, plain_sums, rtol=1e-3)
