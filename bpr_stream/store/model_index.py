"""Keeps a set of the models under a prefix, so that finding them does not scan every list's key.

Whoever takes a shard over adds it. An earlier version did not, so each trainer's start also scans the keys once, in the
background, and then marks the set as whole. Without that mark, as after Redis was emptied, each caller scans.
"""

import re
from collections import defaultdict

from bpr_stream.settings import Settings
from bpr_stream.store.connection import Client
from bpr_stream.store.key_scan import keys_under
from bpr_stream.store.keys import Keys

_WHOLE = b"whole"  # every other member is a model's name, a space and a shard's number
_ADD = "redis.call('SREM', KEYS[1], ARGV[1]) redis.call('SADD', KEYS[1], ARGV[1])"  # it runs even on a full Redis


def add_to_index(client: Client, keys: Keys) -> None:
    client.eval(_ADD, 1, keys.model_index, f"{keys.model} {keys.shard}")


def remove_from_index(client: Client, keys: Keys) -> None:
    """Call it after the shard's keys were deleted."""
    client.srem(keys.model_index, f"{keys.model} {keys.shard}")
    if client.exists(keys.head):  # a trainer has started meanwhile
        add_to_index(client, keys)


def complete_index(client: Client, settings: Settings) -> None:
    members = [f"{name} {shard}" for name, shards in private_keys(client, settings).items() for shard in shards]
    client.sadd(Keys(settings).model_index, *members, _WHOLE)


def indexed_shards(client: Client, settings: Settings) -> dict[str, list[int]]:
    """The numbers of the shards that Redis has, by their model's name."""
    members = client.smembers(Keys(settings).model_index)
    if _WHOLE not in members:
        return {name: list(shards) for name, shards in private_keys(client, settings).items()}
    found = defaultdict(list)
    for name, number in sorted((name, int(number)) for name, number in map(bytes.split, members - {_WHOLE})):
        keys = Keys(settings.replace({"model.name": name.decode()}), number)
        if client.exists(keys.head, keys.pages):
            found[keys.model].append(number)
    return dict(found)


def private_keys(client: Client, settings: Settings) -> dict[str, dict[int, list[bytes]]]:
    """Scans for every model's keys, by its name and its shard. Names are compared here, never matched by Redis."""
    start = Keys(settings).models
    shape = re.compile(re.escape(start.encode()) + rb"\{([^{}\s]+):(\d+)\}:")
    found: dict[str, dict[int, list[bytes]]] = defaultdict(lambda: defaultdict(list))
    for key in keys_under(client, start):
        match = shape.match(key)
        if match:
            found[match[1].decode(errors="replace")][int(match[2])].append(key)
    return {name: dict(sorted(shards.items())) for name, shards in sorted(found.items())}
