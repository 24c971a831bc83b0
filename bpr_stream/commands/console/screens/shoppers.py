"""The shoppers' screens: one shopper's history and lists, their erasure, and a test shopper."""

import time

import numpy as np

from bpr_stream.commands.console.cards import card_of, cards_of
from bpr_stream.commands.console.pages import Fields, Page, Redirect, link
from bpr_stream.commands.console.samples import some_shoppers
from bpr_stream.commands.console.screens.products import SHOWN_ITEMS, list_names
from bpr_stream.commands.console.shop import Shop
from bpr_stream.commands.control import deliver
from bpr_stream.commands.explain.listing import ListedItem, listing_of, read_list
from bpr_stream.config.rules import MAIN
from bpr_stream.events.control import checked
from bpr_stream.events.values import to_id
from bpr_stream.explain.history import account_of, aliases_of, history_of
from bpr_stream.lists.query import rules_of
from bpr_stream.lists.query_fields import to_query
from bpr_stream.records import ControlOp

_SHOWN_EVENTS = 100
_FOUND_ITEMS = 12
_TEST_CLICKS = 30  # they travel in the address, and an id may take 768 bytes there
_ERASING_SECONDS = 120


def find(shop: Shop, fields: Fields) -> Page:
    with shop.shards() as shards:
        count = sum(each.model.user_count for each in shards.every)
    return Page("shoppers", {"count": count})


def pick(shop: Shop, fields: Fields) -> Redirect:
    with shop.shards() as shards:
        found = some_shoppers(shards, 1, np.random.default_rng())
    return Redirect(link("/shoppers/one", id=found[0]) if found else "/shoppers")


def show(shop: Shop, fields: Fields) -> Page:
    user = to_id(fields.get("id", ""), "user")
    name = fields.get("list", MAIN)
    stored = shop.stored()
    rules_of(stored.settings.lists, name, "user")
    read = read_list(stored, user, name, None)  # first, so that the model has every event that the list has
    notes: list[str] = []
    with shop.shards() as shards:
        lists = shards.of_user(user)
        listing = listing_of(stored, lists, user, name, None, read, notes, SHOWN_ITEMS)
        person = listing.person
        history = [each for each in history_of(person.model, person.row) if each.item][:_SHOWN_EVENTS]
        items = listing.list.items if listing.list else []
        variables = {
            "user": user,
            "events": person.events,
            "last_event_at": person.last_event_at if person.events else None,
            "aliases": aliases_of(lists.model, account_of(lists.model, user)),
            "history": [card_of(lists, each.item or "", "disliked" if each.disliked else None) for each in history],
            "list": listing.list,
            "market": listing.market,
            "cards": [card_of(lists, each.item, _reason(each)) for each in items],
            "names": list_names(lists.model, "user"),
        }
    return Page("shopper", variables | {"name": name, "notes": notes, "now": time.time()})


def erase(shop: Shop, fields: Fields) -> Redirect:
    settings = shop.stored().settings
    op = checked(ControlOp("erase", to_id(fields.get("id", ""), "user")), settings.events.placeholders)
    deliver(settings, [op], wait=True, timeout=_ERASING_SECONDS)
    return Redirect(link("/shoppers", done="erased"))


def test(shop: Shop, fields: Fields) -> Page:
    """The clicks are a visit that the address holds. No event is sent, so the model learns nothing."""
    clicks = fields.getlist("click")[-_TEST_CLICKS:]
    name = fields.get("list", MAIN)
    text = fields.get("q", "")
    now = time.time()
    with shop.shards() as shards:
        lists = shards.first
        (answer,) = shards.answer(to_query("user", now, items=clicks, list=name))
        (earlier,) = shards.answer(to_query("user", now, items=clicks[:-1], list=name))
        found = shop.index.find(lists.model, text, 0, _FOUND_ITEMS).rows.tolist() if text else []
        cards = [
            card_of(lists, item, None if item in earlier.items else "New since the last click")
            for item in answer.items[:SHOWN_ITEMS]
        ]
        variables = {
            "clicked": cards_of(lists, clicks),
            "cards": cards,
            "found": cards_of(lists, lists.model.item_ids.at(found)),
            "names": list_names(lists.model, "user"),
        }
    return Page("test_shopper", variables | {"clicks": clicks, "name": name, "text": text})


def _reason(listed: ListedItem) -> str | None:
    if listed.obstacles:
        return f"about to leave the list: {listed.obstacles[0].text}"
    return listed.phrase
