"""Slow, plain float64 twins of the kernels."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def numerical_gradient(function, theta, step=1e-6):
    gradient = np.zeros_like(theta)
    for index in np.ndindex(theta.shape):
        nudge = np.zeros_like(theta)
        nudge[index] = step
        gradient[index] = (function(theta + nudge) - function(theta - nudge)) / (2 * step)
    return gradient


def mf_step(p, q, u, i, j, weight, rate, regularization):
    gain = weight * sigmoid(-p[u] @ (q[i] - q[j]))
    p[u], q[i], q[j] = (
        p[u] + rate * (gain * (q[i] - q[j]) - regularization * p[u]),
        q[i] + rate * (gain * p[u] - regularization * q[i]),
        q[j] + rate * (-gain * p[u] - regularization * q[j]),
    )


def context_shares(count):
    weights = 0.75 ** np.arange(count) + 0.1
    return weights / np.sqrt(weights.sum()) if count else weights


def context_vector(v, context):
    return context_shares(len(context)) @ v[context]


def user_vector(v, network, context, masks=1.0):
    """`masks` scales the lanes of each of the context's vectors, as dropout does."""
    if not len(context):
        return np.zeros(v.shape[1])
    e = masks * v[context]
    y = context_shares(len(context)) @ e
    if not len(network):
        return y
    gains, w1, w2 = np.split(network, [3, 67])
    fast, lasting = 0.5 * 0.75 ** np.arange(len(e)) @ e, e.sum(axis=0) / np.sqrt(len(e))
    y = y + gains[0] * e[0] + gains[1] * fast + gains[2] * lasting
    return y + np.maximum(w1 @ y, 0) @ w2


def block_loss(v, network, examples):
    """BPR against the soft maximum of the negatives. An example is (context, masks, item, negatives, weight)."""
    loss = 0.0
    for context, masks, i, negatives, weight in examples:
        x = user_vector(v, network, context, masks)
        loss -= weight * np.log(sigmoid(v[i] @ x - np.log(np.exp(v[negatives] @ x).sum())))
    return loss


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def context_step(v, sums, context, i, negatives, weight, rate, regularization):
    x = context_vector(v, context)
    g = weight * softmax(v[negatives] @ x) * sigmoid(v[negatives] @ x - v[i] @ x)
    e = g.sum() * v[i] - g @ v[negatives]
    moves = [(i, g.sum() * x, 1.0)]
    moves += [(j, -g_j * x, g_j / g.sum()) for j, g_j in zip(negatives, g, strict=True)]
    moves += [(h, a * e, a) for h, a in zip(context, context_shares(len(context)), strict=True)]
    for row, d, share in moves:
        sums[row] += d @ d
        eta = rate / np.sqrt(sums[row] + 1)
        v[row] = (1 - regularization * eta * share) * v[row] + eta * d


def top_n(scores, excluded, n):
    return [row for row in np.argsort(-scores, kind="stable").tolist() if row not in excluded][:n]
