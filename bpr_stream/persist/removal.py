"""Deleting a model from Redis: its private keys, and the lists that it made."""

from itertools import chain, islice

from bpr_stream.persist.catalogue import LUA_ALIVE, keys_under, maker_of
from bpr_stream.persist.connection import Client, get_many
from bpr_stream.persist.keys import Keys

_BATCH_KEYS = 1000

_DROP = LUA_ALIVE + "if alive then return 0 end for k = 2, #KEYS do redis.call('UNLINK', KEYS[k]) end return 1"
_DELETE_IF_SAME = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('UNLINK', KEYS[1]) or 0"


def drop_shard(client: Client, keys: Keys, private: list[bytes]) -> bool:
    """Unless a trainer is at work. Merged users' parts, which may be millions, go first; then the rest at once."""
    person = keys.person("").encode()
    parts, rest = ([key for key in private if key.startswith(person) == flag] for flag in (True, False))
    batches = [*(parts[start : start + _BATCH_KEYS] for start in range(0, len(parts), _BATCH_KEYS)), rest]
    return all(client.eval(_DROP, 1 + len(batch), keys.head, *batch) for batch in batches)


def drop_lists(client: Client, keys: Keys) -> int:
    """Delete the lists that this model made, but none that a reader replaces meanwhile. Returns how many."""
    names, count = chain(keys_under(client, keys.user("")), keys_under(client, keys.similar(""))), 0
    while some := list(islice(names, _BATCH_KEYS)):
        deletions = client.pipeline(transaction=False)
        for name, value in zip(some, get_many(client, some), strict=True):
            if maker_of(value) == keys.model:
                deletions.execute_command("EVAL", _DELETE_IF_SAME, 1, name, value)  # a cluster pipeline has no `eval`
        count += sum(deletions.execute())
    return count
