"""Boards that are filled from the front runners are those that a pass over all items gives."""

import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.lists.front_runners import FrontRunners
from bpr_stream.model.leaders import LEADERS, NO_BOOSTS, fill_boards

ITEMS = 60_000


def click(model, random, count):
    items = (ITEMS * random.random(count) ** 2).astype(int)
    model.learn([f"u{k}" for k in random.integers(20_000, size=count)], [f"i{k}" for k in items])
    model.recommend(None)


@pytest.fixture(scope="module")
def model():
    model = Recommender()
    click(model, np.random.default_rng(0), 150_000)
    return model


def exact_boards(items, allowed, boosts):
    boards = np.zeros(1, LEADERS)
    fill_boards(boards, items, np.flatnonzero(allowed).astype(np.int32), boosts)
    return boards


def test_boards_are_exact_or_refused_while_events_come(model):
    random = np.random.default_rng(1)
    front_runners = FrontRunners(model._model)
    filled = []
    for step in range(24):
        click(model, random, 2000)
        if step == 20:
            model._model.item_events.reset()
        items = model._model.items.data
        allowed = random.random(len(items)) < random.uniform(0.6, 1)
        boosts = random.normal(0, 0.1 * step, len(items)).astype(np.float32) if step % 2 else NO_BOOSTS
        boards = np.zeros(1, LEADERS)
        filled.append(front_runners.fill(boards, allowed, boosts))
        if filled[-1]:
            assert (boards["keys"] == exact_boards(items, allowed, boosts)["keys"]).all()
    assert all(filled[::2])
    assert not filled[-1]
