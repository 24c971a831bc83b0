"""Searching int32 arrays many values at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from bpr_stream.compiled.jit import step
from bpr_stream.records import Rows

SCAN_OVERRUN = 32  # a scan may read this many values past its stop, so the array must have them


@intrinsic
def matches(typing: Any, values: Any, start: Any, wanted: Any, mask: Any) -> Any:
    """Bit k is set where values[start + k] & mask == wanted, for k < SCAN_OVERRUN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(32), SCAN_OVERRUN)
        data = context.make_array(values)(context, builder, args[0]).data
        block = builder.load(builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer()), align=4)
        firsts = (builder.insert_element(vector(None), scalar, ir.IntType(32)(0)) for scalar in args[2:])
        every_wanted, every_mask = (builder.shuffle_vector(first, first, vector(None)) for first in firsts)
        equal = builder.icmp_signed("==", builder.and_(block, every_mask), every_wanted)
        return builder.zext(builder.bitcast(equal, ir.IntType(SCAN_OVERRUN)), ir.IntType(64))

    return types.int64(values, types.int64, types.int32, types.int32), emit


@step
def find(values: Rows, start: int, stop: int, wanted: int, mask: int) -> int:
    """The first place from `start` to `stop` whose value & mask equals `wanted`, or -1."""
    for first in range(start, stop, SCAN_OVERRUN):
        bits = matches(values, first, wanted, mask)
        if bits:
            place: int = first + trailing_zeros(bits)
            return place if place < stop else -1
    return -1


@step
def tally(values: Rows, start: int, stop: int, wanted: int, mask: int) -> int:
    """How many of values[start:stop] & mask equal `wanted`."""
    count = 0
    for first in range(start, stop, SCAN_OVERRUN):
        count += ones(matches(values, first, wanted, mask) & ((1 << min(stop - first, SCAN_OVERRUN)) - 1))
    return count


@intrinsic
def ones(typing: Any, bits: Any) -> Any:
    """How many bits are set."""
    return bits(bits), lambda context, builder, signature, args: builder.ctpop(args[0])
