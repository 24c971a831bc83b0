"""Times each method of `Recommender`."""

import itertools
from pathlib import Path

import numpy as np

from benchmarks.calls.shop import Shop, Timings, median_seconds
from bpr_stream import Recommender

ROWS = [{"kind": "together"}, {"kind": "similar"}, {"kind": "user"}]


def timings(shop: Shop, backup: Path, redis_url: str) -> Timings:
    model = Recommender.load(backup)
    numbers = itertools.count()
    thousand = [f"i{i}" for i in np.random.default_rng(0).permutation(shop.size)[:1000]]

    def learn_singly() -> None:
        for _ in range(1000):
            model.learn([shop.user()], [shop.item()], ["view"])
        model.recommend(None)

    def then_ask(change):
        return lambda: (change(), model.recommend(shop.user()))

    def hide_the_first() -> None:
        (item, _), *_ = model.recommend(None)
        model.hide(item)
        model.recommend(shop.user())
        model.show(item)

    calls = {
        "`recommend`": lambda: model.recommend(shop.user()),
        "`recommend`, a newcomer": lambda: model.recommend(None),
        "`recommend`, `n=50`": lambda: model.recommend(shop.user(), 50),
        "`recommend`, `n=200`": lambda: model.recommend(shop.user(), 200),
        "`recommend`, the same broad `where`": lambda: model.recommend(shop.user(), where={"price": {"max": 60}}),
        "`recommend`, a new broad `where`": lambda: model.recommend(
            shop.user(), where={"price": {"max": 50 + next(numbers) / 1000}}
        ),
        "`recommend`, a new category": lambda: model.recommend(
            shop.user(), where={"category": f"c{shop.item()[1:-2] or 0}"}
        ),
        "`recommend`, a visit of 5 `items`": lambda: model.recommend(shop.user(), items=shop.items(5)),
        "`recommend`, `among` 1,000": lambda: model.recommend(shop.user(), among=thousand),
        "`recommend`, `exclude` 100": lambda: model.recommend(shop.user(), exclude=thousand[:100]),
        "`recommend_many`, 1,000 users": lambda: model.recommend_many(shop.users(1000)),
        "`similar`": lambda: model.similar(shop.item()),
        "`together`": lambda: model.together(shop.items(3)),
        "`page` of three rows": lambda: model.page(shop.user(), item=shop.item(), rows=ROWS, fields=["title"]),
        "`learn`, 1,000 events at once": then_ask(
            lambda: model.learn(shop.users(1000), shop.items(1000), ["view"] * 1000)
        ),
        "`learn`, 1,000 events singly": learn_singly,
        "`learn` one event, then ask": then_ask(lambda: model.learn([shop.user()], [shop.item()], ["view"])),
        "`replay`, 1,000 steps": lambda: model.replay(1000),
        "`shown`, 20 items": lambda: model.shown(shop.user(), shop.items(20)),
        "`update_items` one, then ask": then_ask(
            lambda: model.update_items([shop.item_fields(int(shop.item()[1:])) | {"price": next(numbers)}])
        ),
        "`remove_items` one, then ask": then_ask(lambda: model.remove_items(shop.item())),
        "`hide` the first item, ask, `show`": hide_the_first,
        "`merge`": lambda: model.merge(shop.user(), shop.user()),
        "`erase`": lambda: model.erase(shop.user()),
        "`item_vectors`": model.item_vectors,
        "`user_vectors`": model.user_vectors,
        "`save`": lambda: model.save(shop.folder / "saved.bpr"),
        "`load`": lambda: Recommender.load(backup),
        "`from_redis`": lambda: Recommender.from_redis(redis_url),
    }
    for name, call in calls.items():
        yield name, median_seconds(call)
