"""Gathers all that Redis holds of one person, in every model and shard, to answer a request for their data."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from bpr_stream.commands.explain.personal_parts import ShardData, shard_data
from bpr_stream.errors import StoredModelError
from bpr_stream.events.erasures import Erasures
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.connection import get_many
from bpr_stream.store.dead_letters import read_dead_letters, spellings_of
from bpr_stream.store.erased import read_erasures
from bpr_stream.store.lists import list_names
from bpr_stream.store.shard_exchange import ShardExchange
from bpr_stream.store.stored_model import StoredModel


@dataclass(slots=True)
class PersonalData:
    """All that Redis holds of one person."""

    ids: list[str]  # the one that was asked for, and each that any model has merged with it
    shards: list[ShardData] = field(default_factory=list)  # those that hold anything of them
    lists: dict[str, Any] = field(default_factory=dict)  # by key
    shared_histories: list[dict[str, Any]] = field(default_factory=list)  # the copies that shards' readers exchange
    dead_letters: list[dict[str, Any]] = field(default_factory=list)
    erased_at: dict[str, float] = field(default_factory=dict)  # by id, in Unix seconds
    notes: list[str] = field(default_factory=list)  # what could not be read


def personal_data(model: StoredModel, user_id: str) -> PersonalData:
    """It covers every model under the prefix. Shards are loaded one by one, as all may not fit in memory."""
    data = PersonalData([user_id])
    client = model.client
    keys = model.keys
    stores = [store for shards in model.every_shard().values() for store in shards]
    asked: dict[Checkpoints, int] = {}  # how many of the ids each was searched for
    found: dict[Checkpoints, list[ShardData]] = {}
    while store := next((each for each in stores if asked.get(each) != len(data.ids)), None):
        try:
            found[store] = shard_data(model.named(store.keys.model), store.keys.shard, data.ids, data.notes)
            data.ids = list(dict.fromkeys([*data.ids, *(id_ for each in found[store] for id_ in each.ids)]))
        except StoredModelError as error:
            data.notes.append(f"Shard {store.keys.shard} of the model {store.keys.model!r} is left out. {error}")
        asked[store] = len(data.ids)
    data.shards = [each for some in found.values() for each in some]
    data.notes = list(dict.fromkeys(data.notes))
    names = [keys.user(id_, name) for name in list_names(client, keys) for id_ in data.ids]
    values = zip(names, get_many(client, names), strict=True)
    data.lists = {name: msgspec.json.decode(value) for name, value in values if value}
    for store in stores:
        data.dead_letters += _dead_letters(store, data.ids)
        data.shared_histories += _shared_histories(store, data.ids) if store.keys.shard == 0 else ()
    erasures = Erasures()
    erasures.update(read_erasures(client, keys))
    data.erased_at = {id_: erasures.time_us(id_) / 1e6 for id_ in erasures.among(data.ids)}
    return data


def _dead_letters(store: Checkpoints, ids: Collection[str]) -> Iterator[dict[str, Any]]:
    """Those that hold an id as a whole word, so that u1 does not get the messages of u10."""
    word = re.compile(rf"(?<![\w.@+-])(?:{'|'.join(map(re.escape, spellings_of(ids)))})(?![\w@+-]|\.\w)")
    for letter in read_dead_letters(store.client, store.keys):
        if word.search(letter.value) or word.search(letter.detail):
            yield {"model": store.keys.model} | msgspec.structs.asdict(letter)


def _shared_histories(store: Checkpoints, ids: Collection[str]) -> Iterator[dict[str, Any]]:
    for id_, parts in zip(ids, ShardExchange(store.client, store.keys).parts(list(ids)), strict=True):
        for shard, part in parts.items():
            place = {"model": store.keys.model, "shard": shard, "id": id_}
            yield place | part._asdict() | {"flags": list(part.flags)}
