"""Picks the best few of some scored items. Counting the scores above a limit is faster here than a heap."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.scan import SCAN_OVERRUN, ones
from bpr_stream.records import NO_ROW, Floats, Rows

_HALVINGS = 30  # scores that these do not separate count as equal, and the earlier item wins


class Pool(NamedTuple):
    """The scored items to choose from."""

    items: Rows
    scores: Floats


def new_pool(size: int) -> Pool:
    return Pool(np.zeros(size + SCAN_OVERRUN, np.int32), np.zeros(size + SCAN_OVERRUN, np.float32))


@step
def keep_best(pool: Pool, count: int, wanted: int) -> int:
    """Move the best `wanted` of the first `count` items to the front, in no order, and return how many there are."""
    if count <= wanted:
        return count
    scores = pool.scores
    low = pool.scores[0]
    high = pool.scores[0]
    for k in range(count):
        low = min(low, scores[k])
        high = max(high, scores[k])
    scores[count : count + SCAN_OVERRUN] = -np.inf
    sure = 0  # how many scores are above `high`; more than `wanted` are at or above `low`
    for _ in range(_HALVINGS):
        middle = np.float32(0.5) * (low + high)
        above = count_above(scores, count, middle)
        if above > wanted:
            low = middle
        else:
            high = middle
            sure = above
        if sure == wanted:
            break
    kept = 0
    floor = high if sure == wanted else np.float32(low - abs(low) * 1e-6 - 1e-30)
    for first in range(0, count, SCAN_OVERRUN):
        bits = exceeds(scores, first, floor)
        while bits:
            k = first + trailing_zeros(bits)
            bits = bits & (bits - 1)
            if scores[k] > high or (sure < wanted and scores[k] >= low):
                sure += scores[k] <= high
                pool.items[kept] = pool.items[k]
                kept = kept + 1
    return kept


@step
def sort_best(pool: Pool, count: int, items: Rows, scores: Floats) -> None:
    """Put the best of the first `count` items in an empty list, best first. Ties go to the lower row.

    An item's place is the number of higher scores. Counting them takes none of a heap's unforeseeable branches.
    """
    pool.scores[count : count + SCAN_OVERRUN] = -np.inf
    for k in range(count):
        item = pool.items[k]
        score = pool.scores[k]
        place = count_above(pool.scores, count, score) if score > -np.inf else len(items)
        while place < len(items) and item != NO_ROW:
            if items[place] == NO_ROW or items[place] > item:
                item, items[place] = items[place], item
                score, scores[place] = scores[place], score
            place += 1


@step
def count_above(scores: Floats, count: int, limit: Any) -> int:
    """It reads on to the next multiple of SCAN_OVERRUN, so any scores up to there must be minus infinity."""
    above = 0
    for first in range(0, count, SCAN_OVERRUN):
        above += ones(exceeds(scores, first, limit))
    return above


@intrinsic
def exceeds(typing: Any, values: Any, start: Any, limit: Any) -> Any:
    """Bit k is set where values[start + k] > limit, for k < SCAN_OVERRUN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), SCAN_OVERRUN)
        index = ir.IntType(32)
        data = context.make_array(values)(context, builder, args[0]).data
        block = builder.load(builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer()), align=4)
        first = builder.insert_element(vector(None), args[2], index(0))
        limits = builder.shuffle_vector(first, first, ir.VectorType(index, SCAN_OVERRUN)(None))
        bits = builder.bitcast(builder.fcmp_ordered(">", block, limits), ir.IntType(SCAN_OVERRUN))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(values, types.int64, types.float32), emit
