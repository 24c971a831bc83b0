"""Gives the list that Redis holds for a user, with a reason for each item. `explain` and the console show it."""

import time
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import msgspec
import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.errors import RuleError, StoredModelError
from bpr_stream.explain.history import (
    Person,
    account_of,
    person_in,
)
from bpr_stream.explain.reasons import Explainer, Reason, explainer_of
from bpr_stream.lists.conditions import check_rules
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query
from bpr_stream.model.markets import NO_MARKET, hash_of
from bpr_stream.model.model import Model
from bpr_stream.records import HOLDOUT, NO_ROW, REPEAT_ONLY
from bpr_stream.store.lists import ListStore, PublishedList
from bpr_stream.store.stored_model import StoredModel


@dataclass(slots=True, kw_only=True)
class ListedItem(Reason):
    """One item of the list in Redis, with its reason."""

    item: str
    score: float  # as it stands in Redis


@dataclass(frozen=True, slots=True)
class ExplainedList:
    """The list in Redis, with a reason for each item."""

    source: str
    model: str
    updated_at: float
    age_seconds: float
    items: list[ListedItem]
    key: str  # in Redis
    experiment: str | None
    arm: str | None


class Read(NamedTuple):
    """The list that an application would read, and its key."""

    key: str
    list: PublishedList


class Listing(NamedTuple):
    """One user's list, and what its reasons go by."""

    list: ExplainedList | None
    explainer: Explainer
    person: Person
    rules: Rules
    market: str | None  # if the list has `match`
    is_held_out: bool


def read_list(stored: StoredModel, user_id: str, name: str, market: str | None) -> Read | None:
    found = ListStore(stored.client, stored.keys).read(user_id, name, market)
    try:
        return Read(found[0], msgspec.json.decode(found[1], type=PublishedList)) if found else None
    except ValueError as error:
        raise StoredModelError(
            f"What Redis holds for this user is not a list of bpr-stream ({error}). Check --prefix."
        ) from None


def listing_of(
    stored: StoredModel,
    lists: Lists,
    user_id: str,
    name: str,
    market: str | None,
    read: Read | None,
    notes: list[str],
    most: int | None = None,
) -> Listing:
    """`read` is what `read_list` gave for this market. `lists` are of the user's shard, and at least as new as it.

    With `most`, only that many of the first items are given.
    """
    has_own_key = read is not None and is_users_own(read.list)
    source = lists.source_of(user_id, name) if has_own_key or not read else None
    rules = _usable(source.rules if source else _rules(lists.model, name, notes), lists.model, notes)
    person = person_in(source.model if source else lists.model, lists, user_id)
    if has_own_key or market is None:
        market = _market_of(lists, account_of(lists.model, user_id), rules, notes)
        if market and not has_own_key:
            read = read_list(stored, user_id, name, market)
    notes += _remarks(read.list if read else None, person.model.settings.model.name, rules, person.events > 0)

    owner = user_id if not read or is_users_own(read.list) else None
    query = Query([owner], "user", name, _length(read, rules), now=time.time(), rules=rules)
    is_for_all_markets = read and read.key == stored.keys.trending_of(name)
    explainer = explainer_of(lists, query, hash_of(None if is_for_all_markets else market))
    explained = _explained(explainer, read, most) if read else None
    return Listing(explained, explainer, person, rules, market, source is not None and source.is_holdout)


def is_users_own(published: PublishedList) -> bool:
    """An arm's list stands in the user's key, even if it is one of bestsellers."""
    return published.source == "personal" or published.arm is not None


def _rules(model: Model, name: str, notes: list[str]) -> Rules:
    lists = model.settings.lists
    if name not in lists.rules:
        notes.append(f"The settings have no list {name!r}, so the rules are those of [lists].")
    return lists.rules.get(name, replace(lists.main, name=name)).of_target("user")


def _usable(rules: Rules, model: Model, notes: list[str]) -> Rules:
    try:
        check_rules(rules, model.catalogue.fields)
    except RuleError as error:
        notes.append(f"{error} A reader with this rule leaves the list as it is. Here no rule on fields is applied.")
        return replace(rules, where=(), max_per=(), match=None, reserve=())
    return rules


def _market_of(lists: Lists, account: int, rules: Rules, notes: list[str]) -> str | None:
    if not rules.match or account == NO_ROW:
        return None
    market_hash = int(lists.model.markets.of(np.array([account], np.int32))[0])
    market = lists.scopes.columns.tags(rules.match).text_of_market(market_hash)
    if market_hash == NO_MARKET:
        notes.append("No market is recorded for this user, so `match` lets them have any item.")
    elif market is None:
        notes.append(f"No item has this user's market in {rules.match!r}, so they can have no list of their own.")
    return market


def _length(read: Read | None, rules: Rules) -> int:
    """How long the list was to be. Rules may leave it short, and what it holds then depends on that."""
    length = len(read.list.items) if read else 0
    may_be_short = rules.names_fields or rules.fatigue or rules.repeats == REPEAT_ONLY
    return max(length, rules.size) if may_be_short else length or rules.size


def _explained(explainer: Explainer, read: Read, most: int | None) -> ExplainedList:
    published = read.list
    items = []
    for reason, item, score in zip(
        explainer.explain(published.items[:most]), published.items, published.scores, strict=False
    ):
        items.append(
            ListedItem(**{each.name: getattr(reason, each.name) for each in fields(reason)}, item=item, score=score)
        )
    age_seconds = max(0.0, round(time.time() - published.updated_at, 3))
    return ExplainedList(
        published.source,
        published.model,
        published.updated_at,
        age_seconds,
        items,
        read.key,
        published.experiment,
        published.arm,
    )


def _remarks(published: PublishedList | None, model: str, rules: Rules, has_history: bool) -> list[str]:
    if published is None and {"user", "trending"}.isdisjoint(rules.targets):
        return [f"{rules.title} is only for similar items. What follows is as if it were for users."]
    if published is None and rules.repeats == REPEAT_ONLY:
        return ['Redis has no list for this user, and a list with had = "only" has no trending list.']
    if published is None:
        return ["Redis has no list for this user, and no trending list. Is `bpr-stream publish` running?"]
    remarks = []
    if published.model != model:
        remarks.append(f"The model {published.model!r} made this list, but the reasons are those of {model!r}.")
    if published.source == HOLDOUT:
        remarks.append(f"The experiment {published.experiment} holds this user out, so all of their lists are empty.")
    elif published.arm and published.source != "personal":
        remarks.append(f"The arm {published.arm} lists bestsellers. The reasons say how the model would score them.")
    if has_history and not is_users_own(published) and "user" in rules.targets:
        remarks.append(
            "This user has no list of their own: it gave way to the trending list, expired, is not yet written, "
            "or has no eligible item."
        )
    if not has_history and published.source == "personal":
        remarks.append("The model has no event of this user, so the reasons are those for a stranger.")
    return remarks
