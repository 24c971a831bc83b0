"""Generates the demo's items, and seeded events: invented shoppers who browse their favourite departments."""

import itertools
import math
import time
import zlib
from collections.abc import Iterator
from threading import Event
from typing import Any

import numpy as np

from bpr_stream.records import FieldType, RawEvents

DEPARTMENTS = {
    "camping": "tent stove lantern hammock compass",
    "coffee": "grinder kettle beans dripper mug",
    "running": "shoes socks watch shorts vest",
    "baking": "whisk tin flour apron scale",
    "garden": "spade seeds hose gloves shears",
    "music": "guitar strings capo tuner amp",
    "cycling": "helmet pump saddle bell chain",
    "painting": "brush easel canvas palette ink",
}
SHOP_TYPES: dict[str, FieldType] = {
    "item": "tags",
    "title": "text",
    "category": "tags",
    "brand": "tags",
    "price": "number",
    "in_stock": "boolean",
}
_MODELS = 10
_FAVOURITE_SHARE = 0.85
_VISIT_EVENTS = 5
_START_US = 1_772_323_200 * 10**6
_SHOPPERS = 3000
_COHORTS = 32
_BATCHES_PER_SECOND = 50
_BRANDS = ("Alder", "Brook", "Cairn", "Dune", "Ember")


def shop_item(item: str, in_stock: bool = True) -> dict[str, Any]:
    department, _, product = item.partition("/")
    title = f"{department.title()} {product.replace('-', ' ')}"
    draw = zlib.crc32(item.encode())
    brand = _BRANDS[draw % len(_BRANDS)]
    price = round(5 + draw // len(_BRANDS) % 90 - 0.05, 2)
    return {"item": item, "title": title, "category": department, "brand": brand, "price": price, "in_stock": in_stock}


def shop_item_ids() -> list[list[str]]:
    """By department, the most popular first."""
    return [
        [f"{department}/{product}-{number + 1}" for number in range(_MODELS) for product in products.split()]
        for department, products in DEPARTMENTS.items()
    ]


def shop_events(count: int = 50_000, shoppers: int = _SHOPPERS, seed: int = 0, first_shopper: int = 0) -> RawEvents:
    random = np.random.default_rng(seed)
    catalogue = np.array(shop_item_ids())
    favourites = random.integers(len(DEPARTMENTS), size=shoppers)

    # A visit stays in one department, and its clicks mingle with those of the visits around it.
    visitors = random.integers(shoppers, size=count // _VISIT_EVENTS + 1)
    stays = random.random(len(visitors)) < _FAVOURITE_SHARE
    departments = np.where(stays, favourites[visitors], random.integers(len(DEPARTMENTS), size=len(visitors)))
    visits = np.argsort(np.arange(count) + random.uniform(0, 200, count)) // _VISIT_EVENTS
    popularity = 1 / np.arange(3, 3 + catalogue.shape[1])
    products = random.choice(catalogue.shape[1], count, p=popularity / popularity.sum())

    users = [f"shopper-{first_shopper + number}" for number in visitors[visits].tolist()]
    items = catalogue[departments[visits], products].tolist()
    return RawEvents(users, items, ["click"] * count, _START_US + np.arange(count) * 10**6)


def endless_shop(batch_events: int, seed: int) -> Iterator[RawEvents]:
    """Endless events from rotating cohorts of shoppers.

    A single cohort would soon have had every item. Old cohorts come back, which bounds the number of users.
    """
    for number in itertools.count(seed):
        events = shop_events(seed=number, first_shopper=number % _COHORTS * _SHOPPERS)
        for start in range(0, len(events), batch_events):
            yield events[start : start + batch_events]


def shop_traffic(events_per_second: float, stop: Event) -> Iterator[RawEvents]:
    """Yield clicks at this rate until `stop`. Time that the caller loses is not made up in a burst.

    Their times are invented, so send them without.
    """
    due_at = time.monotonic()
    # Seeded by the clock, so that a restart does not repeat the same shoppers' clicks.
    for events in endless_shop(math.ceil(events_per_second / _BATCHES_PER_SECOND), seed=int(time.time())):
        if stop.wait(due_at - time.monotonic()):
            return
        yield events
        due_at = max(due_at + len(events) / events_per_second, time.monotonic())
