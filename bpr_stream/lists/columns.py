"""The catalogue's fields as arrays by item row. Each is made when a rule first needs it, and then kept up."""

from collections.abc import Iterable
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpr_stream.compiled.jit import kernel
from bpr_stream.events.fields import to_text
from bpr_stream.model.catalogue import Catalogue
from bpr_stream.model.markets import hash_of
from bpr_stream.model.table import Table
from bpr_stream.records import Flags, Records, Rows

_SPAN = np.dtype([("start", np.int32), ("stop", np.int32)], align=True)
_SPARE_VALUES = 4096
_UNINDEXED_CHANGES = 1024  # after more changes of items than this, an index is made anew


class Tags(NamedTuple):
    """A TagColumn as kernels see it. Item i has the values numbered `values[spans[i].start : spans[i].stop]`."""

    spans: Records
    values: Rows
    field_of: Rows  # by value number: the position of its field among the column's


NO_TAGS = Tags(np.zeros(0, _SPAN), np.zeros(0, np.int32), np.zeros(0, np.int32))


class _Index(NamedTuple):
    """The items that had value number v at the catalogue's `position` are `rows[starts[v] : starts[v + 1]]`."""

    rows: Rows
    starts: Rows
    position: int


class TagColumn:
    """The values of one or more fields of any type, as text. Each distinct value of each field has a number."""

    _hashed: int  # how many of the values are in `_markets`
    _index: _Index | None

    def __init__(self, catalogue: Catalogue, fields: tuple[str, ...]) -> None:
        self._catalogue = catalogue
        self._fields = fields
        self._seen: int | None = None
        self._clear()

    @property
    def view(self) -> Tags:
        return Tags(self._spans.data, self._values.data, self._field_of.data)

    def refresh(self) -> None:
        catalogue = self._catalogue
        self._spans.grow(len(catalogue.flags))
        if self._seen == catalogue.changes.position:
            return
        rows = catalogue.changes.since(self._seen)
        if rows is None or self._values.size > 2 * self._live + _SPARE_VALUES:  # replaced values are left behind
            self._clear()
            self._spans.grow(len(catalogue.flags))
            rows = np.flatnonzero(catalogue.flags).astype(np.int32)
        self._read(np.unique(rows))
        self._seen = catalogue.changes.position

    def has_any(self, rows: Rows, texts: Iterable[str]) -> Flags:
        """Which of these items have one of those values in the first field."""
        numbers = self._numbers[0]
        wanted = np.zeros(len(self.texts), np.bool_)
        found = np.empty(len(rows), np.bool_)
        wanted[[numbers[text] for text in texts if text in numbers]] = True
        _mark_holders(self.view, rows, wanted, found)
        return found

    def holders(self, texts: Iterable[str]) -> Rows:
        """Every item that has one of those values in the first field, with repeats and some that changed lately."""
        changed = self._catalogue.changes.since(self._index.position if self._index else None)
        if self._index is None or changed is None or len(changed) > _UNINDEXED_CHANGES:
            self._index = self._new_index()
            changed = np.zeros(0, np.int32)
        rows, starts, _ = self._index
        numbers = (self._numbers[0].get(text, len(starts)) for text in texts)
        runs = (rows[starts[number] : starts[number + 1]] for number in numbers if number < len(starts) - 1)
        return np.concatenate([changed, *runs])

    def of(self, row: int) -> list[str]:
        start, stop = self._spans.data[row].item()
        return [self.texts[number] for number in self._values.data[start:stop].tolist()]

    def counts(self, rows: Rows) -> Rows:
        """For each value number, how many of these items have it."""
        counts = np.zeros(len(self.texts), np.int32)
        _count_holders(self.view, rows, counts)
        return counts

    def commonest(self, rows: Rows) -> Rows:
        """Of each of these items' values, the one that most of them have; -1 for an item with none."""
        found = np.full(len(rows), -1, np.int32)
        _find_commonest(self.view, rows, self.counts(rows), found)
        return found

    def text_of_market(self, market_hash: int) -> str | None:
        self._markets |= {hash_of(text): text for text in self.texts[self._hashed :]}
        self._hashed = len(self.texts)
        return self._markets.get(market_hash)

    def _clear(self) -> None:
        self._spans = Table(_SPAN)
        self._values = Table(np.int32)
        self._field_of = Table(np.int32)
        self._numbers: list[dict[str, int]] = [{} for _ in self._fields]
        self.texts: list[str] = []  # by value number
        self._markets: dict[int, str] = {}
        self._live = 0
        self._hashed = 0
        self._index = None

    def _new_index(self) -> _Index:
        starts = np.zeros(len(self.texts) + 1, np.int32)
        np.cumsum(self.counts(np.arange(self._spans.size, dtype=np.int32)), out=starts[1:])
        rows = np.empty(starts[-1], np.int32)
        _place_holders(self.view, starts.copy(), rows)
        return _Index(rows, starts, self._catalogue.changes.position)

    def _read(self, rows: Rows) -> None:
        values = list[int]()
        ends = list[int]()
        new_fields = list[int]()
        texts = self.texts
        columns = self._catalogue.values(self._fields, rows.tolist())
        for cells in zip(*(columns[name] for name in self._fields), strict=True):
            for field, (cell, numbers) in enumerate(zip(cells, self._numbers, strict=True)):
                for text in cell if type(cell) is list else () if cell is None else (to_text(cell),):
                    number = numbers.get(text)
                    if number is None:
                        number = len(texts)
                        numbers[text] = number
                        texts.append(text)
                        new_fields.append(field)
                    values.append(number)
            ends.append(len(values))
        spans = self._spans.data
        bounds = self._values.size + np.array([0, *ends])
        self._live += len(values) - int((spans["stop"][rows] - spans["start"][rows]).sum())
        spans["start"][rows] = bounds[:-1]
        spans["stop"][rows] = bounds[1:]
        _append(self._values, values)
        _append(self._field_of, new_fields)


class NumberColumn:
    """A field of numbers or times. An item that lacks it has NaN, which fails every comparison."""

    def __init__(self, catalogue: Catalogue, field: str) -> None:
        self._catalogue = catalogue
        self._field = field
        self._numbers = Table(np.float64)
        self._seen: int | None = None

    @property
    def data(self) -> NDArray[np.float64]:
        return self._numbers.data

    def refresh(self) -> None:
        catalogue = self._catalogue
        size = self._numbers.size
        self._numbers.grow(len(catalogue.flags))
        self.data[size:] = np.nan
        if self._seen != catalogue.changes.position:
            rows = catalogue.changes.since(self._seen)
            if rows is None:
                rows = np.arange(len(self.data), dtype=np.int32)
            cells = catalogue.values([self._field], rows.tolist())[self._field]
            self.data[rows] = [cell if type(cell) in (int, float) else np.nan for cell in cells]
            self._seen = catalogue.changes.position


class Columns:
    """The columns of one catalogue, up to date whenever they are asked for.

    Reading a field of a million items takes seconds, so a model's next `Lists` takes them over, also in another thread.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._tags = lru_cache(None)(lambda fields: TagColumn(catalogue, fields))
        self._numbers = lru_cache(None)(lambda field: NumberColumn(catalogue, field))
        self._lock = Lock()

    def tags(self, *fields: str) -> TagColumn:
        with self._lock:
            column = self._tags(fields)
            column.refresh()
        return column

    def numbers(self, field: str) -> NDArray[np.float64]:
        with self._lock:
            column = self._numbers(field)
            column.refresh()
        return column.data


def _append(table: Table, values: list[int]) -> None:
    table.grow(table.size + len(values))
    table.data[table.size - len(values) :] = values


@kernel
def _mark_holders(tags: Tags, rows: Rows, wanted: Flags, found: Flags) -> None:
    for k, i in enumerate(rows):
        found[k] = False
        for value in tags.values[tags.spans[i].start : tags.spans[i].stop]:
            found[k] |= wanted[value]


@kernel
def _count_holders(tags: Tags, rows: Rows, counts: Rows) -> None:
    for i in rows:
        for value in tags.values[tags.spans[i].start : tags.spans[i].stop]:
            counts[value] += 1


@kernel
def _place_holders(tags: Tags, places: Rows, rows: Rows) -> None:
    """A counting sort of all items by value. `places[v]` is where the next holder of v goes in `rows`."""
    for i in range(len(tags.spans)):
        for value in tags.values[tags.spans[i].start : tags.spans[i].stop]:
            rows[places[value]] = i
            places[value] += 1


@kernel
def _find_commonest(tags: Tags, rows: Rows, counts: Rows, found: Rows) -> None:
    for k, i in enumerate(rows):
        for value in tags.values[tags.spans[i].start : tags.spans[i].stop]:
            if found[k] < 0 or counts[value] > counts[found[k]]:
                found[k] = value
