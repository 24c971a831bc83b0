"""Arithmetic on factor vectors."""

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, larger, smaller, total

# Far above any healthy factor, and low enough that no product or sum of factors overflows float32.
FACTOR_LIMIT = 1000.0


@step
def dot(a: Lanes, b: Lanes) -> float:
    result: float = total(a * b)
    return result


@step
def bounded(a: Lanes) -> Lanes:
    return smaller(larger(a, -FACTOR_LIMIT), FACTOR_LIMIT)
