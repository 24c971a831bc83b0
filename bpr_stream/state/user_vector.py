"""The vector of a user in the kind `context`: a weighted sum of their latest items' vectors."""

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, load, zeros
from bpr_stream.records import Rows, Vectors

CONTEXT_ITEMS = 50

_WEIGHTS = 0.75 ** np.arange(CONTEXT_ITEMS) + 0.1
# SHARES[n, k] is a_k for a context of n items: w_k / sqrt(w_0 + ... + w_(n-1)).
SHARES = (_WEIGHTS / np.sqrt(np.append(1.0, _WEIGHTS.cumsum()))[:, None]).astype(np.float32)


@step
def context_vector(v: Vectors, context: Rows, count: int) -> Lanes:
    """x = sum over k < count of a_k v[context[k]]"""
    x = zeros(v)
    for k in range(count):
        x += SHARES[count, k] * load(v, context[k])
    return x
