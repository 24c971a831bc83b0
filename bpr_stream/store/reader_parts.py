"""Keeps the readers of one shard on one *layout*: the same model, divided into the same number of parts.

Each part has a record of its own. Part 0's also names the layout. A reader writes that first, and then takes away the
place of every reader of another layout, so two layouts never write at once.
"""

from typing import NamedTuple

from bpr_stream.store.connection import Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.ownership import NOBODY, is_vacant
from bpr_stream.store.scripts import run_script

# ARGV[2] is a model's name, and ARGV[3] its number of parts, or '' for any. A record of another layout loses its owner
# and its mark.
_DISPLACE = f"""
local held = redis.call('HMGET', KEYS[1], 'owner', 'model', 'parts')
if (held[2] or ARGV[2]) ~= ARGV[2] or (ARGV[3] ~= '' and (held[3] or '1') ~= ARGV[3]) then
    redis.call('HDEL', KEYS[1], 'model_id', 'leftovers')
    if held[1] then redis.call('HSET', KEYS[1], 'owner', '{NOBODY}') end
end
"""

# Gives a record that layout. Deleting first lets it run on a full Redis.
LUA_ENTER = f"""
if (redis.call('HGET', KEYS[1], 'promoted') or ARGV[2]) ~= ARGV[2] then return 'displaced' end
{_DISPLACE}
local most = math.max(tonumber(ARGV[3]), tonumber(redis.call('HGET', KEYS[1], 'most_parts') or 1))
redis.call('HDEL', KEYS[1], 'parts')
redis.call('HSET', KEYS[1], 'model', ARGV[2], 'parts', ARGV[3], 'most_parts', most)
"""


class Layout(NamedTuple):
    """Which model a shard's readers publish, and how they divide its users."""

    model: str | None  # None until a reader has claimed the lists
    parts: int
    most_parts: int  # of any layout so far
    promoted: str | None

    def is_that_of(self, keys: Keys) -> bool:
        return (self.model, self.parts) == (keys.model, keys.part.of) and self.promoted in (None, keys.model)


def layout_of(client: Client, keys: Keys) -> Layout:
    model, parts, most, promoted = client.hmget(keys.reader, "model", "parts", "most_parts", "promoted")
    return Layout(model and model.decode(), int(parts or 1), int(most or 1), promoted and promoted.decode())


def records_in_use(client: Client, keys: Keys) -> list[str]:
    return [keys.reader_of(part) for part in range(layout_of(client, keys).parts)]


def published_ops(client: Client, keys: Keys, model_id: str) -> list[int] | None:
    """For each part, how many of this model's control messages its lists reflect, or -1 if they are another model's.

    None if no reader has ever been at work.
    """
    marks = [client.hmget(key, "owner", "model_id", "orders") for key in records_in_use(client, keys)]
    if not any(owner for owner, _, _ in marks):
        return None
    return [int(ops) if found == model_id.encode() else -1 for _, found, ops in marks]


def has_vacancy(client: Client, keys: Keys) -> bool:
    """Whether a standby may take over: from a dead reader of its own part, or from a wholly dead layout."""
    layout = layout_of(client, keys)
    parts = [keys.part.number] if layout.is_that_of(keys) else range(layout.parts)
    return all(is_vacant(client, keys.reader_of(part)) for part in parts)


def displace_others(client: Client, keys: Keys, most_parts: int, parts: int | None = None) -> None:
    """Take away the place of readers of another model or, if `parts` is given, another number of parts.

    Part 0's first record is left to the caller, but not those that it has on a cluster's other primaries.
    """
    for record in map(keys.reader_of, range(most_parts)):
        if record != keys.reader:
            run_script(client, _DISPLACE, [record], "", keys.model, parts or "")
        for other in (client.hget(record, "others") or b"").split():
            run_script(client, _DISPLACE, [other], "", keys.model, parts or "")
