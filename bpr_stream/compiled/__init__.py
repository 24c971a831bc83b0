"""The building blocks of the numba kernels.

inlining      how a step is compiled
jit           the decorators `kernel` and `step`, and the cache of compiled code
lanes         a row of float32 values as one SIMD value
vectors, maths, rng     dot products, exp and ln, and random numbers
scan          searching an array many values at a time
top, select_best        the best n of many scored items: of a stream in a heap, or of an array and faster
"""
