"""Explains the list that Redis holds for a user, by an up-to-date replica of the shard that serves them."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import NamedTuple

import msgspec

from bpr_stream.errors import StoredModelError
from bpr_stream.explain.history import (
    PastEvent,
    account_of,
    aliases_of,
    exclusions_of,
    hidden_of,
    history_of,
    take_history,
)
from bpr_stream.explain.reasons import Reason
from bpr_stream.kinds import kind_of
from bpr_stream.persist.checkpoint import Checkpoints, SupersededError
from bpr_stream.persist.connection import Client
from bpr_stream.persist.feed import FeedBrokenError
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.lists import ListStore, PublishedList
from bpr_stream.persist.models import shards_of
from bpr_stream.persist.shard_exchange import ShardExchange
from bpr_stream.recommend.cross_shard import history_part, joined_histories
from bpr_stream.recommend.rank import Request
from bpr_stream.records import NO_ROW
from bpr_stream.services.reader.replica import Replica
from bpr_stream.settings import Settings

_LOADS = 3


class Found(NamedTuple):
    replica: Replica
    user: int  # NO_ROW if the shard does not know the id
    is_joined: bool = False  # the copy has their history from every shard, as the reader ranked it

    @property
    def consumed_at(self) -> int:
        return -1 if self.user == NO_ROW else int(self.replica.model.consumed_at.data[self.user])


def find_user(settings: Settings, client: Client, user_id: str, shard: int | None, notes: list[str]) -> Found:
    """Look in the shard that wrote their list; with no list, in the one that had their latest event, else the first."""
    stores = [Checkpoints(client, keys) for keys in shards_of(client, settings)]
    started = [store for store in stores if store.head().manifest] or stores[:1]
    chosen = [store for store in started if store.keys.shard == shard] or started
    replicas = (_latest(settings, store, notes) for store in chosen)  # one by one: all may not fit in memory
    found = max((Found(each, account_of(each.model, user_id)) for each in replicas), key=lambda one: one.consumed_at)
    return _joined(found, client, notes) if len(stores) > 1 and found.consumed_at > 0 else found


def _joined(found: Found, client: Client, notes: list[str]) -> Found:
    model, keys, user = found.replica.model, found.replica.checkpoints.keys, found.user
    (others,) = ShardExchange(client, keys).others_parts([model.user_ids.texts[user]])
    if not (others and model.aliases.of(user)):
        return found
    parts = [*others, history_part(model, user)]
    take_history(model, user, *joined_histories(model, [parts]), max(part.consumed_at for part in parts))
    notes.append(f"The history is joined from {len(parts)} shards, less any items that shard {keys.shard} has not met.")
    return found._replace(is_joined=True)


def _latest(settings: Settings, checkpoints: Checkpoints, notes: list[str]) -> Replica:
    """The checkpoint, and the feed as far as it reached when loading began."""
    for loads_left in reversed(range(_LOADS)):
        head = checkpoints.whole_head()
        with suppress(SupersededError):
            replica = Replica(settings, checkpoints, head, head.manifest or checkpoints.manifest())
            try:
                while replica.feed.sequence < head.sequence:
                    for entry in replica.feed.read(0):
                        replica.apply(entry)
            except FeedBrokenError as error:
                if loads_left and checkpoints.head().position != head.position:
                    continue
                notes.append(f"The latest events may be missing here: {error}.")
            return replica
    raise SupersededError("The checkpoint was replaced each time that it was read. Try again.")


@dataclass(slots=True, kw_only=True)
class ListedItem(Reason):
    item: str
    score: float  # as it stands in Redis


@dataclass(frozen=True, slots=True)
class ExplainedList:
    source: str
    model: str
    updated_at: float
    age_seconds: float
    items: list[ListedItem]


@dataclass(frozen=True, slots=True)
class Explanation:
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
    excluded: dict[str, str]
    hidden: list[str]  # for everyone
    notes: list[str]
    list: ExplainedList | None


def explain_user(settings: Settings, client: Client, user_id: str) -> Explanation:
    """The model is the one that made the list, unless `model.name` is set."""
    # The list first, so that the model has every event that the list has.
    published = _decode(ListStore(client, Keys(settings)).read(user_id))
    now, notes = time.time(), list[str]()
    if not settings.is_explicit("model.name"):
        settings = _of_maker(settings, client, published)
    is_own = published and published.source == "personal" and published.model == settings.model.name
    found = find_user(settings, client, user_id, published.shard if published and is_own else None, notes)
    replica, user, _ = found
    model, settings, known = replica.model, replica.settings, user != NO_ROW
    events = int(model.history.users.data["total"][user]) if known else 0
    account = model.user_ids.texts[user] if known else user_id
    notes += _remarks(published, settings.model.name, events > 0)
    explained = None
    if published:
        reasons = _reasons(client, found, published, events > 0)
        rows = zip(reasons, published.items, published.scores, strict=False)
        items = [ListedItem(**asdict(reason), item=item, score=score) for reason, item, score in rows]
        age_seconds = max(0.0, round(now - published.updated_at, 3))
        explained = ExplainedList(published.source, published.model, published.updated_at, age_seconds, items)
    return Explanation(
        user=user_id,
        model=settings.model.name,
        kind=settings.model.kind,
        shard=replica.checkpoints.keys.shard if settings.scale.shards > 1 else None,
        known=known,
        account=None if account == user_id else account,
        aliases=aliases_of(model, user),
        events=events,
        last_event_at=int(model.consumed_at.data[user]) if events else None,
        history=history_of(model, user),
        excluded=exclusions_of(model, user, settings.lists.main.repeats),
        hidden=hidden_of(model),
        notes=notes,
        list=explained,
    )


def _reasons(client: Client, found: Found, published: PublishedList, has_history: bool) -> list[Reason]:
    model, settings = found.replica.model, found.replica.settings
    explainer = kind_of(settings).explainer
    request = Request(len(published.items), settings.lists.main.of_target("user"), time.time())
    is_joint = published.source == "trending" and settings.scale.shards > 1
    if is_joint and (reports := ShardExchange(client, Keys(settings)).trends()):
        return explainer.of_joint_trending(model, [*reports.values()], request, published.items)
    user = found.user if published.source == "personal" and has_history else NO_ROW
    return explainer(model, user, request, found.is_joined).explain(published.items)


def _of_maker(settings: Settings, client: Client, published: PublishedList | None) -> Settings:
    """A list may outlive its model. Then the trending list tells which one is published now."""
    for each in filter(None, (published, _decode(client.get(Keys(settings).trending)))):
        named = settings.replace({"model.name": each.model})
        if client.exists(Keys(named).head):
            return named
    return settings


def _decode(value: bytes | None) -> PublishedList | None:
    try:
        return msgspec.json.decode(value, type=PublishedList) if value else None
    except ValueError as error:
        raise StoredModelError(
            f"What Redis holds for this user is not a list of bpr-stream ({error}). Check --prefix."
        ) from None


def _remarks(published: PublishedList | None, model: str, has_history: bool) -> list[str]:
    if published is None:
        return ["Redis has no list for this user, and no trending list. Is `bpr-stream publish` running?"]
    remarks = []
    if published.model != model:
        remarks.append(f"The model {published.model!r} made this list, but the reasons are those of {model!r}.")
    if has_history and published.source != "personal":
        remarks.append("This user has no list of their own: it expired, is not yet written, or has no eligible item.")
    if not has_history and published.source == "personal":
        remarks.append("The model has no event of this user, so the reasons are those for a stranger.")
    return remarks
