"""Explains the list that Redis holds for a user, by an up-to-date replica of the shard that serves them."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import msgspec
import numpy as np

from bpr_stream.commands.loading import load_lists
from bpr_stream.config.rules import MAIN, Rules
from bpr_stream.errors import RuleError, StoredModelError
from bpr_stream.experiments.ledger import Participation
from bpr_stream.explain.history import (
    PastEvent,
    Person,
    account_of,
    aliases_of,
    exclusions_of,
    hidden_of,
    history_of,
    person_in,
)
from bpr_stream.explain.impressions import ShownItem, shown_items
from bpr_stream.explain.kept_out import ItemStatus, KeptOut
from bpr_stream.explain.obstacles import Obstacle
from bpr_stream.explain.reasons import Explainer, Reason, explainer_of
from bpr_stream.lists.conditions import check_rules
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query
from bpr_stream.model.markets import NO_MARKET, hash_of
from bpr_stream.model.model import Model
from bpr_stream.records import HOLDOUT, NO_ROW, REPEAT_ONLY
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.experiments import read_participations
from bpr_stream.store.lists import ListStore, PublishedList, trending_maker
from bpr_stream.store.shard_exchange import ShardExchange
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.text.titles import title_in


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


@dataclass(frozen=True, slots=True)
class Explanation:
    """All that `explain` says of a user. `--json` prints these fields."""

    user: str
    model: str
    kind: str
    shard: int | None  # whose model gives the reasons, if there are several
    known: bool
    account: str | None  # the id that holds the history, if this one was merged into it
    aliases: list[str]  # the ids that were merged into the user, or into their account
    events: int  # the user's, ever
    last_event_at: int | None  # when it was consumed, in Unix seconds
    history: list[PastEvent]
    impressions: list[ShownItem]
    experiments: list[Participation]  # as of the last checkpoint
    excluded: dict[str, str]
    hidden: list[str]  # for everyone
    notes: list[str]
    list_name: str | None
    market: str | None  # if the list has `match`
    kept_out: list[ItemStatus]  # the items that they would get with no rules
    asked: list[ItemStatus]
    titles: dict[str, str]  # of the items that are named anywhere here, by id
    list: ExplainedList | None


class Read(NamedTuple):
    """The list that an application would read, and its key."""

    key: str
    list: PublishedList


def explain_user(
    stored: StoredModel,
    user_id: str,
    name: str = MAIN,
    market: str | None = None,
    asked: Sequence[str] = (),
    follows_list: bool = True,
) -> Explanation:
    """With `follows_list`, the model is the one that made the list. The rules are always those of `stored`.

    `market` chooses the trending list for a user who has no list of their own. By default it is their recorded one.
    """
    read = _read(stored, user_id, name, market)  # first, so that the model has every event that the list has
    published = read.list if read else None
    is_own = published is None or _is_users_own(published)
    if follows_list and not (published and published.arm):
        stored = _maker(stored, published)
    notes: list[str] = []
    shard, lists = _shard_of(stored, user_id, published.shard if published and is_own else None, name, notes)
    asked = list(dict.fromkeys(map(lists.model.product_of, asked)))

    source = lists.source_of(user_id, name) if is_own else None
    rules = _usable(source.rules if source else _rules(lists.model, name, notes), lists.model, notes)
    person = person_in(source.model if source else lists.model, lists, user_id)
    model = person.model
    user = person.row
    known = user != NO_ROW
    events = int(model.history.users.data["total"][user]) if known else 0
    account = account_of(lists.model, user_id)
    account_id = user_id if account == NO_ROW else lists.model.user_ids.texts[account]
    if person.parts:
        count = len(person.parts)
        notes.append(f"The history is joined from {count} shards, less any items that shard {shard} has not met.")
    if (published and is_own) or market is None:
        market = _market_of(lists, account, rules, notes)
        if market and not (published and is_own):
            read = _read(stored, user_id, name, market)
    notes += _remarks(read.list if read else None, model.settings.model.name, rules, events > 0)

    owner = user_id if not read or _is_users_own(read.list) else None
    query = Query([owner], "user", name, _length(read, rules), now=time.time(), rules=rules)
    is_for_all_markets = read and read.key == stored.keys.trending_of(name)
    explainer = explainer_of(lists, query, hash_of(None if is_for_all_markets else market))
    explained = _explained(explainer, read) if read else None
    listed = read.list.items if read else ()
    kept_out = explainer.kept_out()
    is_held_out = source is not None and source.is_holdout and not listed
    if name in stored.settings.lists.rules:
        notes += _breaches(kept_out, listed)
    explanation = Explanation(
        user=user_id,
        model=model.settings.model.name,
        kind=model.settings.model.kind,
        shard=shard if model.settings.scale.shards > 1 else None,
        known=known,
        account=None if account_id == user_id else account_id,
        aliases=aliases_of(lists.model, account),
        events=events,
        last_event_at=_last_event_at(person) if events else None,
        history=history_of(model, user),
        impressions=shown_items(person, rules.fatigue, query.now),
        experiments=read_participations(stored, account_id) if lists.model.enrolment.plans else [],
        excluded=exclusions_of(model, user, rules.repeats),
        hidden=hidden_of(lists.model),
        notes=notes,
        list_name=rules.name or None,
        market=market,
        kept_out=kept_out.by_rules(listed),
        asked=[_held_out(item) if is_held_out else kept_out.status_of(item, listed) for item in asked],
        titles={},
        list=explained,
    )
    others = [each.item for each in explanation.kept_out] + [each.item for each in explanation.history if each.item]
    others += [each.item for each in explanation.impressions]
    return replace(explanation, titles=titles_of(lists.model, [*listed, *asked, *others, *explanation.hidden]))


def _read(stored: StoredModel, user_id: str, name: str, market: str | None) -> Read | None:
    found = ListStore(stored.client, stored.keys).read(user_id, name, market)
    try:
        return Read(found[0], msgspec.json.decode(found[1], type=PublishedList)) if found else None
    except ValueError as error:
        raise StoredModelError(
            f"What Redis holds for this user is not a list of bpr-stream ({error}). Check --prefix."
        ) from None


def _maker(stored: StoredModel, published: PublishedList | None) -> StoredModel:
    """A list may outlive its model. Then the trending list tells which one is published now."""
    names = filter(None, (published.model if published else None, trending_maker(stored.client, stored.keys)))
    return next((model for model in map(stored.named, names) if model.shard().sealed_manifest()), stored)


def _shard_of(stored: StoredModel, user_id: str, writer: int | None, name: str, notes: list[str]) -> tuple[int, Lists]:
    """The shard that wrote the user's list; with no list, the one that had their latest event, or else the first."""
    shards = stored.planned_shards()
    started = [shard for shard in shards if shard.head().manifest] or shards[:1]

    def load(shard: Checkpoints) -> tuple[int, Lists]:
        exchange = ShardExchange(stored.client, shard.keys) if len(shards) > 1 else None
        return shard.keys.shard, load_lists(stored, shard.keys.shard, name, notes, exchange)

    def consumed_at(loaded: tuple[int, Lists]) -> int:
        model = loaded[1].model
        account = account_of(model, user_id)
        return -1 if account == NO_ROW else int(model.consumed_at.data[account])

    chosen = [shard for shard in started if shard.keys.shard == writer] or started
    return max(map(load, chosen), key=consumed_at)  # one by one, as all may not fit in memory


def _last_event_at(person: Person) -> int:
    if person.parts:
        return max(part.consumed_at for part in person.parts)
    return int(person.model.consumed_at.data[person.row])


def _is_users_own(published: PublishedList) -> bool:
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


def _explained(explainer: Explainer, read: Read) -> ExplainedList:
    published = read.list
    items = []
    for reason, item, score in zip(explainer.explain(published.items), published.items, published.scores, strict=False):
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


def _held_out(item: str) -> ItemStatus:
    return ItemStatus(item, None, None, [Obstacle("experiment", "they are in the arm `none`, whose lists are empty")])


def _breaches(kept_out: KeptOut, listed: Sequence[str]) -> list[str]:
    breaches = list(kept_out.breaches(listed))
    if not breaches:
        return []
    item, obstacle = breaches[0]
    count = len(dict(breaches))
    return [
        f"The list in Redis breaks these rules at {count} of its items, first at {item} ({obstacle.text}). "
        "It is behind, or it was made under other rules than these."
    ]


def titles_of(model: Model, items: Iterable[str]) -> dict[str, str]:
    return {item: title for item in dict.fromkeys(items) if (title := title_in(model.catalogue.item(item)))}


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
    if has_history and not _is_users_own(published) and "user" in rules.targets:
        remarks.append(
            "This user has no list of their own: it gave way to the trending list, expired, is not yet written, "
            "or has no eligible item."
        )
    if not has_history and published.source == "personal":
        remarks.append("The model has no event of this user, so the reasons are those for a stranger.")
    return remarks
