import numpy as np

from bpr_stream import Recommender


def test_similar_items_are_those_that_the_same_users_choose():
    random, model = np.random.default_rng(0), Recommender({"lists": {"repeats": True}})
    users = random.integers(1500, size=6000)
    items = [f"{user % 10}/{k}" for user, k in zip(users, random.integers(8, size=len(users)), strict=True)]
    model.learn([f"u{user}" for user in users], items)
    for shelf in range(10):
        assert {item for item, _ in model.similar(f"{shelf}/0", 7)} == {f"{shelf}/{k}" for k in range(1, 8)}
