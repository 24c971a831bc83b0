"""Invents what the demo's shoppers do with the rows that they are shown: views, clicks and orders."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bpr_stream.demo.shop import shop_events, shop_item, shop_item_ids
from bpr_stream.text.times import to_iso

Message = dict[str, Any]

# What the messages mean, and the lists that the console then has to show.
SETTINGS = {
    "events.list": "row",
    "events.impressions": ["seen"],
    "events.sales": ["buy"],
    "events.value": "total",
    "lists.together": ["buy"],
}
BUY_AGAIN = {"buy-again": {"had": ["buy"], "for": ["user"]}}

PERSONAL_ROW = "Picked for you"
_ROWS = {PERSONAL_ROW: 0.5, "Similar products": 0.3, "Bought together": 0.2}  # with their shares of the views
_ATTENTION = (0.5, 0.35, 0.25, 0.15)  # how likely a shopper is to notice each of a list's first items
_ORDER_SHARE = 0.12  # of the clicks in a row
_WEEK_VISITS = 5000
_WEEK_SECONDS = 7 * 86400


def visit(user: str, viewed: str, row: str, listed: Sequence[str], random: np.random.Generator) -> Iterator[Message]:
    """The shopper sees a row, and clicks the first item of the viewed one's department that they notice.

    Now and then they order both.
    """
    if not listed:
        return
    yield {"user": user, "item": listed[0], "event": "seen", "row": row}
    noticed = (each for each, chance in zip(listed, _ATTENTION, strict=False) if random.random() < chance)
    chosen = next((each for each in noticed if each.partition("/")[0] == viewed.partition("/")[0]), None)
    if chosen:
        yield {"user": user, "item": chosen, "event": "click", "row": row}
        for item in dict.fromkeys([viewed, chosen]) if random.random() < _ORDER_SHARE else ():
            yield {"user": user, "item": item, "event": "buy", "total": shop_item(item)["price"]}


def past_week(now: float) -> list[Message]:
    """Visits of the shop's first shoppers, oldest first, so that the results have days to show."""
    random = np.random.default_rng(0)
    events = shop_events()[-_WEEK_VISITS:]
    departments = {items[0].partition("/")[0]: items for items in shop_item_ids()}
    every = [item for items in departments.values() for item in items]
    times = now - _WEEK_SECONDS * np.sort(random.random(len(events)) ** 1.2)[::-1]  # the shop is growing
    rows = random.choice(list(_ROWS), len(events), p=list(_ROWS.values())).tolist()
    messages = []
    for user, viewed, row, time in zip(events.users, events.items, rows, times.tolist(), strict=True):
        listed = [random.choice(departments[viewed.partition("/")[0]][:20]), *random.choice(every, 3)]
        messages += dated(visit(user, viewed, row, list(map(str, random.permutation(listed))), random), time)
    return messages


def dated(messages: Iterator[Message], time: float) -> list[Message]:
    """The lines of an order share one time, which is just after that of the click."""
    return [each | {"timestamp": to_iso(int(time * 10**6) + 1000 * (each["event"] == "buy"))} for each in messages]
