"""Explains the list that Redis holds for a user, by an up-to-date replica of the shard that serves them."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from bpr_stream.commands.explain.listing import ExplainedList, is_users_own, listing_of, read_list
from bpr_stream.commands.loading import load_lists
from bpr_stream.config.rules import MAIN
from bpr_stream.experiments.ledger import Participation
from bpr_stream.explain.history import (
    PastEvent,
    account_of,
    aliases_of,
    exclusions_of,
    hidden_of,
    history_of,
)
from bpr_stream.explain.impressions import ShownItem, shown_items
from bpr_stream.explain.kept_out import ItemStatus, KeptOut
from bpr_stream.explain.obstacles import Obstacle
from bpr_stream.lists.make import Lists
from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.experiments import read_participations
from bpr_stream.store.lists import PublishedList, trending_maker
from bpr_stream.store.shard_exchange import ShardExchange
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.text.titles import title_in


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
    read = read_list(stored, user_id, name, market)  # first, so that the model has every event that the list has
    published = read.list if read else None
    is_own = published is None or is_users_own(published)
    if follows_list and not (published and published.arm):
        stored = _maker(stored, published)
    notes: list[str] = []
    shard, lists = _shard_of(stored, user_id, published.shard if published and is_own else None, name, notes)
    asked = list(dict.fromkeys(map(lists.model.product_of, asked)))

    listing = listing_of(stored, lists, user_id, name, market, read, notes)
    rules = listing.rules
    person = listing.person
    model = person.model
    user = person.row
    account = account_of(lists.model, user_id)
    account_id = user_id if account == NO_ROW else lists.model.user_ids.texts[account]
    if person.parts:
        count = len(person.parts)
        notes.append(f"The history is joined from {count} shards, less any items that shard {shard} has not met.")
    listed = [each.item for each in listing.list.items] if listing.list else []
    kept_out = listing.explainer.kept_out()
    is_held_out = listing.is_held_out and not listed
    if name in stored.settings.lists.rules:
        notes += _breaches(kept_out, listed)
    explanation = Explanation(
        user=user_id,
        model=model.settings.model.name,
        kind=model.settings.model.kind,
        shard=shard if model.settings.scale.shards > 1 else None,
        known=user != NO_ROW,
        account=None if account_id == user_id else account_id,
        aliases=aliases_of(lists.model, account),
        events=person.events,
        last_event_at=person.last_event_at if person.events else None,
        history=history_of(model, user),
        impressions=shown_items(person, rules.fatigue, time.time()),
        experiments=read_participations(stored, account_id) if lists.model.enrolment.plans else [],
        excluded=exclusions_of(model, user, rules.repeats),
        hidden=hidden_of(lists.model),
        notes=notes,
        list_name=rules.name or None,
        market=listing.market,
        kept_out=kept_out.by_rules(listed),
        asked=[_held_out(item) if is_held_out else kept_out.status_of(item, listed) for item in asked],
        titles={},
        list=listing.list,
    )
    others = [each.item for each in explanation.kept_out] + [each.item for each in explanation.history if each.item]
    others += [each.item for each in explanation.impressions]
    return replace(explanation, titles=titles_of(lists.model, [*listed, *asked, *others, *explanation.hidden]))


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
