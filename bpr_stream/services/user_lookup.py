"""A user's id in; an up-to-date copy of the shard that serves them, and their row in it, out."""

from contextlib import suppress
from typing import NamedTuple

from bpr_stream.explain.past import account_of, take_history
from bpr_stream.persist.catalogue import shards_of
from bpr_stream.persist.checkpoint import Checkpoints, SupersededError
from bpr_stream.persist.connection import Client
from bpr_stream.persist.exchange import Exchange
from bpr_stream.persist.feed import FeedBrokenError
from bpr_stream.recommend.joined import history_part, joined_histories
from bpr_stream.records import NO_ROW
from bpr_stream.services.follower import Follower
from bpr_stream.settings import Settings

_LOADS = 3


class Found(NamedTuple):
    follower: Follower
    user: int  # NO_ROW if the shard does not know the id
    is_joined: bool = False  # the copy has their history from every shard, as the reader ranked it

    @property
    def consumed_at(self) -> int:
        return -1 if self.user == NO_ROW else int(self.follower.model.consumed_at.data[self.user])


def find_user(settings: Settings, client: Client, user_id: str, shard: int | None, notes: list[str]) -> Found:
    """In the shard that wrote their list; with none, in the one that had their latest event, else the first."""
    stores = [Checkpoints(client, keys) for keys in shards_of(client, settings)]
    started = [store for store in stores if store.head().manifest] or stores[:1]
    chosen = [store for store in started if store.keys.shard == shard] or started
    followers = (_latest(settings, store, notes) for store in chosen)  # one by one: all may not fit in memory
    found = max((Found(each, account_of(each.model, user_id)) for each in followers), key=lambda one: one.consumed_at)
    return _joined(found, client, notes) if len(stores) > 1 and found.consumed_at > 0 else found


def _joined(found: Found, client: Client, notes: list[str]) -> Found:
    model, keys, user = found.follower.model, found.follower.checkpoints.keys, found.user
    (others,) = Exchange(client, keys).others_parts([model.user_ids.texts[user]])
    if not (others and model.aliases.of(user)):
        return found
    parts = [*others, history_part(model, user)]
    take_history(model, user, *joined_histories(model, [parts]), max(part.consumed_at for part in parts))
    notes.append(f"The history is joined from {len(parts)} shards, less any items that shard {keys.shard} has not met.")
    return found._replace(is_joined=True)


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
