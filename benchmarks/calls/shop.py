"""A made-up shop's two exports, and the ids that the timed calls ask about."""

import csv
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.synthetic import GENRE_ITEMS, zipf

SETTINGS = {"lists.together": ["purchase"], "limits.max_users": 2_000_000, "limits.max_items": 2_000_000}
Timings = Iterator[tuple[str, float]]  # a name, and its seconds

_VISIT_EVENTS = 3
_WORDS = ("steel", "oak", "linen", "wool", "travel", "garden", "classic", "light", "blue", "red", "small", "large")
_THINGS = ("mug", "lamp", "tent", "chair", "brush", "kettle", "jacket", "basket", "rug", "clock", "spade")
_BRANDS = 200


class Shop:
    """Each user makes one visit in one genre. A fifth of the visits are orders."""

    def __init__(self, size: int, folder: Path) -> None:
        random = np.random.default_rng(size)
        self.size = size
        self.folder = folder
        genres = random.choice(size // GENRE_ITEMS, size, p=zipf(size // GENRE_ITEMS, 0.6))
        ranks = random.choice(GENRE_ITEMS, (size, _VISIT_EVENTS), p=zipf(GENRE_ITEMS, 0.9))
        chosen = genres[:, None] * GENRE_ITEMS + ranks
        types = random.choice(["view", "purchase"], size, p=[0.8, 0.2]).tolist()
        start = int(time.time()) - size // 10 - 60
        self.events = self.write(
            "events.csv",
            ("user", "item", "event", "timestamp"),
            ((f"u{u}", f"i{i}", types[u], start + u // 10) for u, items in enumerate(chosen.tolist()) for i in items),
        )
        self.catalogue = self.write(
            "items.csv", list(self.item_fields(0)), (self.item_fields(i).values() for i in range(size))
        )
        self._users = itertools.cycle(random.permutation(size).tolist())
        self._items = itertools.cycle(random.permutation(chosen[:, 0]).tolist())

    def write(self, name: str, header, rows) -> Path:
        path = self.folder / name
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(itertools.chain([header], rows))
        return path

    def first_rows(self, path: Path, count: int) -> Path:
        with path.open() as file:
            rows = csv.reader(file)
            return self.write(f"first-{path.name}", next(rows), itertools.islice(rows, count))

    def item_fields(self, i: int) -> dict:
        title = f"{_WORDS[i % len(_WORDS)]} {_THINGS[i % len(_THINGS)]} {i}"
        category = f"c{i // GENRE_ITEMS}"
        return {"item": f"i{i}", "title": title, "category": category, "brand": f"b{i % _BRANDS}", "price": 1 + i % 97}

    def user(self) -> str:
        return f"u{next(self._users)}"

    def item(self) -> str:
        """Items are drawn as often as they are chosen."""
        return f"i{next(self._items)}"

    def users(self, count: int) -> list[str]:
        return [self.user() for _ in range(count)]

    def items(self, count: int) -> list[str]:
        return [self.item() for _ in range(count)]


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call: Callable[[], object], budget_seconds: float = 0.5) -> float:
    """The first call, which may load a kernel or fill a cache, is left out. At least three more are made."""
    call()
    taken = []
    while len(taken) < 3 or (sum(taken) < budget_seconds and len(taken) < 200):
        taken.append(seconds_of(call))
    return statistics.median(taken)
