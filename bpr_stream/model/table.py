"""Growing arrays that know which of their rows have changed, and how any part of a model is saved as named arrays."""

import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from bpr_stream.model.memory_limits import address_limit_bytes
from bpr_stream.records import Arrays

_CACHE_LINE_BYTES = 64
_ROW_NUMBER_BYTES = 4
_QUICK_COPY_BYTES = 4 * 2**20
_LARGE_ROOM_BYTES = 640 * 2**20  # holds the neighbours of a million items
_Value = TypeVar("_Value")


Marks = NDArray[np.uint8]  # one for each row
MoreBytes = Callable[[NDArray[np.intp]], NDArray[Any]]  # what each of these rows holds outside its table


class Choice(Protocol):
    """Chooses the rows that a dump holds."""

    @property
    def is_first(self) -> bool:
        """Whether the dump is read before any other that has these rows, so that it may leave out empty ones."""

    def take(self, marks: Marks, row_bytes: int, more_bytes: MoreBytes | None = None) -> NDArray[np.intp]:
        """The chosen rows of one table, whose marks are cleared."""


class Since(enum.IntFlag):
    """All rows, or those that have changed since the last checkpoint or the last feed entry."""

    START = 0
    CHECKPOINT = 1
    FEED = 2

    @property
    def is_first(self) -> bool:
        return self is Since.START

    def rows(self, marks: Marks) -> NDArray[np.intp]:
        return np.arange(len(marks)) if self.is_first else np.flatnonzero((marks & int(self)).astype(bool))

    def take(self, marks: Marks, row_bytes: int, more_bytes: MoreBytes | None = None) -> NDArray[np.intp]:
        rows = self.rows(marks)
        marks[:] = 0
        return rows


CHANGED = int(Since.CHECKPOINT | Since.FEED)


class MissingArrayError(Exception):
    """What was saved lacks a part, or one of a part's fields."""


class Part(Protocol):
    """Anything that a checkpoint holds."""

    def dump(self, choice: Choice) -> Arrays: ...

    def restore(self, arrays: Arrays) -> None: ...


class View(NamedTuple):
    """A table as kernels see it. Whoever writes `data[row]` sets `changed[row] = CHANGED`."""

    data: NDArray[Any]
    changed: NDArray[np.uint8]


def room_for(size: int, row_bytes: int) -> int:
    """How many rows to allocate for an array that has outgrown its room, and now has `size`.

    Copying a large array would pause learning, so it gets far more than it needs. Untouched rows take only addresses,
    so it does not where those are limited.
    """
    if size * row_bytes < _QUICK_COPY_BYTES or address_limit_bytes() is not None:
        return 2 * size
    return max(2 * size, _LARGE_ROOM_BYTES // row_bytes)


class Table:
    """Rows of one type. A structured type is stored field by field, by name."""

    def __init__(self, dtype: DTypeLike, size: int = 0, derived: tuple[str, ...] = ()) -> None:
        self._dtype = np.dtype(dtype)
        self._stored = [name for name in self._dtype.names or ["values"] if name not in derived]
        self.row_bytes = self._dtype.itemsize
        self.size = 0
        self.view = self._allocate(max(size, 1))
        self._stored_bytes = _ROW_NUMBER_BYTES + sum(self._column(name)[:1].nbytes for name in self._stored)
        self.grow(size)

    @property
    def data(self) -> NDArray[Any]:
        return self.view.data[: self.size]

    def grow(self, size: int) -> None:
        """Have at least `size` rows. New rows are zero, and untouched ones take no memory."""
        if size > len(self.view.changed):
            old = self.view
            self.view = self._allocate(room_for(size, self.row_bytes))
            self.view.data[: self.size] = old.data[: self.size]
            self.view.changed[: self.size] = old.changed[: self.size]
        self.size = max(self.size, size)

    def put(self, rows: Any, values: Any) -> None:
        self.view.data[rows] = values
        self.view.changed[rows] = CHANGED

    def clear(self, rows: NDArray[Any]) -> None:
        self.put(rows, np.zeros((), self._dtype))

    def changed_rows(self, since: Since) -> NDArray[np.intp]:
        return since.rows(self.view.changed[: self.size])

    def forget(self, rows: NDArray[Any], since: Since) -> None:
        """Take that mark off these rows."""
        self.view.changed[rows] &= 0xFF ^ int(since)

    def take(self, choice: Choice, more_bytes: MoreBytes | None = None) -> NDArray[np.intp]:
        return choice.take(self.view.changed[: self.size], self._stored_bytes, more_bytes)

    def dump(self, choice: Choice) -> Arrays:
        return self.dump_rows(self.take(choice))

    def dump_rows(self, rows: NDArray[Any]) -> Arrays:
        arrays = {name: self._column(name)[rows] for name in self._stored}
        return arrays | {"rows": rows.astype(np.int32), "size": np.array(self.size)}

    def restore(self, arrays: Arrays) -> None:
        self.grow(int(arrays["size"]))
        for name in self._stored if len(arrays["rows"]) else ():
            self._column(name)[arrays["rows"]] = arrays[name]

    def _column(self, name: str) -> NDArray[Any]:
        return self.view.data[name] if self._dtype.names else self.view.data

    def _allocate(self, capacity: int) -> View:
        size_bytes = capacity * self.row_bytes
        raw = np.zeros(size_bytes + _CACHE_LINE_BYTES, np.uint8)
        start = -raw.ctypes.data % _CACHE_LINE_BYTES
        data = raw[start : start + size_bytes].view(self._dtype)
        return View(data, np.zeros(capacity, np.uint8))


class SmallTable(Table):
    """A few rows that are always taken whole, so that kernels need not mark them."""

    def take(self, choice: Choice, more_bytes: MoreBytes | None = None) -> NDArray[np.intp]:
        return np.arange(self.size)


class SparseTable(Table):
    """A snapshot leaves out its rows that are all zero, as those of a catalogue's items with no events are."""

    def take(self, choice: Choice, more_bytes: MoreBytes | None = None) -> NDArray[np.intp]:
        rows = super().take(choice, more_bytes)
        if not choice.is_first:
            return rows
        words = self.data.view(np.uint64).reshape(self.size, self.row_bytes // 8)
        return rows[np.flatnonzero(words[rows].max(axis=1))]


def packed(value: object) -> NDArray[np.uint8]:
    """Texts and small records as an array of MessagePack, so that they can be saved with the tables."""
    return np.frombuffer(msgspec.msgpack.encode(value), np.uint8)


def unpacked(array: NDArray[np.uint8], shape: type[_Value]) -> _Value:
    return msgspec.msgpack.decode(array.data, type=shape)


def named(name: str, arrays: Arrays) -> Arrays:
    return {f"{name}.{key}": array for key, array in arrays.items()}


def within(name: str, arrays: Arrays) -> Arrays:
    """The inverse of `named`."""
    return {key[len(name) + 1 :]: array for key, array in arrays.items() if key.startswith(f"{name}.")}


def dump_parts(parts: Mapping[str, Part], choice: Choice) -> Arrays:
    return {key: array for name, part in parts.items() for key, array in named(name, part.dump(choice)).items()}


def restore_parts(parts: Mapping[str, Part], arrays: Arrays) -> None:
    for name, part in parts.items():
        try:
            part.restore(within(name, arrays))
        except KeyError as error:
            raise MissingArrayError(f"it lacks the array {name}.{error.args[0]}") from None
