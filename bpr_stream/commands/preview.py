"""Ranks one list afresh, as `serve` would, for a query or for rules that the keys do not hold."""

from collections.abc import Sequence
from typing import Any

import msgspec

from bpr_stream.commands.loading import load_lists
from bpr_stream.lists.all_shards import AllShards
from bpr_stream.lists.conditions import any_of
from bpr_stream.lists.item_fields import ItemFields
from bpr_stream.lists.query import Query, rules_of
from bpr_stream.lists.query_fields import to_field_names
from bpr_stream.store.lists import published
from bpr_stream.store.stored_model import StoredModel


def preview_list(
    stored: StoredModel, query: Query, market: str | None, fields: Sequence[str] | None, notes: list[str]
) -> dict[str, Any]:
    """It loads every shard. `market` chooses the trending list for a user who has no history."""
    match = rules_of(stored.settings.lists, query.list_name, "user").match
    numbers = [shard.keys.shard for shard in stored.started_shards()]
    shards = AllShards({number: load_lists(stored, number, query.list_name, notes) for number in numbers})
    (answer,) = shards.answer(query)
    if answer.source == "trending" and not answer.arm and market and match:
        (answer,) = shards.answer(query._replace(filters=(any_of(match, [market]),)))
    value: dict[str, Any] = msgspec.to_builtins(published(answer, query.now))
    if fields is not None:
        value["fields"] = ItemFields(shards.first.model, to_field_names(fields)).of(answer.items)
    return value
