"""Encodes many lists as JSON at once. The bytes are those that msgspec gives for each `PublishedList`.

msgspec still encodes all text: each distinct item's id once for the batch, and the fields that the lists share. A
kernel copies those pieces and writes the scores. No id is kept between batches, so a row may get another at any time.
"""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.top import Top
from bpr_stream.lists.query import SCORE_DECIMALS, lists_of_ids
from bpr_stream.model.model import Model
from bpr_stream.model.table import Table
from bpr_stream.records import NO_ROW, Rows
from bpr_stream.store.lists import PublishedList, encoded

_Bytes = NDArray[np.uint8]

_FEWEST_LISTS = 4  # for fewer, calling the kernels costs more than it saves
_SCORE_LIMIT = 1e9  # below it, a rounded score's own digits are the shortest text that reads back as it
_SCORE_BYTES = len("-1000000000.,") + SCORE_DECIMALS
_SCALE = 10**SCORE_DECIMALS
_NEWLINE, _COMMA, _MINUS, _POINT, _ZERO = b"\n,-.0"  # JSON has no raw newline, so one can end each piece
# The pieces of a list around its two arrays. The items' ids follow them.
_BEFORE_ITEMS, _BEFORE_SCORES, _AFTER_SCORES, _FIRST_ID = range(4)

_encode_lines = msgspec.json.Encoder().encode_lines


class _Pieces(NamedTuple):
    """Lines of JSON text."""

    text: _Bytes
    starts: Rows  # of each line, and then the end


class ListEncoder:
    """Turns one model's ranked lists into the values of their keys."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._numbers = Table(np.int32)  # by item: its place among a batch's distinct items

    def encode(self, top: Top, shared: PublishedList) -> list[str]:
        """Each list as `encoded` gives it. `shared` has no items or scores, and gives the other fields."""
        if not top.items.size:
            return [encoded(shared)] * len(top.items)
        values = self.encode_in_bulk(top, shared) if len(top.items) >= _FEWEST_LISTS else None
        if values is not None:
            return values
        lists = lists_of_ids(top, self._model, SCORE_DECIMALS)
        return [encoded(msgspec.structs.replace(shared, items=items, scores=scores)) for items, scores in lists]

    def encode_in_bulk(self, top: Top, shared: PublishedList) -> list[str] | None:
        """None if a score is huge or not a number, as it is only in a model that has diverged."""
        top = Top(np.ascontiguousarray(top.items), np.ascontiguousarray(top.scores))
        ids = self._model.item_ids
        self._numbers.grow(len(ids.texts))
        distinct = np.empty(top.items.size, np.int32)
        count = _number_items(top, self._numbers.data, distinct)
        if count < 0:
            return None
        around = _encode_lines([shared]).replace(b"[]", b"[\n]", 2)
        text = np.frombuffer(around + _encode_lines(ids.at(distinct[:count].tolist())), np.uint8)
        pieces = _Pieces(text, np.empty(_FIRST_ID + count + 1, np.int32))
        longest_id_bytes = _find_starts(pieces)
        out = np.empty(len(top.items) * len(around) + top.items.size * (longest_id_bytes + _SCORE_BYTES), np.uint8)
        size = _write_lists(top, self._numbers.data, pieces, out)
        return str(out.data[:size], "utf-8").split("\n")[:-1]


@kernel
def _number_items(top: Top, numbers: Rows, distinct: Rows) -> int:
    """Fill in `distinct`, so that distinct[numbers[item]] == item. Returns their count, or -1 for an unusual score.

    `numbers` may hold what earlier batches have left.
    """
    count = 0
    for row in range(len(top.items)):
        for place, item in enumerate(top.items[row]):
            if item == NO_ROW:
                continue
            if not abs(top.scores[row, place]) < _SCORE_LIMIT:
                return -1
            if numbers[item] >= count or distinct[numbers[item]] != item:
                numbers[item] = count
                distinct[count] = item
                count += 1
    return count


@kernel
def _find_starts(pieces: _Pieces) -> int:
    """Fill in `pieces.starts`. Returns the size of the longest id, with its newline."""
    pieces.starts[0] = 0
    line = 0
    longest = 0
    for at, byte in enumerate(pieces.text):
        if byte == _NEWLINE:
            if line >= _FIRST_ID:
                longest = max(longest, at + 1 - pieces.starts[line])
            line += 1
            pieces.starts[line] = at + 1
    return longest


@kernel
def _write_lists(top: Top, numbers: Rows, pieces: _Pieces, out: _Bytes) -> int:
    """Write one line for each list, which is blank for an empty list. Returns the number of bytes."""
    at = 0
    for row in range(len(top.items)):
        start = at
        at = _copy(pieces, _BEFORE_ITEMS, out, at)
        first_id_at = at
        for item in top.items[row]:
            if item != NO_ROW:
                at = _put(_COMMA, out, _copy(pieces, _FIRST_ID + numbers[item], out, at))
        if at == first_id_at:
            at = _put(_NEWLINE, out, start)
            continue
        at = _copy(pieces, _BEFORE_SCORES, out, at - 1)  # over the last comma
        for place, item in enumerate(top.items[row]):
            if item != NO_ROW:
                at = _put(_COMMA, out, _write_score(top.scores[row, place], out, at))
        at = _put(_NEWLINE, out, _copy(pieces, _AFTER_SCORES, out, at - 1))
    return at


@step
def _write_score(score: float, out: _Bytes, at: int) -> int:
    """Round it as `numpy.round` does, and keep no zero at the end but that of a whole number."""
    if np.signbit(score):
        at = _put(_MINUS, out, at)
    units = np.uint64(np.rint(abs(np.float64(score)) * _SCALE))
    whole = units // np.uint64(_SCALE)
    digits = 1
    bound = np.uint64(10)
    while whole >= bound:
        digits += 1
        bound *= np.uint64(10)
    at = _put(_POINT, out, _write_digits(whole, digits, out, at))
    at = _write_digits(units, SCORE_DECIMALS, out, at)
    while out[at - 1] == _ZERO and out[at - 2] != _POINT:
        at -= 1
    return at


@step
def _write_digits(number: Any, count: int, out: _Bytes, at: int) -> int:
    """The last `count` digits of an unsigned number."""
    for k in range(count):
        _put(_ZERO + np.uint8(number % np.uint64(10)), out, at + count - 1 - k)
        number //= np.uint64(10)
    return at + count


@step
def _copy(pieces: _Pieces, line: int, out: _Bytes, at: int) -> int:
    """One line, without its newline."""
    for source in range(pieces.starts[line], pieces.starts[line + 1] - 1):
        at = _put(pieces.text[np.uint64(source)], out, at)
    return at


@step
def _put(byte: Any, out: _Bytes, at: int) -> int:
    out[np.uint64(at)] = byte
    return at + 1
