"""A small seeded catalogue for the items of `stream`, and a plain twin of the rules."""

from collections import Counter

import numpy as np

from bpr_stream import Recommender
from tests.support.models import stream

NOW = 1_800_000_000
DAY = 86_400
COUNTRIES = ["DE", "FR", "US"]


def catalogue(count=400, seed=0):
    random = np.random.default_rng(seed)
    return [
        {
            "item": f"i{k}",
            "title": f"Item number {k}",
            "category": [f"top{k % 4}", f"sub{k % 12}"],
            "price": round(float(random.uniform(1, 100)), 2),
            "in_stock": bool(random.random() < 0.7),
            "countries": [each for each in COUNTRIES if random.random() < 0.6],
            "created_at": NOW - int(random.integers(100 * DAY)),
        }
        | ({"family": f"f{k // 8}"} if k % 5 else {})
        | ({"promoted": True} if k % 37 == 36 else {})
        for k in range(count)
    ]


def shop(lists=None, kind="context", items=400, events=4000, **sections):
    """A trained model, and its catalogue by id. A quarter of the items have no event."""
    model = Recommender({"model": {"kind": kind}, "lists": lists or {}, **sections})
    model.update_items(fields := catalogue(items))
    model.learn(*stream(events, users=100, items=items * 3 // 4))
    return model, {item["item"]: item for item in fields}


def values(item, field):
    value = item.get(field)
    return [] if value is None else value if isinstance(value, list) else [value]


def passes(item, where, now=NOW):
    def holds(own, operator, wanted):
        if operator in ("any", "not"):
            return bool(set(own) & set(wanted if isinstance(wanted, list) else [wanted])) == (operator == "any")
        low, high = {"min": (wanted, np.inf), "max": (-np.inf, wanted), "within_days": (now - wanted * DAY, now)}[
            operator
        ]
        return any(low <= value <= high for value in own)

    tables = {field: wanted if isinstance(wanted, dict) else {"any": wanted} for field, wanted in where.items()}
    return all(holds(values(item, field), *pair) for field, table in tables.items() for pair in table.items())


def within_caps(items, max_per):
    counts = Counter((field, value) for item in items for field in max_per for value in values(item, field))
    return all(count <= max_per[field] for (field, _), count in counts.items())


def ids(scored):
    return [item for item, _ in scored]


PHONES = 6


def orders(count, seed=0):
    """Users, items, types and order numbers. Shoppers compare phones, and buy one with its case and a snack."""
    random, rows = np.random.default_rng(seed), []
    for order in range(1, count + 1):
        user, phone = f"u{random.integers(50)}", random.integers(PHONES)
        rows += [(user, f"phone{(phone + k) % PHONES}", "view", order) for k in (1, 2, 0)]
        bought = [f"phone{phone}", f"case{phone}", f"snack{random.integers(40)}"]
        rows += [(user, str(item), "purchase", order) for item in random.permutation(bought)]
    return [list(column) for column in zip(*rows, strict=True)]
