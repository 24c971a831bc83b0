"""Says how many of a log's events are on the items of a catalogue, and why that may be few."""

import shlex
from collections import Counter
from collections.abc import Mapping

from bpr_stream.events.matching_field import matching_field
from bpr_stream.files.catalogue_file import CatalogueFile

_LOW_SHARE = 0.9


class Coverage:
    """An event is covered if its item is in the catalogue, or is the product of a variant that is.

    `counts` has the number of events on each item.
    """

    def __init__(self, items: CatalogueFile, counts: Mapping[str, int]) -> None:
        self._items = items
        self._missing = Counter(counts)
        total = self._missing.total()
        for batch in items.messages():
            for item, _ in batch:
                self._missing.pop(item, None)
        for product in items.products.values():
            self._missing.pop(product, None)
        self.share = 1 - self._missing.total() / total if total else 1.0

    @property
    def sentence(self) -> str:
        return f"The catalogue covers {self.share:.1%} of the events."

    def warning(self) -> str | None:
        if self.share >= _LOW_SHARE:
            return None
        [(missing, _)] = self._missing.most_common(1)
        own, _ = next(self._items.messages())[0]
        return (
            f"{1 - self.share:.1%} of the events are on items that {self._items.path} lacks, such as {missing!r}, so "
            f"they have no fields for rules or for learning. Its ids are like {own!r}. {self._advice()}"
        )

    def _advice(self) -> str:
        """Name the field whose values are the items of the most events that are not covered."""
        items = (fields for batch in self._items.batches() for _, fields, _ in batch if fields)
        found = matching_field(self._missing, items)
        if found:
            name, count = found
            return (
                f"Its field {name!r} has the items of {count:,} of those events. If that field names a variant's "
                f"product, --set {shlex.quote(f'catalogue.parent={name}')}. If it is the id, set catalogue.item."
            )
        return "If the two should match, check catalogue.item and events.item."
