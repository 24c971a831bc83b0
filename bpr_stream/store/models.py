"""Says who is at work on a model, and deletes a model's keys and lists."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from bpr_stream.errors import BprError, StoredModelError
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints, batches_of
from bpr_stream.store.connection import REDIS_ERRORS, Client, get_many
from bpr_stream.store.key_scan import keys_under
from bpr_stream.store.keys import Keys
from bpr_stream.store.list_ownership import DELETE_IF_SAME
from bpr_stream.store.lists import maker_of, trending_maker
from bpr_stream.store.manifest import Manifest
from bpr_stream.store.model_index import remove_from_index
from bpr_stream.store.ownership import NOBODY, SILENCE_SECONDS
from bpr_stream.store.reader_parts import records_in_use
from bpr_stream.store.scripts import LUA_NOW, run_script

_BATCH_KEYS = 1000
_HEAD = re.compile(r"(?P<prefix>.+):model:\{(?P<name>.+):0\}:head")

# KEYS[1] is an owner's hash, which may be damaged.
_ALIVE = f"""{LUA_NOW}
local alive = now - (tonumber(redis.pcall('HGET', KEYS[1], 'heartbeat')) or 0) < {SILENCE_SECONDS}
"""
_IS_ALIVE = f"{_ALIVE}return alive and redis.call('HGET', KEYS[1], 'owner') ~= '{NOBODY}'"
_DROP = _ALIVE + "if alive then return 0 end for k = 2, #KEYS do redis.call('UNLINK', KEYS[k]) end return 1"


@dataclass(frozen=True, slots=True)
class ModelState:
    """One shard of a model."""

    manifest: Manifest | None
    damage: str | None
    is_trained: bool
    is_published: bool
    has_reader: bool  # of this model or another
    parts: tuple[bool, ...]  # whether each has a reader


@dataclass(frozen=True, slots=True)
class Summary:
    """A model, over its shards."""

    model: str
    settings: dict[str, Any]
    shards: int
    events: int
    users: int
    size_bytes: int
    saved_at: float | None  # of the oldest checkpoint
    trained: bool
    published: bool
    promoted: bool
    unreadable: bool


def state_of(client: Client, keys: Keys) -> ModelState:
    try:
        manifest = Checkpoints(client, keys).head().manifest
        damage = None
    except StoredModelError as error:
        manifest = None
        damage = str(error)
    records = records_in_use(client, keys)
    is_trained, *are_alive = (bool(run_script(client, _IS_ALIVE, [key])) for key in (keys.head, *records))
    if not any(are_alive):
        is_published = False
    elif manifest:
        is_published = client.hget(records[are_alive.index(True)], "model_id") == manifest.model_id.encode()
    else:
        is_published = trending_maker(client, keys) == keys.model
    return ModelState(manifest, damage, is_trained, is_published, any(are_alive), tuple(are_alive))


def summarise(client: Client, settings: Settings, shards: Iterable[int]) -> Summary:
    states = [state_of(client, Keys(settings, shard)) for shard in shards]
    manifests = [state.manifest for state in states if state.manifest]
    return Summary(
        model=settings.model.name,
        settings=manifests[0].settings if manifests else {},
        shards=len(states),
        events=sum(manifest.counts.events for manifest in manifests),
        users=sum(manifest.counts.users for manifest in manifests),
        size_bytes=sum(layer.size_bytes for manifest in manifests for layer in manifest.layers),
        saved_at=min((manifest.saved_at for manifest in manifests), default=None),
        trained=any(state.is_trained for state in states),
        published=any(state.is_published for state in states),
        promoted=client.hget(Keys(settings).reader, "promoted") == settings.model.name.encode(),
        unreadable=any(state.damage for state in states),
    )


def manifests_under_any_prefix(client: Client, settings: Settings) -> Iterator[Manifest]:
    """That of shard 0 of every model that can be read. It scans every key."""
    for key in client.scan_iter("*:model:{*:0}:head", 10_000):
        found = _HEAD.fullmatch(key.decode(errors="replace"))
        with suppress(BprError, *REDIS_ERRORS):
            if found:
                keys = Keys(settings.replace({"redis.prefix": found["prefix"], "model.name": found["name"]}))
                yield from filter(None, [Checkpoints(client, keys).head().manifest])


def drop_shard(client: Client, keys: Keys, private: list[bytes]) -> bool:
    """Delete these keys, unless a trainer is at work. The head goes last, with the set that names the pages."""
    last = [key for key in private if key in (keys.head.encode(), keys.pages.encode())]
    person = keys.person("").encode()
    parts = [key for key in private if key.startswith(person)]  # there may be millions, and the model is whole without
    rest = [key for key in private if key not in last and not key.startswith(person)]
    batches = [*batches_of(parts), *(batches_of(rest) or [[]])]
    batches[-1] = [*batches[-1], *last]
    is_dropped = all(run_script(client, _DROP, [keys.head, *batch]) for batch in batches)
    if is_dropped:
        remove_from_index(client, keys)
    return is_dropped


def drop_lists(client: Client, keys: Keys) -> int:
    """Delete the lists that this model made, but none that a reader replaces meanwhile. Returns how many."""
    names = chain.from_iterable(keys_under(client, start) for start in keys.list_starts)
    count = 0
    while some := list(islice(names, _BATCH_KEYS)):
        deletions = client.pipeline(transaction=False)
        for name, value in zip(some, get_many(client, some), strict=True):
            if maker_of(value) == keys.model:
                deletions.execute_command("EVAL", DELETE_IF_SAME, 1, name, value)  # a cluster pipeline has no `eval`
        count += sum(deletions.execute())
    return count
