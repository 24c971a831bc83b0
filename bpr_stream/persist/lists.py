"""The public lists in Redis, and the reader's record of how far it has published."""

import re
from collections.abc import Iterable, Sequence

import msgspec

from bpr_stream.persist.connection import Client
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.ownership import LUA_IN_ORDER, LUA_NOW, Ownership

_SCANNED_KEYS = 1000

# A script that begins by deleting runs even on a full Redis, where the reader must get as far as deleting lists.
_BEAT = LUA_NOW + "redis.call('HDEL', KEYS[1], 'heartbeat') redis.call('HSET', KEYS[1], 'heartbeat', now)\n"
_CLAIM = _BEAT + "redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'sequence', 0) return 'ok'"
_MARK = f"""{LUA_IN_ORDER}{_BEAT}
redis.call('HSET', KEYS[1], 'sequence', ARGV[3], 'model_id', ARGV[4], 'clock', ARGV[5])
return 'ok'
"""

# ARGV[4] is MessagePack of a [value, expiry] for each key after the first.
_WRITE = f"""{LUA_IN_ORDER}
for k, list in ipairs(cmsgpack.unpack(ARGV[4])) do
    if list[1] == '' then redis.call('DEL', KEYS[k + 1])
    elseif list[2] == '' then redis.call('SET', KEYS[k + 1], list[1])
    else redis.call('SET', KEYS[k + 1], list[1], 'EXAT', list[2]) end
end
redis.call('HSET', KEYS[1], 'sequence', ARGV[3])
return 'ok'
"""


class PublishedList(msgspec.Struct):
    items: Sequence[str]
    scores: Sequence[float]
    source: str
    model: str
    updated_at: float


_decode = msgspec.json.Decoder(PublishedList).decode


class ListStore:
    def __init__(self, client: Client, keys: Keys) -> None:
        self._client, self._keys = client, keys
        self.ownership = Ownership(client, keys.reader)

    def read(self, user_id: str) -> bytes | None:
        """What an application would read."""
        values = self._client.pipeline(transaction=False).get(self._keys.user(user_id)).get(self._keys.trending)
        return next(filter(None, values.execute()), None)

    def read_many(self, user_ids: Sequence[str]) -> tuple[list[PublishedList | None], PublishedList | None]:
        """What an application would read for each of these users, and the trending list."""
        pipeline = self._client.pipeline(transaction=False)
        for key in (*map(self._keys.user, user_ids), self._keys.trending):
            pipeline.get(key)
        *own, trending = [_decode(value) if value else None for value in pipeline.execute()]
        return [each or trending for each in own], trending

    def write(self, lists: Iterable[tuple[str, PublishedList, int | None]]) -> None:
        """Set each key to its list, until its Unix time if it has one. An empty list deletes its key."""
        keys, values = [], []
        for key, value, expires_at in lists:
            keys.append(key)
            values.append((msgspec.json.encode(value).decode() if value.items else "", str(expires_at or "")))
        self._put(keys, values)

    def delete(self, user_ids: Sequence[str]) -> None:
        self._put([self._keys.user(user_id) for user_id in user_ids], [("", "")] * len(user_ids))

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
        self.ownership.run_in_order(_MARK, (), model_id, clock)

    def _put(self, keys: list[str], values: list[tuple[str, str]]) -> None:
        if keys:
            self.ownership.run_in_order(_WRITE, tuple(keys), msgspec.msgpack.encode(values))
