"""Narrows the head to the few items that may be a user's best, from a copy of its vectors in 16-bit floats.

The copy holds one factor of many items side by side, so it is scored with no sum across lanes. An estimate's error is
bounded and the shortlist is scored again in full, so the candidates are the same as without it. Packing takes as long
as scoring the head for a few users, so it pays only for a batch.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, load, store
from bpr_stream.compiled.maths import low_half
from bpr_stream.compiled.scan import SCAN_OVERRUN
from bpr_stream.compiled.select_best import count_above, exceeds
from bpr_stream.compiled.vectors import dot
from bpr_stream.learn.blend.workspace import HEAD_CANDIDATES, ScoringView
from bpr_stream.model.leaders import HEAD_START, HEAD_STOP
from bpr_stream.records import Floats, Records, Rows, Vectors, row_type

_PLACES = HEAD_STOP - HEAD_START
_BLOCK = 64  # places, whose sums stay in registers
_RELATIVE_ERROR = 2.0**-7  # of a factor that keeps seven bits of its fraction
_ROUNDING = 1e-4  # of the scores' size: more than summing in another order can change
_HALVINGS = 12
_SURPLUS = 8  # scoring this many more items in full is cheaper than another halving
_EXTENT = np.dtype([("blocks", np.int64), ("longest", np.float32), ("largest_prior", np.float32)])


class PackedHead(NamedTuple):
    """The heads of some lists, one after another, and scratch space."""

    rows: Vectors  # for each block of places: their priors, then their factors two by two. Empty if nothing is packed.
    extents: Records  # for each head: its blocks in use, its longest vector's length, and its largest absolute prior
    query: Vectors
    estimates: Floats
    estimate_blocks: Vectors  # the same memory
    shortlist: Rows  # of places


def new_packed_heads(v: Vectors, count: int) -> PackedHead:
    rows = np.zeros(count * _PLACES // _BLOCK * (1 + v["values"].shape[1] // 2), row_type(_BLOCK))
    estimates = np.zeros(_PLACES, np.float32)
    places = np.zeros(_PLACES, np.int32)
    return PackedHead(
        rows, np.zeros(count, _EXTENT), np.zeros(1, v.dtype), estimates, estimates.view(rows.dtype), places
    )


@step
def one_head(heads: PackedHead, number: int) -> PackedHead:
    size = len(heads.rows) // max(1, len(heads.extents))
    rows = heads.rows[number * size : (number + 1) * size]
    extents = heads.extents[number : number + 1]
    return PackedHead(rows, extents, heads.query, heads.estimates, heads.estimate_blocks, heads.shortlist)


@step
def pack_head(scoring: ScoringView, packed: PackedHead) -> None:
    """`open_head` must have run. An empty place gets a prior of minus infinity."""
    members = scoring.facts.leaders[0].members[HEAD_START:HEAD_STOP]
    pairs = len(packed.query[0].values) // 2
    extent = packed.extents[0]
    extent.blocks = 0
    extent.longest = 0
    extent.largest_prior = 0
    for place in range(_PLACES):
        first = place // _BLOCK * (1 + pairs)
        lane = place % _BLOCK
        packed.rows[first].values[lane] = -np.inf
        if members[place]:
            prior = scoring.head_trends[0].values[place]
            packed.rows[first].values[lane] = prior
            factors = scoring.v[members[place] - 1].values
            for k in range(pairs):
                packed.rows[first + 1 + k].values[lane] = _paired(factors[2 * k], factors[2 * k + 1])
            v = load(scoring.v, members[place] - 1)
            extent.blocks = place // _BLOCK + 1
            extent.longest = max(extent.longest, np.sqrt(dot(v, v)))
            extent.largest_prior = max(extent.largest_prior, abs(prior))


@step
def shortlist_head(scoring: ScoringView, packed: PackedHead, x: Lanes) -> int:
    """Fill in `packed.shortlist`, in ascending order, and return its size.

    It has each place that is among the best HEAD_CANDIDATES by x . v + prior, of those whose item is not taken.
    """
    extent = packed.extents[0]
    size = extent.blocks * _BLOCK
    _estimate(packed, x)
    members = scoring.facts.leaders[0].members[HEAD_START:HEAD_STOP]
    for place in range(size):
        if scoring.scratch[np.uint32(max(members[place], 1) - 1)].is_taken:
            packed.estimates[place] = -np.inf
    largest_dot = np.sqrt(dot(x, x)) * extent.longest
    reach = np.float32(1 + largest_dot + extent.largest_prior)
    error = _RELATIVE_ERROR * largest_dot + _ROUNDING * reach
    floor = np.float32(_threshold(packed.estimates, size, reach) - 2 * error)
    count = 0
    for first in range(0, size, SCAN_OVERRUN):
        bits = exceeds(packed.estimates, first, floor)
        while bits:
            packed.shortlist[count] = first + trailing_zeros(bits)
            bits = bits & (bits - 1)
            count += 1
    return count


@step
def _estimate(packed: PackedHead, x: Lanes) -> None:
    """estimates[place] = prior + x . v, nearly. A pair reads as its first factor, with the second as noise."""
    store(packed.query, 0, x)
    weights = packed.query[0].values
    pairs = len(weights) // 2
    for block in range(packed.extents[0].blocks):
        first = block * (1 + pairs)
        sums = load(packed.rows, first)
        for k in range(pairs):
            both = load(packed.rows, first + 1 + k)
            sums = sums + weights[2 * k] * both + weights[2 * k + 1] * low_half(both)
        store(packed.estimate_blocks, block, sums)


@step
def _threshold(estimates: Floats, size: int, reach: Any) -> Any:
    """A value that at least HEAD_CANDIDATES estimates exceed, and seldom many more; or else minus `reach`."""
    low = -reach
    high = reach
    for _ in range(_HALVINGS):
        middle = np.float32(0.5) * (low + high)
        above = count_above(estimates, size, middle)
        if above < HEAD_CANDIDATES:
            high = middle
        else:
            low = middle
            if above <= HEAD_CANDIDATES + _SURPLUS:
                break
    return low


@step
def _paired(first: float, second: float) -> Any:
    """The upper 16 bits of each, in one float32."""
    bits = np.float32(first).view(np.uint32) >> 16 << 16 | np.float32(second).view(np.uint32) >> 16
    return np.uint32(bits).view(np.float32)
