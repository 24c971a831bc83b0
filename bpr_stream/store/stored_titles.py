"""Looks up a few items' titles in Redis, by reading only the items' ids and the catalogue. It loads no model."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from bpr_stream.errors import StoredModelError
from bpr_stream.model.catalogue import CatalogueChange, fields_in
from bpr_stream.model.table import unpacked
from bpr_stream.records import Arrays
from bpr_stream.store.array_index import ArrayIndex
from bpr_stream.store.checkpoint import Checkpoints, Head
from bpr_stream.store.codec import unpack
from bpr_stream.store.manifest import FACTS
from bpr_stream.text.titles import title_in

_ROWS = "item_ids.rows"
_IDS = "item_ids.texts"
_CATALOGUE = "catalogue.change"
_CATALOGUE_IN_FEED = "catalogue"
_FEED_ENTRIES_PER_READ = 1000


class LargeCatalogueError(StoredModelError):
    """Reading the titles would take more bytes than were allowed."""


def stored_titles(checkpoints: Checkpoints, items: Collection[str], most_bytes: float) -> dict[str, str]:
    """The titles of those items that have one, in their order. Raises StoredModelError if the model cannot be read."""
    head = checkpoints.head()
    wanted = set(items)
    ids: dict[int, str] = {}  # of the wanted items, by row
    entries: dict[int, bytes] = {}
    try:
        for arrays in _changes(checkpoints, head, most_bytes):
            rows = arrays[_ROWS]
            texts = unpacked(arrays[_IDS], list[str])
            for row in rows[np.isin(rows, list(ids))].tolist():  # it may have passed to another item
                del ids[row]
            ids |= {int(rows[k]): text for k, text in enumerate(texts) if text in wanted}
            if _CATALOGUE in arrays:
                change = unpacked(arrays[_CATALOGUE], CatalogueChange)
                entries |= {change.rows[k]: change.entries[k] for k in np.flatnonzero(np.isin(change.rows, list(ids)))}
        titles = {item: title_in(fields_in(entries.get(row, b""))) for row, item in ids.items()}
    except (ValueError, TypeError, LookupError) as error:
        raise StoredModelError(f"The stored catalogue cannot be decoded ({error}).") from None
    return {item: title for item in items if (title := titles.get(item))}


def _changes(checkpoints: Checkpoints, head: Head, most_bytes: float) -> Iterator[Arrays]:
    """The ids and the catalogue in each layer, and then in each entry of the feed. Nothing if there is no catalogue."""
    if head.manifest is None:
        return
    feed = list(_feed_changes(checkpoints, head))
    if not (head.manifest.catalogue.items or any(_CATALOGUE in entry for entry in feed)):
        return
    index = ArrayIndex(checkpoints, head.manifest.layers, FACTS)
    layers = [{name: layer[name] for name in (_ROWS, _IDS, _CATALOGUE) if name in layer} for layer in index.extents]
    if (size_bytes := sum(extent.size for layer in layers for extent in layer.values())) > most_bytes:
        raise LargeCatalogueError(f"Finding them means reading {size_bytes / 1e6:,.0f} MB of the catalogue.")
    arrays = iter(index.arrays([extent for layer in layers for extent in layer.values()]))
    yield from ({name: next(arrays) for name in layer} for layer in layers)
    yield from feed


def _feed_changes(checkpoints: Checkpoints, head: Head) -> Iterator[Arrays]:
    for start in range(head.position + 1, head.sequence + 1, _FEED_ENTRIES_PER_READ):
        last = min(start + _FEED_ENTRIES_PER_READ - 1, head.sequence)
        entries: Any = checkpoints.client.xrange(checkpoints.keys.feed, f"{start}-0", f"{last}-0")
        for arrays in (unpack(fields[b"arrays"]) for _, fields in entries if b"arrays" in fields):
            if _CATALOGUE_IN_FEED in arrays:
                yield {_ROWS: arrays[_ROWS], _IDS: arrays[_IDS], _CATALOGUE: arrays[_CATALOGUE_IN_FEED]}
            elif len(arrays[_ROWS]):
                yield {_ROWS: arrays[_ROWS], _IDS: arrays[_IDS]}
