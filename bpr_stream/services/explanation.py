"""A user's id in; the list that Redis holds for them, explained by the model with its latest events, out."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass

import msgspec

from bpr_stream.errors import StoredModelError
from bpr_stream.explain.past import PastEvent, account_of, aliases_of, exclusions_of, hidden_of, history_of
from bpr_stream.explain.reasons import Reason, reasons_for
from bpr_stream.persist.catalogue import shards_of
from bpr_stream.persist.checkpoint import Checkpoints, SupersededError
from bpr_stream.persist.connection import Client
from bpr_stream.persist.feed import FeedBrokenError
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.lists import ListStore, PublishedList
from bpr_stream.records import NO_ROW
from bpr_stream.services.follower import Follower
from bpr_stream.settings import Settings
from bpr_stream.state.history import repeat_rule

_LOADS = 3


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
    follower, user = find_user(settings, client, user_id, notes)
    model, settings, known = follower.model, follower.settings, user != NO_ROW
    events = int(model.history.users.data["total"][user]) if known else 0
    account = model.user_ids.texts[user] if known else user_id
    notes += _remarks(published, settings.model.name, events > 0)
    explained = None
    if published:
        is_personal = published.source == "personal" and events > 0
        reasons = reasons_for(model, settings, user if is_personal else NO_ROW, published.items)
        rows = zip(reasons, published.items, published.scores, strict=False)
        items = [ListedItem(**asdict(reason), item=item, score=score) for reason, item, score in rows]
        age_seconds = max(0.0, round(now - published.updated_at, 3))
        explained = ExplainedList(published.source, published.model, published.updated_at, age_seconds, items)
    return Explanation(
        user=user_id,
        model=settings.model.name,
        kind=model.kind,
        known=known,
        account=None if account == user_id else account,
        aliases=aliases_of(model, user),
        events=events,
        last_event_at=int(model.consumed_at.data[user]) if events else None,
        history=history_of(model, user),
        excluded=exclusions_of(model, user, repeat_rule(settings.lists.repeats)),
        hidden=hidden_of(model),
        notes=notes,
        list=explained,
    )


def find_user(settings: Settings, client: Client, user_id: str, notes: list[str]) -> tuple[Follower, int]:
    """The shard that had this user's latest event, else the first; and their row in it, or NO_ROW."""
    first, *others = (Checkpoints(client, keys) for keys in shards_of(client, settings))
    followers = (_latest(settings, each, notes) for each in (first, *others) if each is first or each.head().manifest)
    latest, holders = None, list[str]()
    for follower in followers:  # one at a time, as all shards together may not fit in memory
        found = follower, account_of(follower.model, user_id)
        holders += [str(follower.checkpoints.keys.shard)] * (_consumed_at(*found) > 0)
        latest = found if latest is None or _consumed_at(*found) > _consumed_at(*latest) else latest
    assert latest
    if len(holders) > 1:
        notes.append(
            f"The shards {', '.join(holders)} each hold a part of this user's history. The history and the reasons "
            f"here are those of shard {latest[0].checkpoints.keys.shard}, which had the latest event."
        )
    return latest


def _consumed_at(follower: Follower, user: int) -> int:
    return -1 if user == NO_ROW else int(follower.model.consumed_at.data[user])


def _latest(settings: Settings, checkpoints: Checkpoints, notes: list[str]) -> Follower:
    """The checkpoint, and the feed as far as it reached when loading began."""
    for loads_left in reversed(range(_LOADS)):
        head = checkpoints.whole_head()
        with suppress(SupersededError):
            follower = Follower(settings, checkpoints, head, head.manifest or checkpoints.manifest())
            try:
                while follower.feed.sequence < head.sequence:
                    list(follower.read(0))
            except FeedBrokenError as error:
                if loads_left and checkpoints.head().position != head.position:
                    continue
                notes.append(f"The latest events may be missing here: {error}.")
            return follower
    raise SupersededError("The checkpoint was replaced each time that it was read. Try again.")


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
