"""BPR-MF as Rendle et al. wrote it, on a stream. Bootstrap triples are drawn and applied in blocks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.compiled.lanes import prefetch
from bpr_stream.compiled.rng import Generator, below, fill_normal, two_below, uniform
from bpr_stream.learn.learner import Learner, Tuning
from bpr_stream.learn.mf_sgd import TRIPLE, Group, apply_triples, new_group
from bpr_stream.learn.reservoir import Reservoir, ReservoirView, offer_uniform
from bpr_stream.model.batch import Join
from bpr_stream.model.facts import Facts, influence_of, look_ahead, observe
from bpr_stream.model.history import has_had, may_have_had
from bpr_stream.model.model import Model
from bpr_stream.model.table import CHANGED, View
from bpr_stream.records import Records, Rows

_START_DEVIATION = 0.01
_BLOCK_TRIPLES = 4096  # so that the histories and the factors each have the cache for a while
_NEGATIVE_TRIES = 16  # then the step is dropped, so a user who has had everything cannot hang the sampler


class Sampler(NamedTuple):
    """All that a kernel needs to draw triples."""

    facts: Facts
    reservoir: ReservoirView
    generator: Generator
    triples: Records
    doubted: Rows  # the places of triples whose j needs a closer look
    group: Group


class MfLearner(Learner):
    """Learns the users' and the items' vectors of an `mf` model."""

    DEFAULTS = Tuning(learning_rate=0.05, regularization=0.01, capacity=1_000_000, steps_per_event=16)

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.reservoir = Reservoir(self.tuning.capacity)
        self.parts["reservoir"] = self.reservoir
        self._triples = np.zeros(_BLOCK_TRIPLES + self.tuning.steps_per_event, TRIPLE)
        self._doubted = np.zeros(len(self._triples), np.int32)
        self._group = new_group()

    def _merge(self, joins: Sequence[Join]) -> None:
        owners = np.arange(self.model.history.users.size, dtype=np.int32)
        for join in reversed(joins):
            owners[join.alias] = owners[join.account]
        self.reservoir.hand_over(owners)

    def _learn(self, events: Records) -> None:
        users = self.model.user_factors.view
        items = self.model.item_factors.view
        _learn(self._sampler(len(events)), users, items, events, self.tuning, self._health)

    def replay(self, steps: int) -> None:
        users = self.model.user_factors.view
        items = self.model.item_factors.view
        _replay(self._sampler(0), users, items, steps, self.tuning, self._health)

    def _sampler(self, arrivals: int) -> Sampler:
        scratch = self._triples, self._doubted, self._group
        return Sampler(self.model.facts, self.reservoir.view(arrivals), self._generator.data, *scratch)


@kernel
def _learn(sampler: Sampler, users: View, items: View, events: Records, tuning: Tuning, health: Records) -> None:
    """Drawing does not read the factors, so it can run a block ahead of the updates."""
    facts = sampler.facts
    count = 0
    for k in range(len(events)):
        event = events[k]
        look_ahead(facts, events, k)
        influence = influence_of(facts, event)
        observe(facts, event, influence)
        if facts.history.users[event.user].total == 1:
            _start_row(sampler.generator, users, event.user, tuning.dimensions)
        if event.weight > 0 and facts.items.data[event.item].count == 1:
            _start_row(sampler.generator, items, event.item, tuning.dimensions)
        if uniform(sampler.generator) < influence:
            offer_uniform(sampler.reservoir, sampler.generator, event)
            count = _draw_fresh(sampler, event, count)
            count = draw_triples(sampler, tuning.steps_per_event - 1, count)
        # A row that is about to be started may be a negative in the block, from before it had this item.
        if count >= _BLOCK_TRIPLES or k == len(events) - 1 or not facts.items.data[events[k + 1].item].count:
            block = sampler.triples[:count]
            apply_triples(users, items, block, tuning.learning_rate, tuning.regularization, health, sampler.group)
            count = 0


@kernel
def _replay(sampler: Sampler, users: View, items: View, steps: int, tuning: Tuning, health: Records) -> None:
    for done in range(0, steps, _BLOCK_TRIPLES):
        block = sampler.triples[: draw_triples(sampler, min(_BLOCK_TRIPLES, steps - done), 0)]
        apply_triples(users, items, block, tuning.learning_rate, tuning.regularization, health, sampler.group)


@step
def draw_triples(sampler: Sampler, draws: int, count: int) -> int:
    """Draw pairs from the reservoir, with replacement, into `triples[count:]`. Returns the new count.

    Each pass asks for the memory that the next one needs, so that the waits overlap.
    """
    entries = sampler.reservoir.entries
    filled = sampler.reservoir.counts[0].filled
    history = sampler.facts.history
    drawn = sampler.triples[count : count + (draws if filled else 0)]
    item_rows = sampler.facts.totals[0].item_rows
    size = len(drawn)
    doubts = 0
    for t in range(size):
        drawn[t].i, drawn[t].j = two_below(sampler.generator, filled, item_rows)
        prefetch(entries, drawn[t].i)
    for t in range(size):
        _set_pair(drawn[t], entries[drawn[t].i], False)
        prefetch(history.users, drawn[t].u)
    for t in range(size):
        sampler.doubted[t] = may_have_had(history, drawn[t].u, drawn[t].j) | (drawn[t].j == drawn[t].i)
    for t in range(size):  # from flags to places, with no branch, which the CPU could not guess
        is_doubted = sampler.doubted[t]
        sampler.doubted[np.uint64(doubts)] = t
        doubts += is_doubted
    for k in range(doubts - 1, -1, -1):
        if not _settle_negative(sampler, drawn[sampler.doubted[k]]):
            size -= 1
            drawn[sampler.doubted[k]] = drawn[size]
    return count + size


@step
def _draw_fresh(sampler: Sampler, event: Any, count: int) -> int:
    triple = sampler.triples[count]
    _set_pair(triple, event, True)
    triple.j = below(sampler.generator, sampler.facts.totals[0].item_rows)
    return count + _settle_negative(sampler, triple)


@step
def _set_pair(triple: Any, pair: Any, fresh: bool) -> None:
    triple.u = pair.user
    triple.i = pair.item
    triple.weight = pair.weight
    triple.fresh = fresh


@step
def _settle_negative(sampler: Sampler, triple: Any) -> bool:
    """Draw j again while the user has had it. Returns whether one was found."""
    for _ in range(_NEGATIVE_TRIES):
        if triple.j != triple.i and not has_had(sampler.facts.history, triple.u, triple.j):
            return True
        triple.j = below(sampler.generator, sampler.facts.totals[0].item_rows)
    return False


@step
def _start_row(generator: Generator, factors: View, row: int, dimensions: int) -> None:
    fill_normal(generator, factors.data, row, dimensions, _START_DEVIATION)
    factors.changed[row] = CHANGED
