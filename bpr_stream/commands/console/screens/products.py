"""The products' screens: a search, one product with its lists, and those that are hidden."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from bpr_stream.commands.console.cards import Card, card_of, cards_of
from bpr_stream.commands.console.pages import Fields, Page, Redirect, link, message, whole_number
from bpr_stream.commands.console.shop import Shop
from bpr_stream.commands.control import deliver
from bpr_stream.commands.explain.product import keys_by_kind, kinds_of
from bpr_stream.config.rules import MAIN
from bpr_stream.errors import RuleError
from bpr_stream.events.control import checked
from bpr_stream.events.fields import for_people, to_text
from bpr_stream.events.values import to_id
from bpr_stream.explain.history import hidden_of
from bpr_stream.explain.of_item import ItemExplainer
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query, rules_of
from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW, ControlOp
from bpr_stream.store.lists import ListStore, PublishedList
from bpr_stream.store.reach import count_lists

PAGE_SIZE = 24
SHOWN_ITEMS = 60  # of a list, which may have thousands
_SHOWN_VARIANTS = 24


class ShownList(NamedTuple):
    """One of a product's lists."""

    kind: str
    cards: list[Card]
    published: PublishedList | None  # None if Redis lacks it. The cards are then those of a list made now.
    error: str | None = None


def search(shop: Shop, fields: Fields) -> Page:
    text = fields.get("q", "")
    start = whole_number(fields, "start", 0)
    with shop.shards() as shards:
        lists = shards.first
        found = shop.index.find(lists.model, text, start, start + PAGE_SIZE)
        cards = cards_of(lists, lists.model.item_ids.at(found.rows.tolist()))
        hidden = len(lists.model.hidden.ids)
    return Page("products", {"text": text, "cards": cards, "hidden": hidden} | _paging(start, found.total))


def hidden(shop: Shop, fields: Fields) -> Page:
    start = whole_number(fields, "start", 0)
    with shop.shards() as shards:
        items = hidden_of(shards.first.model)
        cards = cards_of(shards.first, items[start : start + PAGE_SIZE])
    return Page("hidden", {"cards": cards, "hidden": len(items)} | _paging(start, len(items)))


def show(shop: Shop, fields: Fields) -> Page:
    item = to_id(fields.get("id", ""), "item")
    name = fields.get("list", MAIN)
    stored = shop.stored()
    with shop.shards() as shards:
        product = shards.first.model.product_of(item)
    keys = keys_by_kind(stored, product, name)
    published = dict(zip(keys, ListStore(shop.client, stored.keys).get_lists([*keys.values()]), strict=True))
    with shop.shards() as shards:
        lists = shards.first
        model = lists.model
        rules_of(model.settings.lists, name, "similar")
        row = model.item_ids.row(product)
        if row == NO_ROW and item not in model.hidden.ids:
            return message("There is no such product", f"No event and no catalogue has named {item}.", 404)
        notes: list[str] = []
        variants = model.catalogue.variants.of(row)
        variables = {
            "card": card_of(lists, item),
            "is_hidden_itself": item in model.hidden.ids,
            "product": card_of(lists, product),
            "variants": cards_of(lists, model.item_ids.at(variants[:_SHOWN_VARIANTS])),
            "variant_count": len(variants),
            "fields": _fields_of(model, item),
            "events": sum(_events_of(each.model, product) for each in shards.every),
            "lists": [] if row == NO_ROW else list(_lists_of(lists, product, name, published, notes)),
            "notes": notes,
            "name": name,
            "names": list_names(model, "similar", "together"),
        }
    counts = shop.list_counts.get(stored.name, lambda: count_lists(stored))
    return Page("product", variables | {"counts": counts, "now": time.time()})


def hide(shop: Shop, fields: Fields) -> Redirect:
    return _change(shop, fields, "hide")


def unhide(shop: Shop, fields: Fields) -> Redirect:
    return _change(shop, fields, "show")


def list_names(model: Model, *kinds: str) -> list[str]:
    """The main list, and the named ones that have keys of these kinds."""
    return [name for name, rules in model.settings.lists.rules.items() if not name or set(kinds) & set(rules.targets)]


def _change(shop: Shop, fields: Fields, action: str) -> Redirect:
    item = to_id(fields.get("id", ""), "item")
    settings = shop.stored().settings
    deliver(settings, [checked(ControlOp(action, item), settings.events.placeholders)], wait=False, timeout=0)
    is_hidden = action == "hide"
    is_done = shop.comes_true(lambda model: (item in model.hidden.ids) == is_hidden)
    done = "sent" if not is_done else "hidden" if is_hidden else "shown"
    if fields.get("back") == "hidden":
        return Redirect(link("/products/hidden", done=done))
    return Redirect(link("/products/one", id=item, done=done))


def _paging(start: int, count: int) -> dict[str, Any]:
    previous = max(0, start - PAGE_SIZE) if start else None
    following = start + PAGE_SIZE if start + PAGE_SIZE < count else None
    return {"count": count, "previous": previous, "following": following}


def _fields_of(model: Model, item: str) -> dict[str, str]:
    types = {name: each.type for name, each in model.catalogue.fields.items()}
    fields = for_people(model.catalogue.item(item), types)
    return {name: ", ".join(value) if isinstance(value, list) else to_text(value) for name, value in fields.items()}


def _events_of(model: Model, product: str) -> int:
    row = model.item_ids.row(product)
    return 0 if row == NO_ROW else int(model.items.data["count"][row])


def _lists_of(
    lists: Lists, product: str, name: str, published: dict[str, PublishedList | None], notes: list[str]
) -> Iterator[ShownList]:
    for kind in kinds_of(lists, name, notes):
        try:
            explainer = ItemExplainer(lists, Query([product], kind, name, now=time.time()))
        except RuleError as error:
            yield ShownList(kind, [], published[kind], str(error))
            continue
        found = published[kind]
        links = explainer.links(list(found.items if found else explainer.scores_now)[:SHOWN_ITEMS])
        yield ShownList(kind, [card_of(lists, each.item, each.phrase) for each in links], found)
