"""Deleting a model from Redis: its private keys, and the lists that it made."""

from itertools import chain, islice

from bpr_stream.persist.catalogue import LUA_ALIVE, keys_under, maker_of
from bpr_stream.persist.connection import Client, get_many
from bpr_stream.persist.keys import Keys

_BATCH_LISTS = 1000

_DROP = LUA_ALIVE + "if alive then return 0 end for _, key in ipairs(KEYS) do redis.call('UNLINK', key) end return 1"
_DELETE_IF_SAME = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('UNLINK', KEYS[1]) or 0"


def drop_shard(client: Client, keys: Keys, private: list[bytes]) -> bool:
    """Delete these keys all at once, unless a trainer is at work on them."""
    return bool(client.eval(_DROP, 1 + len(private), keys.head, *private))


def drop_lists(client: Client, keys: Keys) -> int:
    """Delete the lists that this model made, but none that a reader replaces meanwhile. Returns how many."""
    names, count = chain(keys_under(client, keys.user("")), keys_under(client, keys.similar(""))), 0
    while some := list(islice(names, _BATCH_LISTS)):
        deletions = client.pipeline(transaction=False)
        for name, value in zip(some, get_many(client, some), strict=True):
            if maker_of(value) == keys.model:
                deletions.execute_command("EVAL", _DELETE_IF_SAME, 1, name, value)  # a cluster pipeline has no `eval`
        count += sum(deletions.execute())
    return count
