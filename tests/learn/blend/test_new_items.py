"""How many clicks a new item needs before it is in a list of ten. The bounds guard today's figures."""

import numpy as np
import pytest

from bpr_stream import Recommender
from bpr_stream.demo.shop import DEPARTMENTS, shop_events

pytestmark = pytest.mark.long

LAUNCH, EVENTS, STEP_EVENTS = 60_000, 80_000, 20


def steady_shop(seed):
    """The new item takes 15% of one department's clicks, a little more than its best seller had."""
    shop, random = shop_events(EVENTS, seed=seed), np.random.default_rng(seed)
    is_new = np.char.startswith(shop.items, list(DEPARTMENTS)[seed]) & (random.random(EVENTS) < 0.15)
    return shop.users, shop.items, is_new


def news_site(seed):
    """A story breaks every 100 events and fades within a few thousand. The new one takes 5% of all clicks."""
    random = np.random.default_rng(seed)
    stories = np.arange(EVENTS) // 100 - random.exponential(20, EVENTS).astype(int)
    return random.integers(20_000, size=EVENTS).astype(str).tolist(), stories.astype(str), random.random(EVENTS) < 0.05


def clicks_until_listed(users, items, is_new, trending):
    """In the trending list, or else in that of any known user among the next few events."""
    items = np.where(is_new & (np.arange(EVENTS) >= LAUNCH), "new", items).tolist()
    model, known = Recommender(), set(users[:LAUNCH])
    model.learn(users[:LAUNCH], items[:LAUNCH])
    for start in range(LAUNCH, EVENTS, STEP_EVENTS):
        part = slice(start, start + STEP_EVENTS)
        asking = ["unknown"] if trending else known.intersection(users[part])
        if any("new" in dict(found) for found in model.recommend_many(asking)):
            return items[:start].count("new")
        model.learn(users[part], items[part])
    return np.inf


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("site", "clicks"), [(steady_shop, 50), (news_site, 40)])
def test_a_new_item_soon_reaches_personal_lists(site, clicks, seed):
    """The shop has never had a new item, so its blend has learned to trust lasting popularity."""
    assert 1 <= clicks_until_listed(*site(seed), trending=False) <= clicks


@pytest.mark.parametrize("seed", range(2))
def test_a_new_item_soon_trends_where_items_turn_over(seed):
    assert 1 <= clicks_until_listed(*news_site(seed), trending=True) <= 40
