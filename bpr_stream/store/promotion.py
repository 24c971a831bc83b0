"""Records which model may be published.

The promoted name stands in each shard's reader record, so the script that claims the lists can check it, and a
failover takes it back in time with them.
"""

import time
from typing import NamedTuple

from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.connection import Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.lists import trending_maker
from bpr_stream.store.ownership import NOBODY
from bpr_stream.store.reader_parts import displace_others, layout_of

# ARGV: the name, the id of its shard, and the promotion's time and shards. Any other model's reader loses its place.
# Deleting first lets it run on a full Redis.
_PROMOTE = f"""
local earlier = redis.call('HMGET', KEYS[1], 'promoted', 'promoted_at')
if earlier[1] and tonumber(earlier[2] or 0) >= tonumber(ARGV[3]) then return end
redis.call('HDEL', KEYS[1], 'promoted')
redis.call('HSET', KEYS[1], 'promoted', ARGV[1], 'promoted_at', ARGV[3], 'promoted_shards', ARGV[4])
local held = redis.call('HMGET', KEYS[1], 'owner', 'model', 'model_id')
local is_ours = (held[2] or ARGV[1]) == ARGV[1] and held[3] == ARGV[2]
if held[1] and not is_ours then redis.call('HSET', KEYS[1], 'owner', '{NOBODY}') end
"""


class Promotion(NamedTuple):
    """The choice of the model that is published."""

    name: str
    time_ms: int = 0  # of `promote`; 0 for a model that counts as promoted because it was the first to be published
    shards: int = 1  # how many reader records name it


def read_promotion(client: Client, keys: Keys) -> Promotion | None:
    """Shard 0's record also names the model that an earlier version published with no promotion."""
    name, time_ms, shards, model = client.hmget(keys.reader, "promoted", "promoted_at", "promoted_shards", "model")
    if name:
        return Promotion(name.decode(), int(time_ms or 0), int(shards or 1))
    if keys.shard:
        return None
    published = model.decode() if model else trending_maker(client, keys)
    return Promotion(published) if published else None


def promoted_name(client: Client, keys: Keys) -> str | None:
    promotion = read_promotion(client, keys)
    return promotion.name if promotion else None


def record_promotion(client: Client, settings: Settings, shards: int) -> None:
    """Promote `model.name`. `shards` is the most that any model has."""
    earlier = [read_promotion(client, Keys(settings, shard)) for shard in range(shards)]
    time_ms = max([time.time_ns() // 10**6, *(each.time_ms + 1 for each in earlier if each)])
    write_promotion(client, settings, Promotion(settings.model.name, time_ms, shards))


def write_promotion(client: Client, settings: Settings, promotion: Promotion) -> None:
    """Record it, unless Redis has one that is no older. Shard 0 comes last, and is the one that commands ask."""
    settings = settings.replace({"model.name": promotion.name})
    for shard in reversed(range(promotion.shards)):
        keys = Keys(settings, shard)
        manifest = Checkpoints(client, keys).head().manifest
        model_id = manifest.model_id if manifest else ""
        client.eval(_PROMOTE, 1, keys.reader, keys.model, model_id, promotion.time_ms, promotion.shards)
        if promoted_name(client, keys) == promotion.name:
            displace_others(client, keys, layout_of(client, keys).most_parts)
