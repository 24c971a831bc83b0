"""The models under a prefix: which there are, who is at work on them, and their removal."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import msgspec

from bpr_stream.errors import StoredModelError
from bpr_stream.persist.checkpoint import Checkpoints
from bpr_stream.persist.connection import Client
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.lists import PublishedList
from bpr_stream.persist.manifest import Manifest
from bpr_stream.persist.ownership import LUA_NOW, SILENCE_SECONDS
from bpr_stream.settings import Settings

_SCANNED_KEYS = 1000

# KEYS[1] is an owner's hash, which may be damaged.
_LUA_ALIVE = f"""{LUA_NOW}
local alive = now - (tonumber(redis.pcall('HGET', KEYS[1], 'heartbeat')) or 0) < {SILENCE_SECONDS}
"""
_IS_ALIVE = _LUA_ALIVE + "return alive"
_DROP = _LUA_ALIVE + "if alive then return 0 end for _, key in ipairs(KEYS) do redis.call('UNLINK', key) end return 1"
_DELETE_IF_SAME = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('UNLINK', KEYS[1]) or 0"


@dataclass(frozen=True, slots=True)
class ModelState:
    """One shard of a model."""

    manifest: Manifest | None
    damage: str | None
    is_trained: bool
    is_published: bool
    has_reader: bool  # of this model or another


def shards_of(client: Client, settings: Settings) -> list[Keys]:
    """The keys of each shard that the model's stored settings name."""
    manifest = Checkpoints(client, Keys(settings)).head().manifest
    return [Keys(settings, shard) for shard in range(manifest.settings.get("scale.shards", 1) if manifest else 1)]


def stored_shards(client: Client, settings: Settings) -> dict[str, dict[int, list[bytes]]]:
    """Every private key, by its model's name and its shard. Names are compared here, never matched by Redis."""
    start = Keys(settings).models
    shape = re.compile(re.escape(start.encode()) + rb"\{([^{}\s]+):(\d+)\}:")
    found: dict[str, dict[int, list[bytes]]] = defaultdict(lambda: defaultdict(list))
    for key in _keys_under(client, start):
        if match := shape.match(key):
            found[match[1].decode(errors="replace")][int(match[2])].append(key)
    return {name: dict(sorted(shards.items())) for name, shards in sorted(found.items())}


def state_of(client: Client, keys: Keys) -> ModelState:
    try:
        manifest, damage = Checkpoints(client, keys).head().manifest, None
    except StoredModelError as error:
        manifest, damage = None, str(error)
    is_trained, has_reader = (bool(client.eval(_IS_ALIVE, 1, key)) for key in (keys.head, keys.reader))
    if not has_reader:
        is_published = False
    elif manifest:
        is_published = client.hget(keys.reader, "model_id") == manifest.model_id.encode()
    else:
        is_published = _maker(client.get(keys.trending)) == keys.model
    return ModelState(manifest, damage, is_trained, is_published, has_reader)


def drop_shard(client: Client, keys: Keys, private: list[bytes]) -> bool:
    """Delete these keys all at once, unless a trainer is at work on them."""
    return bool(client.eval(_DROP, 1 + len(private), keys.head, *private))


def drop_lists(client: Client, keys: Keys) -> int:
    """Delete the users' lists that this model made, but none that a reader replaces meanwhile. Returns how many."""
    names, count = _keys_under(client, keys.user("")), 0
    while some := list(islice(names, _SCANNED_KEYS)):
        reads, deletions = client.pipeline(transaction=False), client.pipeline(transaction=False)
        for name in some:
            reads.get(name)
        for name, value in zip(some, reads.execute(raise_on_error=False), strict=True):
            if _maker(value) == keys.model:
                deletions.execute_command("EVAL", _DELETE_IF_SAME, 1, name, value)  # a cluster pipeline has no `eval`
        count += sum(deletions.execute())
    return count


def _keys_under(client: Client, start: str) -> Iterator[bytes]:
    yield from client.scan_iter(re.sub(r"[][*?\\]", r"\\\g<0>", start) + "*", _SCANNED_KEYS)


def _maker(value: bytes | None) -> str | None:
    try:
        return msgspec.json.decode(value or b"", type=PublishedList).model
    except (ValueError, TypeError):
        return None
