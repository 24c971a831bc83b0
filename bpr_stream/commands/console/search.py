"""Finds products by the words of their titles and ids."""

import weakref
from collections.abc import Callable
from itertools import repeat
from operator import contains
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW, Longs, Rows, distinct_rows
from bpr_stream.text.titles import readable, title_field

_MOST_WORDS = 8
_SEARCHED_CHARACTERS = 200  # of a title


class Found(NamedTuple):
    """Some of the products that match, and how many do."""

    rows: Rows
    total: int


class SearchIndex:
    """Holds each item's id and title as one text in lower case, by row. It follows the model's log of changes."""

    def __init__(self) -> None:
        self._model: Callable[[], Model | None] = lambda: None
        self._texts: NDArray[np.object_] = np.empty(0, object)
        self._seen: int | None = None
        self._waiting: Rows = np.zeros(0, np.int32)

    def catch_up(self, model: Model, most: int | None = None) -> bool:
        """Reads up to `most` of the items that have changed. Returns whether that was all."""
        size = len(model.item_ids.texts)
        changed = model.item_changes.since(self._seen) if self._model() is model else None
        if changed is None:
            self._waiting = np.arange(size, dtype=np.int32)
        elif len(changed):
            self._waiting = np.concatenate([self._waiting, distinct_rows(changed)])
        self._model = weakref.ref(model)
        self._seen = model.item_changes.position
        if size > len(self._texts):
            self._texts = np.concatenate([self._texts, np.full(size + size // 8 - len(self._texts), "", object)])
        rows = self._waiting[:most]
        self._waiting = self._waiting[len(rows) :]
        if len(rows):
            self._texts[rows] = _texts_of(model, rows.tolist())
        return not len(self._waiting)

    def find(self, model: Model, text: str, start: int, stop: int) -> Found:
        """Those that have every word, the most chosen first. An exact id leads, and a variant gives its product."""
        self.catch_up(model)
        rows = self._having(sorted(_folded(text).split(), key=len, reverse=True)[:_MOST_WORDS], model.items.size)
        variants = model.catalogue.variants
        is_found = np.zeros(model.items.size, np.bool_)
        is_found[variants.products(rows) if variants.is_used else rows] = True
        counts = model.items.data["count"].astype(np.int64)
        rows = np.flatnonzero(is_found & (model.catalogue.flags | (counts > 0))).astype(np.int32)
        exact = model.item_ids.row(model.product_of(text.strip()))
        if exact != NO_ROW:
            counts[exact] = counts.max() + 1
        return Found(most_chosen(rows, counts, stop)[start:], len(rows))

    def _having(self, words: list[str], size: int) -> Rows:
        """Python's `in` is several times as fast as numpy's search in strings."""
        rows: Rows = np.arange(size, dtype=np.int32)
        texts = self._texts[:size]
        for word in words:
            is_match = np.fromiter(map(contains, texts, repeat(word)), np.bool_, len(rows))
            rows = rows[is_match]
            texts = texts[is_match]
        return rows


def most_chosen(rows: Rows, counts: Longs, most: int) -> Rows:
    """The first of these items by their counts, and then by their rows, so that the pages of a search never overlap."""
    keys = rows - (counts[rows].astype(np.int64) << 32)
    first = np.argpartition(keys, most)[:most] if most < len(rows) else np.arange(len(rows))
    return rows[first[np.argsort(keys[first])]]


def _texts_of(model: Model, rows: list[int]) -> list[str]:
    ids = model.item_ids.at(rows)
    field = title_field(model.catalogue.fields)
    titles = model.catalogue.values([field], rows)[field] if field else [None] * len(rows)
    pairs = zip(ids, titles, strict=True)
    return [_folded(f"{item} {'' if title is None else title!s:.{_SEARCHED_CHARACTERS}}") for item, title in pairs]


def _folded(text: str) -> str:
    return (text if text.isprintable() else readable(text)).casefold()
