import numpy as np

from bpr_stream.learn.learner import HEALTH
from bpr_stream.learn.mf_sgd import TRIPLE, apply_triples, new_group
from bpr_stream.model.table import View
from bpr_stream.records import as_vectors
from tests import reference


def factors(rows, seed):
    data = np.random.default_rng(seed).normal(0, 0.3, (rows, 32)).astype(np.float32)
    return View(as_vectors(data), np.zeros(rows, np.uint8))


def test_a_step_climbs_the_numerical_gradient_of_bpr_opt():
    users, items, regularization = factors(1, 0), factors(2, 1), 0.05
    theta = np.vstack([users.data["values"], items.data["values"]]).astype(float)

    def bpr_opt(theta):
        p, q_i, q_j = theta
        return 2 * np.log(reference.sigmoid(p @ (q_i - q_j))) - regularization / 2 * (theta**2).sum()

    apply_triples(
        users, items, np.array([(0, 0, 1, 2.0, True)], TRIPLE), 0.5, regularization, np.zeros(1, HEALTH), new_group()
    )
    step = np.vstack([users.data["values"], items.data["values"]]) - theta
    np.testing.assert_allclose(step / 0.5, reference.numerical_gradient(bpr_opt, theta), atol=1e-5)


def test_the_kernel_agrees_with_its_twin_on_the_same_triples():
    users, items, random = factors(10, 0), factors(21, 1), np.random.default_rng(2)
    p, q = users.data["values"].astype(float), items.data["values"].astype(float)
    rows = [(random.integers(10), *random.choice(20, 2, replace=False), 1.0, False) for _ in range(500)]
    health = np.zeros(1, HEALTH)
    apply_triples(users, items, np.array(rows, TRIPLE), 0.05, 0.01, health, new_group())
    for u, i, j, weight, _ in rows:
        reference.mf_step(p, q, u, i, j, weight, 0.05, 0.01)
    np.testing.assert_allclose(users.data["values"], p, atol=1e-4)
    np.testing.assert_allclose(items.data["values"], q, atol=1e-4)
    assert health["steps"][0] == 500
    assert np.flatnonzero(items.changed).tolist() == list(range(20))
