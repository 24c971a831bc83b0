"""Titles are read from the catalogue's pages and from the feed."""

import math

import pytest
import redis

from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.keys import Keys
from bpr_stream.store.manifest import CATALOGUE, FACTS
from bpr_stream.store.stored_titles import LargeCatalogueError, stored_titles
from tests.support.fixture import restore
from tests.support.models import stream
from tests.support.published import stock
from tests.support.stored import Stored


def test_titles_are_read_from_the_catalogues_own_pages(redis_url):
    stored = Stored(redis_url)
    stock(stored, [{"item": f"i{k}", "title": f"{k:>300}"} for k in range(10_000)])
    for seed in range(3):
        stored.learn(*stream(200, seed=seed))
        stored.commit()
    layers = stored.checkpoints.head().manifest.layers
    assert (len(layers), layers[0].pages[CATALOGUE] > 2) == (3, True)
    stored.client.delete(*stored.client.keys(f"*:{FACTS}:*"))
    assert stored_titles(stored.checkpoints, ["i7", "i9999"], math.inf) == {"i7": f"{7:>300}", "i9999": f"{9999:>300}"}


def test_titles_are_found_in_a_format_whose_dumps_span_pages(redis_url):
    restore(client := redis.Redis.from_url(redis_url), 4, "-site")
    assert stored_titles(Checkpoints(client, Keys(Settings())), ["i70", "i1"], math.inf) == {"i70": "Item 70"}


def test_titles_follow_deltas_the_feed_and_reused_rows(redis_url):
    stored = Stored(redis_url, {"limits": {"max_items": 200}})
    wanted = ["a", "b", "c", "d", "e", "i0", "unmet"]

    def titles(most_bytes=math.inf):
        return stored_titles(stored.checkpoints, wanted, most_bytes)

    assert titles() == {}
    stored.learn(*stream(1000))
    stored.commit()
    assert titles(most_bytes=0) == {}  # with no catalogue, the ids are not read
    stock(stored, [{"item": "a", "title": "A", "name": "no"}, {"item": "b", "name": "B"}, {"item": "c", "price": 1}])
    assert titles() == {"a": "A", "b": "B"}
    stored.commit()
    stock(stored, [{"item": "a", "title": "A2"}, {"item": "d", "title": 7}], removed=["b"])
    stored.feed(["u"] * 400, [f"passing{k}" for k in range(400)])
    assert "b" not in stored.state.model.item_ids
    stock(stored, [{"item": item, "title": "other"} for item in stored.state.model.item_ids.texts if "passing" in item])
    for _ in range(2):
        assert titles() == {"a": "A2", "d": "7"}
        stored.commit()
    with pytest.raises(LargeCatalogueError):
        titles(most_bytes=100)
