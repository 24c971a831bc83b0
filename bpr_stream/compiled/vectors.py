"""Arithmetic on the rows of float32 matrices whose width is a multiple of `LANES`."""

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import larger, load, prefetch, smaller, spread, store, total
from bpr_stream.records import LANES, Floats

# Far above any healthy factor, and low enough that no product or sum of factors overflows float32.
FACTOR_LIMIT = 1000.0


@step
def dot(a: Floats, i: int, b: Floats, j: int) -> float:
    """a[i] . b[j]"""
    sums = spread(0.0)
    for k in range(0, a.shape[1], LANES):
        sums += load(a, (i, k)) * load(b, (j, k))
    result: float = total(sums)
    return result


@step
def clear(a: Floats, i: int) -> None:
    for k in range(0, a.shape[1], LANES):
        store(a, (i, k), 0.0)


@step
def add_scaled(a: Floats, i: int, scale: float, b: Floats, j: int) -> None:
    """a[i] += scale b[j]"""
    for k in range(0, a.shape[1], LANES):
        store(a, (i, k), load(a, (i, k)) + scale * load(b, (j, k)))


@step
def store_bounded(a: Floats, i: int, k: int, value: object) -> None:
    store(a, (i, k), smaller(larger(value, -FACTOR_LIMIT), FACTOR_LIMIT))


@step
def prefetch_row(a: Floats, i: int) -> None:
    for k in range(0, a.shape[1], LANES):
        prefetch(a, (i, k))
