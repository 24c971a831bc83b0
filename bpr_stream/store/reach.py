"""Counts how many of the published lists hold each item."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from bpr_stream.attribution.reach import ListCounts, Reach
from bpr_stream.model.catalogue import Catalogue
from bpr_stream.model.ids import Ids
from bpr_stream.records import NO_ROW
from bpr_stream.store.checkpoint import Checkpoints, batches_of
from bpr_stream.store.key_scan import keys_under
from bpr_stream.store.lists import ListStore
from bpr_stream.store.manifest import CATALOGUE, Manifest
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.text.titles import title_in

SAMPLED_LISTS = 50_000

_OF_USER = re.compile(r"(list:[^:]+:)?user:")


def count_lists(model: StoredModel, most_lists: int = SAMPLED_LISTS) -> ListCounts:
    """Of the prefix, whichever model made them. Redis scans in the order of its hashes, so the first are a sample."""
    keys = list(islice(_list_keys(model), most_lists + 1))
    counts = ListCounts(is_sample=len(keys) > most_lists)
    store = ListStore(model.client, model.keys)
    for some in batches_of(keys[:most_lists]):
        for key, found in zip(some, store.get_lists(some), strict=True):
            if found:
                counts.add(found.items, bool(_OF_USER.match(key, len(model.keys.prefix) + 1)))
    return counts


def read_reach(model: StoredModel, most_lists: int = SAMPLED_LISTS) -> Reach:
    """Of the model, it loads only the items' ids and the catalogue."""
    counts = count_lists(model, most_lists)
    items = set[str]()
    for shard in model.started_shards():
        ids, catalogue = _load_items(shard)
        if len(catalogue):  # every shard has all of it
            rows = np.flatnonzero(catalogue.flags).astype(np.int32)
            products = set(ids.at(rows[catalogue.variants.links(rows) == NO_ROW].tolist()))
            titles = {item: title_in(catalogue.item(item)) for item in counts.most_recommended()}
            return Reach.of(counts, products, titles, has_catalogue=True)
        items.update(filter(None, ids.texts))
    return Reach.of(counts, items, {}, has_catalogue=False)


def _list_keys(model: StoredModel) -> Iterator[str]:
    """Each once, as a scan may repeat some."""
    keys = model.keys
    starts = tuple(keys.list_starts)
    seen = {keys.trending}
    yield keys.trending
    for found in keys_under(model.client, f"{keys.prefix}:"):
        key = found.decode(errors="replace")
        if key.startswith(starts) and key not in seen:
            seen.add(key)
            yield key


def _load_items(shard: Checkpoints) -> tuple[Ids, Catalogue]:
    def load(manifest: Manifest) -> tuple[Ids, Catalogue]:
        ids = Ids()
        catalogue = Catalogue(ids)
        shard.load(manifest, {CATALOGUE: {"item_ids": ids, "catalogue": catalogue}})
        return ids, catalogue

    return shard.read_latest(load)
