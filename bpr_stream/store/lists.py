"""Reads and writes the public lists."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from bpr_stream.config.rules import MAIN
from bpr_stream.records import HOLDOUT
from bpr_stream.store.connection import Client, get_many
from bpr_stream.store.key_scan import ScanPosition, scan_step
from bpr_stream.store.keys import Keys
from bpr_stream.store.list_ownership import ListOwnership

if TYPE_CHECKING:
    from bpr_stream.lists.query import Answer


class PublishedList(msgspec.Struct, omit_defaults=True):
    """A list, as its key and the HTTP routes give it."""

    items: Sequence[str]
    scores: Sequence[float]
    source: str
    model: str
    updated_at: float
    shard: int = 0  # whose reader wrote it
    experiment: str | None = None
    arm: str | None = None


def published(answer: "Answer", now: float) -> PublishedList:
    """The answer in the shape of a key."""
    items, scores, source, model, shard, experiment, arm = answer
    return PublishedList(items, scores, source, model, round(now, 3), shard, experiment, arm)


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(PublishedList).decode


def encoded(value: PublishedList) -> str:
    """The value of the list's key. It is "" for an empty list, which has no key unless it is a holdout's."""
    return _encode(value).decode() if value.items or value.source == HOLDOUT else ""


def maker_of(value: bytes | None) -> str | None:
    """The name of the model that made this list, if it is one."""
    try:
        return _decode(value or b"").model
    except (ValueError, TypeError):
        return None


def trending_maker(client: Client, keys: Keys) -> str | None:
    return maker_of(client.get(keys.trending))


def list_names(client: Client, keys: Keys) -> list[str]:
    """MAIN, and every named list that may have keys, also if no reader has it in its settings any more."""
    return [MAIN, *sorted(name.decode() for name in client.hkeys(keys.list_names))]


class ListStore:
    """The lists under one prefix. Writing needs the reader's `ownership`."""

    def __init__(self, client: Client, keys: Keys, declares_keys: bool = False) -> None:
        self._client = client
        self._keys = keys
        self.ownership = ListOwnership(client, keys, declares_keys)

    def read(self, user_id: str, name: str = MAIN, market: str | None = None) -> tuple[str, bytes] | None:
        """What an application would read, after its key: the user's list, their market's, or else the trending one."""
        keys = [self._keys.user(user_id, name), self._keys.trending_of(name, market), self._keys.trending_of(name)]
        pipeline = self._client.pipeline(transaction=False)
        for key in keys:
            pipeline.get(key)
        return next(((key, value) for key, value in zip(keys, pipeline.execute(), strict=True) if value), None)

    def read_many(self, user_ids: Sequence[str]) -> tuple[list[PublishedList | None], PublishedList | None]:
        """What an application would read for each of these users, and the trending list."""
        *own, trending = self.get([*map(self._keys.user, user_ids), self._keys.trending])
        return [each or trending for each in own], trending

    def get(self, keys: Sequence[str]) -> list[PublishedList | None]:
        return [_decode(value) if value else None for value in get_many(self._client, keys)]

    def get_lists(self, keys: Sequence[str]) -> list[PublishedList | None]:
        """As `get`, for keys that a scan has found. Another program's value gives None."""
        return [_decode(value) if value and maker_of(value) else None for value in get_many(self._client, keys)]

    def write(self, lists: Iterable[tuple[str, PublishedList, int | None]]) -> None:
        """Set each key to its list, until its Unix time if it has one. An empty list deletes its key."""
        self.write_encoded((key, encoded(value), expires_at) for key, value, expires_at in lists)

    def write_encoded(self, lists: Iterable[tuple[str, str, int | None]]) -> None:
        """As `write`, for lists as `encoded` or a `ListEncoder` gives them."""
        self.ownership.write([(key, value, f"{at}" if value and at else "") for key, value, at in lists])

    def delete(self, keys: Sequence[str]) -> None:
        self.ownership.write([(key, "", "") for key in keys])

    def delete_unless_replaced(self, keys: Sequence[str], is_ours: Callable[[PublishedList], bool]) -> None:
        """Delete those of these lists that are ours, but none that another shard's reader writes meanwhile."""
        changes = []
        for key, value in zip(keys, get_many(self._client, keys), strict=True):
            with suppress(ValueError):  # it is no list
                if value and is_ours(_decode(value)):
                    changes.append((key, "", value.decode()))
        self.ownership.write(changes)

    def register(self, names: Iterable[str]) -> list[str]:
        """Record these lists' names before any of their keys is written. Returns `list_names`."""
        known = list_names(self._client, self._keys)
        new = [name for name in names if name not in known]
        self.ownership.write_fields([(self._keys.list_names, name, b"1", 0) for name in new])
        return known + new

    def slices(self, name: str) -> list[str]:
        """The keys of the trending lists that this list has had for a market or a value."""
        stored: Mapping[bytes, bytes] = self._client.hgetall(self._keys.slices)
        return [key.decode() for key, owner in stored.items() if owner.decode() == f":{name}"]

    def note_slices(self, name: str, added: Iterable[str] = (), removed: Iterable[str] = ()) -> None:
        changes = [(key, f":{name}".encode()) for key in added] + [(key, b"") for key in removed]
        self.ownership.write_fields([(self._keys.slices, key, owner, 0) for key, owner in changes])

    def scan(self, position: ScanPosition | None, start: str) -> tuple[ScanPosition | None, list[str]]:
        """The ids in some keys that start so, and the position of the next ones, which is None at both ends."""
        position, keys = scan_step(self._client, position, start)
        return position, [key.decode(errors="replace").removeprefix(start) for key in keys]
