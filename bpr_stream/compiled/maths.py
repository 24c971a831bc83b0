"""exp and ln in float32, for a scalar or for lanes, to about six digits.

They are a few inline instructions. A call to the C library would first save every vector register.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bpr_stream.compiled.lanes import LanesType

_FRACTION_BITS = 23
_ROUNDER = 1.5 * 2**_FRACTION_BITS  # adding it leaves the nearest whole number in the lowest bits
_SQRT_HALF_BITS = 0x3F3504F3
_LARGEST_EXPONENT = 60.0  # exp saturates here, short of overflow and of slow subnormal numbers


def _elementwise(formula: Callable[[Any, Any, Any, Any], Any]) -> Any:
    """`formula` gets the builder, x, and the types of a float and of an integer with as many lanes as x."""

    def typed(typing: Any, x: Any) -> Any:
        def of_scalar(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return formula(builder, args[0], ir.FloatType(), ir.IntType(32))

        def of_lanes(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            whole = ir.VectorType(ir.IntType(32), x.vector.count)
            return x.map(builder, lambda vector: formula(builder, vector, x.vector, whole), args[0])

        return (x(x), of_lanes) if isinstance(x, LanesType) else (types.float32(types.float32), of_scalar)

    return intrinsic(typed)


def _polynomial(builder: Any, x: Any, real: Any, coefficients: Sequence[float]) -> Any:
    result = real(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = builder.fadd(builder.fmul(result, x, flags=("contract",)), real(coefficient), flags=("contract",))
    return result


def _exp(builder: Any, x: Any, real: Any, whole: Any) -> Any:
    """With x / ln 2 = n + f:  exp x = 2^n sum_k (f ln 2)^k / k!"""
    for comparison, limit in (">", -_LARGEST_EXPONENT), ("<", _LARGEST_EXPONENT):
        x = builder.select(builder.fcmp_ordered(comparison, x, real(limit)), x, real(limit))
    x = builder.fmul(x, real(1 / math.log(2)))
    rounded = builder.fadd(x, real(_ROUNDER))
    fraction = builder.fsub(x, builder.fsub(rounded, real(_ROUNDER)))
    series = _polynomial(builder, fraction, real, [math.log(2) ** k / math.factorial(k) for k in range(7)])
    exponent = builder.shl(builder.bitcast(rounded, whole), whole(_FRACTION_BITS))
    return builder.bitcast(builder.add(builder.bitcast(series, whole), exponent), real)


def _ln(builder: Any, x: Any, real: Any, whole: Any) -> Any:
    """With x = 2^n m > 0, m near 1, and s = (m - 1) / (m + 1):  ln x = n ln 2 + 2 (s + s^3 / 3 + ...)"""
    bits = builder.bitcast(x, whole)
    n = builder.ashr(builder.sub(bits, whole(_SQRT_HALF_BITS)), whole(_FRACTION_BITS))
    m = builder.bitcast(builder.sub(bits, builder.shl(n, whole(_FRACTION_BITS))), real)
    s = builder.fdiv(builder.fsub(m, real(1.0)), builder.fadd(m, real(1.0)))
    series = builder.fmul(s, _polynomial(builder, builder.fmul(s, s), real, [2 / k for k in (1, 3, 5, 7)]))
    return builder.fadd(builder.fmul(builder.sitofp(n, real), real(math.log(2))), series)


def _low_half(builder: Any, x: Any, real: Any, whole: Any) -> Any:
    """The 16-bit float that x has in its lower bits, in the format that is float32's upper half."""
    return builder.bitcast(builder.shl(builder.bitcast(x, whole), whole(16)), real)


exp = _elementwise(_exp)
ln = _elementwise(_ln)
low_half = _elementwise(_low_half)
