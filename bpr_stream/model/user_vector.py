"""The vector of a user in the kind `context`, which follows from the vectors of their latest items.

At first it is a weighted sum of them. Where users' histories are long, a small network that all users share learns to
read the sequence, and adds to that sum:

    y = sum + g_0 * latest + g_1 * fast + g_2 * lasting        (* is lane by lane)
    x = y + sum over k < 64 of max(0, W1[k] . y) W2[k]

The network is a table of rows: the three gains g, then W1, then W2. It is empty until it is first trained.
"""

import numpy as np

from bpr_stream.compiled.jit import step
from bpr_stream.compiled.lanes import Lanes, load, zeros
from bpr_stream.compiled.vectors import dot
from bpr_stream.records import Rows, Vectors

CONTEXT_ITEMS = 50
GAINS = 3
HIDDEN_UNITS = 64
NETWORK_ROWS = GAINS + 2 * HIDDEN_UNITS

_AGES = np.arange(CONTEXT_ITEMS)
_WEIGHTS = 0.75**_AGES + 0.1
# SHARES[n, k] is a_k for a context of n items: w_k / sqrt(w_0 + ... + w_(n-1)).
SHARES = (_WEIGHTS / np.sqrt(np.append(1.0, _WEIGHTS.cumsum()))[:, None]).astype(np.float32)
# POOLS[n, k] is the k-th latest item's share in each of sum, latest, fast and lasting.
POOLS = np.stack(
    np.broadcast_arrays(SHARES, _AGES == 0, 0.5 * 0.75**_AGES, np.arange(CONTEXT_ITEMS + 1).clip(1)[:, None] ** -0.5),
    axis=-1,
).astype(np.float32)


@step
def context_vector(v: Vectors, context: Rows, count: int) -> Lanes:
    """sum = sum over k < count of a_k v[context[k]]"""
    x = zeros(v)
    for k in range(count):
        x += SHARES[count, k] * load(v, context[k])
    return x


@step
def user_vector(v: Vectors, network: Vectors, context: Rows, count: int) -> Lanes:
    y = context_vector(v, context, count)
    if len(network) == 0 or count == 0:
        return y
    fast = zeros(v)
    lasting = zeros(v)
    for k in range(count):
        fast += POOLS[count, k, 2] * load(v, context[k])
        lasting += POOLS[count, k, 3] * load(v, context[k])
    y += load(network, 0) * load(v, context[0]) + load(network, 1) * fast + load(network, 2) * lasting
    x = y
    for k in range(GAINS, GAINS + HIDDEN_UNITS):
        x += max(np.float32(0), dot(load(network, k), y)) * load(network, k + HIDDEN_UNITS)
    return x
