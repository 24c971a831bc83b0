"""Reads and writes the public lists."""

from collections.abc import Iterable, Sequence

import msgspec

from bpr_stream.persist.connection import Client, get_many, scan
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.list_ownership import ListOwnership


class PublishedList(msgspec.Struct, omit_defaults=True):
    items: Sequence[str]
    scores: Sequence[float]
    source: str
    model: str
    updated_at: float
    shard: int = 0  # whose reader wrote it


_decode = msgspec.json.Decoder(PublishedList).decode


class ListStore:
    def __init__(self, client: Client, keys: Keys) -> None:
        self._client, self._keys = client, keys
        self.ownership = ListOwnership(client, keys.reader)

    def read(self, user_id: str) -> bytes | None:
        """What an application would read."""
        values = self._client.pipeline(transaction=False).get(self._keys.user(user_id)).get(self._keys.trending)
        return next(filter(None, values.execute()), None)

    def read_many(self, user_ids: Sequence[str]) -> tuple[list[PublishedList | None], PublishedList | None]:
        """What an application would read for each of these users, and the trending list."""
        *own, trending = self.get([*map(self._keys.user, user_ids), self._keys.trending])
        return [each or trending for each in own], trending

    def get(self, keys: Sequence[str]) -> list[PublishedList | None]:
        return [_decode(value) if value else None for value in get_many(self._client, keys)]

    def write(self, lists: Iterable[tuple[str, PublishedList, int | None]]) -> None:
        """Set each key to its list, until its Unix time if it has one. An empty list deletes its key."""
        self.ownership.write(
            [
                (key, msgspec.json.encode(value).decode() if value.items else "", str(expires_at or ""))
                for key, value, expires_at in lists
            ]
        )

    def delete(self, keys: Sequence[str]) -> None:
        self.ownership.write([(key, "", "") for key in keys])

    def scan(self, cursor: int, start: str) -> tuple[int, list[str]]:
        """The ids in some keys that start so, and the cursor of the next ones, which is 0 at both ends."""
        cursor, keys = scan(self._client, cursor, start)
        return cursor, [key.decode(errors="replace").removeprefix(start) for key in keys]
