"""The public lists in Redis, and the reader's record of how far it has published."""

import re
from collections.abc import Iterable, Sequence

import msgspec

from bpr_stream.persist.connection import Client
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.ownership import LUA_FENCE, LUA_NOW, Ownership

_SCANNED_KEYS = 1000

_CLAIM = LUA_NOW + "redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'heartbeat', now) return 'ok'"
_MARK = f"""{LUA_NOW}{LUA_FENCE}
redis.call('HSET', KEYS[1], 'heartbeat', now, 'model_id', ARGV[2], 'clock', ARGV[3])
return 'ok'
"""


class PublishedList(msgspec.Struct):
    items: Sequence[str]
    scores: Sequence[float]
    source: str
    model: str
    updated_at: float


class ListStore:
    def __init__(self, client: Client, keys: Keys) -> None:
        self._client, self._keys = client, keys
        self.ownership = Ownership(client, keys.reader)

    def read(self, user_id: str) -> bytes | None:
        """What an application would read."""
        values = self._client.pipeline(transaction=False).get(self._keys.user(user_id)).get(self._keys.trending)
        return next(filter(None, values.execute()), None)

    def write(self, lists: Iterable[tuple[str, PublishedList, int | None]]) -> None:
        """Set each key to its list, until its Unix time if it has one. An empty list deletes its key."""
        pipeline = self._client.pipeline(transaction=False)
        for key, value, expires_at in lists:
            if not value.items:
                pipeline.execute_command("DEL", key)
            elif expires_at is None:
                pipeline.execute_command("SET", key, msgspec.json.encode(value))
            else:
                pipeline.execute_command("SET", key, msgspec.json.encode(value), "EXAT", expires_at)
        pipeline.execute()

    def delete(self, user_ids: Sequence[str]) -> None:
        if user_ids:
            self._client.delete(*map(self._keys.user, user_ids))

    def scan(self, cursor: int) -> tuple[int, list[str]]:
        """Some of the users who have a list, and the cursor of the next ones, which is 0 at both ends."""
        start = self._keys.user("")
        cursor, keys = self._client.scan(cursor, re.sub(r"[][*?\\]", r"\\\g<0>", start) + "*", _SCANNED_KEYS)
        return cursor, [key.decode(errors="replace").removeprefix(start) for key in keys]

    def claim(self) -> None:
        self.ownership.run(_CLAIM)

    def published_clock(self, model_id: str) -> int:
        """Every event of this model up to this clock has reached its user's list."""
        stored_id, clock = self._client.hmget(self._keys.reader, "model_id", "clock")
        return int(clock) if stored_id == model_id.encode() else 0

    def mark_published(self, model_id: str, clock: int) -> None:
        self.ownership.run(_MARK, (), model_id, clock)
