import numpy as np

from bpr_stream import Recommender


def test_similar_items_are_those_that_the_same_users_choose():
    random, model = np.random.default_rng(0), Recommender({"lists": {"repeats": True}})
    users = random.integers(1500, size=6000)
    items = [f"{user % 10}/{k}" for user, k in zip(users, random.integers(8, size=len(users)), strict=True)]
    model.learn([f"u{user}" for user in users], items)
    for shelf in range(10):
        assert {item for item, _ in model.similar(f"{shelf}/0", 7)} == {f"{shelf}/{k}" for k in range(1, 8)}


def test_an_item_with_few_events_or_none_gets_items_that_share_its_attributes():
    random, model = np.random.default_rng(0), Recommender()
    model.update_items({"item": f"i{k}", "brand": f"b{k % 20}"} for k in range(220))
    # Brands say nothing of these users' taste, so the blend alone would not use them.
    model.learn(
        [f"u{user}" for user in random.integers(1500, size=6000)], [f"i{k}" for k in random.integers(200, size=6000)]
    )
    model.learn(["u1"], ["i201"])
    for k in 200, 201:
        assert [int(item[1:]) % 20 for item, _ in model.similar(f"i{k}", 5)].count(
            k % 20
        ) >= 4  # one may be a neighbour
