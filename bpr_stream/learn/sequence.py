"""Replay for long histories. It trains the items' vectors with the network of `model.user_vector`, a block at a time.

A block is 64 consecutive entries of the ring, which share 128 negatives. With s = x . v, the loss of an example is
-ln sigmoid(s_i - ln sum_j exp s_j): BPR against the soft maximum of the negatives.
"""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.lanes import Lanes, load, prefetch, store, zeros
from bpr_stream.compiled.rng import Generator, below, fill_normal, uniform
from bpr_stream.compiled.vectors import dot
from bpr_stream.learn.context_sgd import move_row
from bpr_stream.learn.learner import Tuning
from bpr_stream.learn.reservoir import ReservoirView, slot_of_age
from bpr_stream.model.history import FLAG_BITS, FORGOTTEN, HistoryView, recent_items, span
from bpr_stream.model.model import Model
from bpr_stream.model.table import Part, SmallTable, Table, View
from bpr_stream.model.user_vector import CONTEXT_ITEMS, GAINS, HIDDEN_UNITS, NETWORK_ROWS, POOLS
from bpr_stream.records import Flags, Floats, Rows, Vectors, as_vectors

# Each product of matrices is then of 64 by 64, which BLAS does on one thread.
EXAMPLES = 64
NEGATIVE_GROUPS = 2
NEGATIVES = NEGATIVE_GROUPS * EXAMPLES
_TAUGHT_ITEMS = 20  # of a context; older ones get too small a gradient to be worth a step
_MASKS = 256
_DROPOUT = 0.2
_RATE_SHARE = 0.18 / 0.8  # of `model.learning_rate`
_REGULARIZATION_SHARE = 0.3  # of `model.regularization`
_NETWORK_RATES = np.repeat(np.array([0.003, 0.002], np.float32), [GAINS, 2 * HIDDEN_UNITS])
_NETWORK_LIMIT = 10.0
_W1_DEVIATION = 0.15
_LEAST_RMS_RATE = 0.01
_ONE: Any = np.float32(1)
_EXCLUDED = np.float32(1e30)
_LEAST_EXPONENT = np.float32(-20)


class Block(NamedTuple):
    """The buffers for one block of examples from a long history."""

    targets: Rows
    weights: Floats  # 0 for an example that cannot be used
    contexts: Rows  # a row for each example, newest first
    sizes: Rows
    masks: Rows  # the first dropout mask of each
    negatives: Rows
    is_excluded: Flags  # by example and negative


class Moves(NamedTuple):
    """The summed steps of the items that a block touches, so that each moves once."""

    slots: Rows  # by item: its row here + 1. All 0 between uses.
    items: Rows
    directions: Vectors
    shares: Floats  # of the regularisation


class Descent(NamedTuple):
    """Minus the gradient of the block's loss."""

    pools: Floats  # by pool and example
    network: Floats
    targets: Floats
    negatives: Floats
    negative_shares: Floats


def descent(pools: Floats, network: Floats, targets: Floats, negatives: Floats, block: Block) -> Descent:
    """`pools` has the four sums of each example's context, and `targets` and `negatives` have the items' vectors."""
    gains = network[:GAINS, None]
    w1 = network[GAINS : GAINS + HIDDEN_UNITS]
    w2 = network[GAINS + HIDDEN_UNITS :]
    y = pools[0] + (gains * pools[1:]).sum(axis=0)
    hidden = np.maximum(y @ w1.T, 0)
    x = y + hidden @ w2

    groups = negatives.reshape(NEGATIVE_GROUPS, EXAMPLES, -1)
    scores = (groups @ x.T).reshape(NEGATIVES, EXAMPLES) - _EXCLUDED * block.is_excluded
    top = scores.max(axis=0)
    shares = np.exp(np.maximum(scores - top, _LEAST_EXPONENT))
    partition = shares.sum(axis=0)
    margins = np.einsum("bd,bd->b", x, targets) - top - np.log(partition)
    gain = block.weights / (1 + np.exp(margins.clip(_LEAST_EXPONENT, -_LEAST_EXPONENT)))
    shares /= partition
    pulls = (shares * gain).reshape(NEGATIVE_GROUPS, EXAMPLES, EXAMPLES)

    d_x = gain[:, None] * targets - (pulls.transpose(0, 2, 1) @ groups).sum(axis=0)
    d_hidden = (d_x @ w2.T) * (hidden > 0)
    d_y = d_x + d_hidden @ w1
    return Descent(
        pools=np.concatenate([d_y[None], gains * d_y]),
        network=np.concatenate([np.einsum("pbd,bd->pd", pools[1:], d_y), d_hidden.T @ y, hidden.T @ d_x]),
        targets=gain[:, None] * x,
        negatives=(pulls @ -x).reshape(NEGATIVES, -1),
        negative_shares=shares @ np.sign(block.weights),
    )


class SequenceLearner:
    """Trains the network and the items' vectors on blocks."""

    def __init__(self, model: Model, tuning: Tuning, generator: Generator) -> None:
        self._model = model
        self._generator = generator
        self._tuning = tuning._replace(
            learning_rate=tuning.learning_rate * _RATE_SHARE,
            regularization=tuning.regularization * _REGULARIZATION_SHARE,
        )
        self._mean_squares = SmallTable(np.float32, NETWORK_ROWS)  # of each row's gradient, for RMSprop
        self._blocks = SmallTable(np.int64, 1)
        self.parts: dict[str, Part] = {"network_squares": self._mean_squares, "blocks": self._blocks}

        width = model.item_factors.data["values"].shape[1]
        most_moves = NEGATIVES + EXAMPLES * (1 + _TAUGHT_ITEMS)
        is_kept = np.random.default_rng(0).random((_MASKS, width)) >= _DROPOUT
        self._masks = as_vectors((is_kept / (1 - _DROPOUT)).astype(np.float32))
        self._pools = np.zeros((1 + GAINS, EXAMPLES, width), np.float32)
        self._slots = Table(np.int32)
        directions = as_vectors(np.zeros((most_moves, width), np.float32))
        self._moves = np.zeros(most_moves, np.int32), directions, np.zeros(most_moves, np.float32)
        self._block = Block(
            targets=np.zeros(EXAMPLES, np.int32),
            weights=np.zeros(EXAMPLES, np.float32),
            contexts=np.zeros((EXAMPLES, CONTEXT_ITEMS), np.int32),
            sizes=np.zeros(EXAMPLES, np.int32),
            masks=np.zeros(EXAMPLES, np.int32),
            negatives=np.zeros(NEGATIVES, np.int32),
            is_excluded=np.zeros((NEGATIVES, EXAMPLES), np.bool_),
        )

    def train(self, ring: ReservoirView, sums: View, old_blocks: int, with_newest: bool) -> int:
        """Train on some blocks drawn from the ring, and then on its newest. Returns how many examples they had."""
        model = self._model
        block = self._block
        examples = 0
        if ring.counts["filled"][0] < EXAMPLES:
            return 0
        if not model.network.size:
            model.network.grow(NETWORK_ROWS)
            _start_network(self._generator, model.network.data, model.dimensions)
        self._slots.grow(model.items.size)
        history = model.history.view
        vectors = model.item_factors.view
        moves = Moves(self._slots.data, *self._moves)
        v = vectors.data["values"]
        network = model.network.data["values"]
        for number in range(old_blocks + with_newest):
            _draw_block(ring, history, self._generator, self._tuning, number == old_blocks, block, moves.slots)
            _pool_contexts(vectors.data, self._masks, block, _rows(self._pools))
            found = descent(self._pools, network, v[block.targets], v[block.negatives], block)
            rows = _rows(found.pools), as_vectors(found.targets), as_vectors(found.negatives), found.negative_shares
            _move_items(vectors, sums, self._masks, block, *rows, moves, self._tuning)
            self._move_network(network, found.network)
            examples += int(np.count_nonzero(block.weights))
        model.network.put(slice(NETWORK_ROWS), model.network.data)
        return examples

    def _move_network(self, network: Floats, direction: Floats) -> None:
        self._blocks.data[0] += 1
        squares = self._mean_squares.data
        rate = np.float32(max(_LEAST_RMS_RATE, 1 / self._blocks.data[0]))
        squares += rate * (np.einsum("rd,rd->r", direction, direction) / self._model.dimensions - squares)
        network += (_NETWORK_RATES / np.sqrt(squares + np.float32(1e-8)))[:, None] * direction
        network.clip(-_NETWORK_LIMIT, _NETWORK_LIMIT, out=network)


def _rows(pools: Floats) -> Vectors:
    """Pool p of example b is the row p x EXAMPLES + b."""
    return as_vectors(pools.reshape(-1, pools.shape[-1]))


@kernel
def _start_network(generator: Generator, network: Vectors, dimensions: int) -> None:
    """The gains and W2 stay zero, so a user's vector is at first what it was without the network."""
    for k in range(GAINS, GAINS + HIDDEN_UNITS):
        fill_normal(generator, network, k, dimensions, _W1_DEVIATION)


@kernel
def _draw_block(
    ring: ReservoirView,
    history: HistoryView,
    generator: Generator,
    tuning: Tuning,
    is_newest: bool,
    block: Block,
    slots: Rows,
) -> None:
    """Young blocks are likelier than old ones. Negatives are spread evenly over the events that end with the block.

    An example leaves out its own item, and those that its user had before it. `slots` is scratch space.
    """
    filled = ring.counts[0].filled
    age = 0 if is_newest else int(max(0, min(filled, tuning.capacity) - EXAMPLES) * uniform(generator) ** 2)
    window = min(tuning.negative_window, filled - age)
    first = below(generator, window)
    for j in range(NEGATIVES):
        block.negatives[j] = ring.entries[slot_of_age(ring, age + (first + j * window) // NEGATIVES)].item
        slots[block.negatives[j]] = j + 1
        for b in range(EXAMPLES):
            block.is_excluded[j, b] = False
    for b in range(EXAMPLES):
        entry = ring.entries[slot_of_age(ring, age + b)]
        later = (history.users[entry.user].total - entry.position) & 0xFFFFFFFF
        size = recent_items(history, entry.user, history.users[entry.user].total - later, block.contexts[b])
        block.targets[b] = entry.item
        block.weights[b] = entry.weight * (size > 0)
        block.sizes[b] = size
        block.masks[b] = below(generator, _MASKS)
        start, stop = span(history, entry.user)
        for place in range(start, stop - later + 1):
            if history.entries[place] != FORGOTTEN and slots[history.entries[place] >> FLAG_BITS]:
                block.is_excluded[slots[history.entries[place] >> FLAG_BITS] - 1, b] = True
    for j in range(NEGATIVES):  # an item that was drawn twice was marked only where it came last
        for b in range(EXAMPLES):
            block.is_excluded[j, b] = block.is_excluded[slots[block.negatives[j]] - 1, b]
    for item in block.negatives:
        slots[item] = 0


@step
def _mask(masks: Vectors, block: Block, b: int, k: int) -> Lanes:
    return load(masks, (block.masks[b] + k) % _MASKS)


@kernel
def _pool_contexts(v: Vectors, masks: Vectors, block: Block, pools: Vectors) -> None:
    """Each example's four sums of its context's vectors, with some lanes of each vector dropped."""
    for b in range(EXAMPLES):
        size = block.sizes[b]
        whole = zeros(v)
        latest = zeros(v)
        fast = zeros(v)
        lasting = zeros(v)
        for k in range(size):
            prefetch(v, block.contexts[min(b + 1, EXAMPLES - 1), k])
            e = _mask(masks, block, b, k) * load(v, block.contexts[b, k])
            latest = e if k == 0 else latest
            whole = whole + POOLS[size, k, 0] * e
            fast = fast + POOLS[size, k, 2] * e
            lasting = lasting + POOLS[size, k, 3] * e
        store(pools, b, whole)
        store(pools, EXAMPLES + b, latest)
        store(pools, 2 * EXAMPLES + b, fast)
        store(pools, 3 * EXAMPLES + b, lasting)


@kernel
def _move_items(
    vectors: View,
    sums: View,
    masks: Vectors,
    block: Block,
    d_pools: Vectors,
    d_targets: Vectors,
    d_negatives: Vectors,
    negative_shares: Floats,
    moves: Moves,
    tuning: Tuning,
) -> None:
    """Sum the directions of each item, as a target, a negative or part of a context, and take one Adagrad step."""
    count = 0
    for j, item in enumerate(block.negatives):
        count = _add_move(moves, count, item, load(d_negatives, j), negative_shares[j])
    for b in range(EXAMPLES):
        size = block.sizes[b]
        if size:
            count = _add_move(moves, count, block.targets[b], load(d_targets, b), 1.0)
        for k in range(min(size, _TAUGHT_ITEMS)):
            direction = zeros(d_pools)
            for p in range(1 + GAINS):
                direction += POOLS[size, k, p] * load(d_pools, p * EXAMPLES + b)
            count = _add_move(
                moves, count, block.contexts[b, k], _mask(masks, block, b, k) * direction, POOLS[size, k, 0]
            )
    for slot, item in enumerate(moves.items[:count]):
        direction = load(moves.directions, slot)
        move_row(vectors, sums, item, _ONE, direction, dot(direction, direction), moves.shares[slot], tuning)
        moves.slots[item] = 0


@step
def _add_move(moves: Moves, count: int, item: Any, direction: Lanes, share: Any) -> int:
    slot: Any = np.int64(moves.slots[item]) - 1
    is_new = slot < 0
    if is_new:
        slot = count
        moves.slots[item] = count + 1
        moves.items[slot] = item
        moves.shares[slot] = 0.0
        store(moves.directions, slot, 0.0)
    store(moves.directions, slot, load(moves.directions, slot) + direction)
    moves.shares[slot] += share
    return count + int(is_new)
