"""Explains the lists that Redis holds for an item, by an up-to-date replica of shard 0, which writes them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from bpr_stream.commands.explain.explanation import titles_of
from bpr_stream.config.rules import MAIN
from bpr_stream.errors import InputError
from bpr_stream.explain.kept_out import ItemStatus
from bpr_stream.explain.of_item import ItemExplainer, Link
from bpr_stream.lists.make import Lists
from bpr_stream.lists.of_items import has_baskets
from bpr_stream.lists.query import Kind, Query, rules_of
from bpr_stream.records import NO_ROW
from bpr_stream.store.lists import ListStore, PublishedList
from bpr_stream.store.stored_model import StoredModel

_KINDS: tuple[Kind, ...] = ("similar", "together")


@dataclass(frozen=True, slots=True)
class ProductList:
    """One list of an item, with a reason for each of its items."""

    key: str
    updated_at: float | None  # None if Redis lacks the key. The items are then those of a list made now.
    items: list[Link]
    kept_out: list[ItemStatus]  # the items that it would have with no rules
    asked: list[ItemStatus]


@dataclass(frozen=True, slots=True)
class ProductExplanation:
    """All that `explain --product` says. `--json` prints these fields."""

    item: str
    product: str  # the item itself, unless it is a variant
    model: str
    events: int
    hidden: bool
    list_name: str | None
    lists: dict[str, ProductList]  # by kind
    notes: list[str]
    titles: dict[str, str]  # of the items that are named anywhere here, by id


def explain_product(
    stored: StoredModel, item_id: str, name: str = MAIN, asked: Sequence[str] = ()
) -> ProductExplanation:
    """Raises InputError for an item that the model lacks, and RuleError for rules that do not suit the catalogue."""
    rules_of(stored.settings.lists, name, "similar")  # an unknown list is refused before the model is loaded
    notes: list[str] = []
    model = stored.load(0, notes).model
    product = model.product_of(item_id)
    row = model.item_ids.row(product)
    if row == NO_ROW:
        raise InputError(f"The model {stored.name!r} has no item {item_id!r}, from an event or from the catalogue.")
    lists = Lists(model)
    asked = list(dict.fromkeys(map(model.product_of, asked)))
    keys = keys_by_kind(stored, product, name)
    explained = {}
    named = [product, *asked]
    for kind in kinds_of(lists, name, notes):
        (published,) = ListStore(stored.client, stored.keys).get_lists([keys[kind]])
        if published and published.model != stored.name:
            notes.append(
                f"The model {published.model!r} made {keys[kind]}, but the reasons are those of {stored.name!r}."
            )
        explainer = ItemExplainer(lists, Query([product], kind, name, now=time.time()))
        found = _explained(explainer, keys[kind], published, asked)
        named += [each.item for each in found.items] + [each.item for each in found.kept_out]
        explained[str(kind)] = found
    return ProductExplanation(
        item=item_id,
        product=product,
        model=stored.name,
        events=int(model.items.data["count"][row]),
        hidden=lists.eligibility.is_hidden(product),
        list_name=name or None,
        lists=explained,
        notes=notes,
        titles=titles_of(model, named),
    )


def keys_by_kind(stored: StoredModel, product: str, name: str) -> dict[str, str]:
    return {"similar": stored.keys.similar(product, name), "together": stored.keys.together(product, name)}


def kinds_of(lists: Lists, name: str, notes: list[str]) -> list[Kind]:
    """A named list is explained for the kinds in its `for`, or for both if it has neither."""
    targets = lists.model.settings.lists.rules[name].targets if name else ()
    kinds = [kind for kind in _KINDS if kind in targets] or list(_KINDS)
    if "together" in kinds and not has_baskets(lists.model):
        notes.append("lists.together is empty, so nothing is known of what is bought together.")
        kinds.remove("together")
    return kinds


def _explained(explainer: ItemExplainer, key: str, published: PublishedList | None, asked: list[str]) -> ProductList:
    listed = list(published.items if published else explainer.scores_now)
    kept_out = explainer.kept_out()
    return ProductList(
        key=key,
        updated_at=published.updated_at if published else None,
        items=explainer.links(listed),
        kept_out=kept_out.by_rules(listed),
        asked=[kept_out.status_of(item, listed) for item in asked],
    )
