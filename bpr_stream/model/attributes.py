"""What the model learns from the catalogue: each item's attributes, and each attribute's count and best items.

An attribute is one value of one field, such as a brand or a word of a title. It is known only by a hash, and its count
lies in a table of fixed size, so memory is bounded however many values the catalogue has. Two attributes may share a
row there; whoever takes an item from a row checks that it has the attribute.
"""

import re
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.lanes import least, prefetch, read, write
from bpr_stream.compiled.maths import exp
from bpr_stream.model.table import CHANGED, Choice, MoreBytes, Table, View, named, within
from bpr_stream.model.trend import RATES, T30K, trend_count
from bpr_stream.records import Arrays, Longs, Records, Rows

MOST_ATTRIBUTES = 16
BOARD = 16
ITEM_ATTRIBUTES = np.dtype(
    [
        ("hashes", np.uint32, (MOST_ATTRIBUTES,)),  # the used places come first; 0 is an unused one
        ("siblings", np.uint8, (MOST_ATTRIBUTES,)),  # how many of the item's attributes are of the same field
    ],
    align=True,
)
ATTRIBUTE = np.dtype(
    [
        ("weights", np.float32, (BOARD,)),  # the members' T30k, as of `last_seen`
        ("members", np.int32, (BOARD,)),  # item + 1; 0 is an empty place
        ("last_seen", np.int64),
        ("count", np.float32),  # of its items' events, halving as T30k does
    ],
    align=True,
)

_ROWS = 2**18
_RATE = RATES[T30K]
_NEW_WEIGHT = 0.3  # on the boards, of an item with no events
_WORD = re.compile(r"\w+")


def attributes_of(columns: Mapping[str, Sequence[Any]], types: Mapping[str, str], count: int) -> Records:
    """The first 16 attributes of each of `count` items, from their values by field: tags, then numbers, then words."""
    records = np.zeros(count, ITEM_ATTRIBUTES)
    used = np.zeros(count, np.int64)
    for name in [name for kind in _TEXTS for name in sorted(columns) if types[name] == kind]:
        texts, counts = _TEXTS[types[name]](columns[name])
        seed = zlib.crc32(f"{name}\0".encode())
        hashes = np.fromiter(map(zlib.crc32, map(str.encode, texts), repeat(seed)), np.uint32)
        owners = np.repeat(np.arange(count), counts)
        places = np.arange(len(owners)) + (used + counts - counts.cumsum())[owners]
        fits = places < MOST_ATTRIBUTES
        kept = np.minimum(counts, MOST_ATTRIBUTES - used)
        at = owners[fits], places[fits]
        records["hashes"][at] = np.maximum(hashes[fits], 1)
        records["siblings"][at] = kept[at[0]]
        used += kept
    return records


Texts = tuple[Iterable[str], Longs]  # those of all items in one run, and how many each item has


def _in_one_run(groups: Sequence[Collection[str]]) -> Texts:
    return chain.from_iterable(groups), np.fromiter(map(len, groups), np.int64, len(groups))


def _tags(values: Sequence[Any]) -> Texts:
    if set(map(type, values)) == {str}:
        return values, np.ones(len(values), np.int64)
    return _in_one_run([value if type(value) is list else () if value is None else (str(value),) for value in values])


def _sizes(values: Sequence[Any]) -> Texts:
    """Numbers that are within about 40% of each other count as one value."""
    numbers = np.array([value if isinstance(value, int | float) else 0 for value in values], np.float64)
    sizes = np.floor(2 * np.log2(numbers[numbers > 0])).astype(np.int64)
    return map(str, sizes.tolist()), (numbers > 0).astype(np.int64)


def _words(values: Sequence[Any]) -> Texts:
    words = (() if value is None else dict.fromkeys(_WORD.findall(str(value).lower())) for value in values)
    return _in_one_run([list(each)[:MOST_ATTRIBUTES] for each in words])


# By the type of a field, in the order in which they are taken.
_TEXTS: dict[str, Callable[[Sequence[Any]], Texts]] = {"tags": _tags, "number": _sizes, "text": _words}
ATTRIBUTE_TYPES = _TEXTS.keys()


class AttributesView(NamedTuple):
    """The attributes, as kernels see them."""

    of_items: Records  # it may end before the last item, and is empty with no catalogue
    rows: View


class _UsedRows(Table):
    """A large table of which only the rows that were ever written are stored."""

    def __init__(self) -> None:
        super().__init__(ATTRIBUTE)
        self._is_used = np.zeros(_ROWS, np.bool_)

    def take(self, choice: Choice, more_bytes: MoreBytes | None = None) -> NDArray[np.intp]:
        is_used = self._is_used[: self.size]
        is_used |= self.view.changed[: self.size] > 0
        used = np.flatnonzero(is_used)
        marks = self.view.changed[used]
        places = choice.take(marks, self._stored_bytes)
        self.view.changed[used] = marks
        return used[places]

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        self._is_used[arrays["rows"]] = True


class Attributes:
    """Holds each item's attributes, and the counts of each attribute."""

    def __init__(self) -> None:
        self.of_items = Table(ITEM_ATTRIBUTES)
        self._rows = _UsedRows()

    @property
    def view(self) -> AttributesView:
        return AttributesView(self.of_items.data, self._rows.view)

    def differ(self, rows: Rows, attributes: Records) -> NDArray[np.bool_]:
        """Which of these items have other attributes now."""
        before = np.zeros(len(rows), ITEM_ATTRIBUTES)
        is_inside = rows < self.of_items.size
        before[is_inside] = self.of_items.data[rows[is_inside]]
        is_changed: NDArray[np.bool_] = before != attributes
        return is_changed

    def put(self, rows: Rows, attributes: Records, items: Records, clock: int) -> None:
        if len(rows):
            self.of_items.grow(int(rows.max()) + 1)
            self._rows.grow(_ROWS)
            _join(self.view, rows, attributes, items, clock)
            self.of_items.put(rows, attributes)

    def dump(self, choice: Choice) -> Arrays:
        return named("items", self.of_items.dump(choice)) | named("rows", self._rows.dump(choice))

    def restore(self, arrays: Arrays) -> None:
        self.of_items.restore(within("items", arrays))
        self._rows.restore(within("rows", arrays))


@step
def row_of(attribute: Any) -> Any:
    return np.uint32(attribute) & np.uint32(_ROWS - 1)


@step
def decay_since(row: Any, clock: int) -> Any:
    """What brings the row's count and weights up to that clock."""
    return exp((row.last_seen - clock) * _RATE)


@step
def has_attribute(own: Any, attribute: Any) -> bool:
    found = False
    for k in range(MOST_ATTRIBUTES):
        found |= own.hashes[k] == attribute
    return found


@step
def count_attributes(attributes: AttributesView, i: int, item: Any, influence: float, clock: int) -> None:
    """Add an event of item i, which `item` has counted already, to each of its attributes."""
    if i < len(attributes.of_items):
        hashes = attributes.of_items[i].hashes
        for attribute in hashes:
            prefetch(attributes.rows.data, row_of(attribute))
        for attribute in hashes:
            if attribute:
                _add(attributes.rows, attribute, influence, i, item.trends[T30K], clock)


@kernel
def _join(attributes: AttributesView, rows: Rows, new: Records, items: Records, clock: int) -> None:
    """An item brings the events that it has had to each attribute that is new to it."""
    for k, i in enumerate(rows):
        count = trend_count(items[i], T30K, clock)
        for attribute in new[k].hashes:
            if attribute and not has_attribute(attributes.of_items[i], attribute):
                _add(attributes.rows, attribute, count, i, max(count, _NEW_WEIGHT), clock)


@step
def _add(rows: View, attribute: Any, count: Any, i: int, weight: Any, clock: int) -> None:
    """The item keeps its place on the attribute's board, or takes that of the lightest member if it is heavier."""
    row = rows.data[row_of(attribute)]
    decay = decay_since(row, clock)
    weights = read(row.weights) * decay
    write(row.weights, weights)
    row.count = row.count * decay + count
    row.last_seen = clock
    rows.changed[row_of(attribute)] = CHANGED
    place = least(weights)
    for k in range(BOARD):
        place = k if row.members[k] == i + 1 else place
    if row.members[place] == i + 1 or weight > row.weights[place]:
        row.members[place] = i + 1
        row.weights[place] = weight
