"""Messages about the rows of a site, and a plain count of them that shares no code with `report`."""

import random
from collections import Counter, defaultdict

from tests.support.orders import order, track

DAY_MS = 86_400_000


def shown(user, row, *items, **more):
    return track(user, "Product List Viewed", *(items or ["mug", "jam"]), list_id=row, **more)


def click(user, row, item="mug", event="Product Clicked", **more):
    message = track(user, event, list_id=row, product_id=item, **more)
    del message["properties"]["products"]
    return message


def line(item, price, quantity=None):
    return {"product_id": item, "price": price, "quantity": quantity}


def at(time_ms, message):
    return message | {"timestamp": time_ms}


def shop_messages(count, end_ms, seed=0, days=20):
    """In the order of their times, which all differ. Some are sent twice."""
    rng = random.Random(seed)
    items = [f"item-{number}" for number in range(12)]
    messages = []
    for number, time_ms in enumerate(sorted(rng.sample(range(end_ms - days * DAY_MS, end_ms), count))):
        user = f"user-{rng.randrange(count // 40)}"
        row = rng.choice(["home", "home", "similar", "cart"])
        lines = [line(item, rng.randrange(1, 200) / 4, rng.randint(1, 3)) for item in rng.sample(items, 3)]
        choices = [
            shown(user, row, *rng.sample(items, 4), message_id=f"m{number}"),
            click(user, row, rng.choice(items), message_id=f"m{number}"),
            order(user, f"o{number}", 999, *lines[: rng.randint(1, 3)]),
        ]
        messages += [at(time_ms, rng.choices(choices, [4, 4, 1])[0])] * rng.choices([1, 2], [19, 1])[0]
    return messages


def plain_count(messages):
    """What `report --json` should give as `rows`, for those of `shop_messages`."""
    rows = defaultdict(lambda: {"views": 0, "clicks": 0, "orders": 0, "revenue": 0})
    last_clicks = {}
    for time_ms, message in sorted({each["timestamp"]: each for each in messages}.items()):
        properties = message["properties"]
        if message["event"] == "Product List Viewed":
            rows[properties["list_id"]]["views"] += 1
        elif message["event"] == "Product Clicked":
            rows[properties["list_id"]]["clicks"] += 1
            last_clicks[message["userId"], properties["product_id"]] = time_ms, properties["list_id"]
        else:
            revenues = Counter()
            for each in properties["products"]:
                clicked_ms, row = last_clicks.get((message["userId"], each["product_id"]), (0, None))
                if time_ms - clicked_ms <= 7 * DAY_MS:
                    revenues[row] += each["price"] * each["quantity"]
            for row, revenue in revenues.items():
                rows[row]["orders"] += 1
                rows[row]["revenue"] += revenue
    return dict(rows)
