"""Looks up a few items' titles in Redis, by loading only the items' ids and the catalogue."""

import math
from collections.abc import Collection, Iterator

from bpr_stream.errors import StoredModelError
from bpr_stream.model.catalogue import Catalogue
from bpr_stream.model.ids import Ids
from bpr_stream.model.table import within
from bpr_stream.records import Arrays
from bpr_stream.store.checkpoint import Checkpoints, Head
from bpr_stream.store.codec import unpack
from bpr_stream.store.layers import catalogue_section
from bpr_stream.store.manifest import CATALOGUE, Layer
from bpr_stream.text.titles import title_in

_FEED_ENTRIES_PER_READ = 1000


class LargeCatalogueError(StoredModelError):
    """Reading the titles would take more bytes than were allowed."""


def stored_titles(checkpoints: Checkpoints, items: Collection[str], most_bytes: float) -> dict[str, str]:
    """The titles of those items that have one, in their order. Raises StoredModelError if the model cannot be read."""
    catalogue = stored_catalogue(checkpoints, most_bytes)
    titles = {item: title_in(catalogue.item(item)) for item in items}
    return {item: title for item, title in titles.items() if title}


def stored_catalogue(checkpoints: Checkpoints, most_bytes: float = math.inf) -> Catalogue:
    """The catalogue as the trainer now has it. It is empty if there is no model."""
    return checkpoints.retrying(lambda _: _load_catalogue(checkpoints, most_bytes))


def _load_catalogue(checkpoints: Checkpoints, most_bytes: float) -> Catalogue:
    """With no catalogue, the ids are not read."""
    head = checkpoints.head()
    item_ids = Ids()
    catalogue = Catalogue(item_ids)
    entries = list(_feed_entries(checkpoints, head))
    if not (head.manifest and (head.manifest.catalogue.items or any("catalogue" in entry for entry in entries))):
        return catalogue
    size_bytes = _size_bytes(checkpoints, head.manifest.layers)
    if size_bytes > most_bytes:
        raise LargeCatalogueError(f"Finding them means reading {size_bytes / 1e6:,.0f} MB of the catalogue.")
    checkpoints.load(head.manifest, {CATALOGUE: {"item_ids": item_ids, "catalogue": catalogue}})
    for entry in entries:
        item_ids.restore(within("item_ids", entry))
        if "catalogue" in entry:
            catalogue.restore({"change": entry["catalogue"]})
    return catalogue


def _size_bytes(checkpoints: Checkpoints, layers: list[Layer]) -> int:
    pipeline = checkpoints.client.pipeline(transaction=False)
    for layer in layers:
        section = catalogue_section(layer)
        for number in range(layer.pages[section]):
            pipeline.strlen(checkpoints.keys.page(layer.name, section, number))
    return int(sum(pipeline.execute()))


def _feed_entries(checkpoints: Checkpoints, head: Head) -> Iterator[Arrays]:
    """Those since the checkpoint that give items their rows or change the catalogue. `Feed` would need numba."""
    for start in range(head.position + 1, head.sequence + 1, _FEED_ENTRIES_PER_READ):
        last = min(start + _FEED_ENTRIES_PER_READ - 1, head.sequence)
        for _, fields in checkpoints.client.xrange(checkpoints.keys.feed, f"{start}-0", f"{last}-0"):
            arrays = unpack(fields[b"arrays"]) if b"arrays" in fields else {}
            if "catalogue" in arrays or len(arrays.get("item_ids.rows", ())):
                yield arrays
