"""The trending list favours popular items, whatever a young model has been taught."""

import random

from bpr_stream import Recommender


def launch(seed):
    """Twelve items have even demand, until a new one takes every click."""
    chance = random.Random(seed)
    events = [(f"u{n}", f"sku-{item}") for n in range(300) for item in chance.sample(range(12), 3)]
    events += [(f"u{n}", "new") for n in range(100)]
    events += [(user, "new") for n in range(50) for user in (f"newcomer{n}", f"u{n}")]
    return zip(*events, strict=True)


def test_an_item_that_takes_every_click_leads_the_trending_list():
    for seed in range(40):
        model = Recommender()
        model.learn(*launch(seed))
        assert model.recommend("unknown")[0][0] == "new", seed
