"""BPR-MF as Rendle et al. wrote it, on a stream: events in, bootstrap triples drawn and applied in blocks."""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.chance import Generator, below, fill_normal
from bpr_stream.compiled.jit import kernel, step
from bpr_stream.learn.learner import Learner, Tuning
from bpr_stream.learn.mf_sgd import TRIPLE, apply_triples
from bpr_stream.learn.reservoir import Reservoir, ReservoirView, offer_uniform
from bpr_stream.records import Records
from bpr_stream.settings import Settings
from bpr_stream.state.facts import Facts, observe
from bpr_stream.state.history import has_had
from bpr_stream.state.model import Model
from bpr_stream.state.table import CHANGED, View

_START_DEVIATION = 0.01
_BLOCK_TRIPLES = 512
_NEGATIVE_TRIES = 16  # then the step is dropped, so a user who has had everything cannot hang the sampler


class Sampler(NamedTuple):
    facts: Facts
    reservoir: ReservoirView
    generator: Generator
    triples: Records


class MfLearner(Learner):
    DEFAULTS = Tuning(learning_rate=0.05, regularization=0.01, capacity=1_000_000, steps_per_event=16)

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__(model, settings)
        self.reservoir = self.parts["reservoir"] = Reservoir(self.tuning.capacity)
        self._triples = np.zeros(_BLOCK_TRIPLES + self.tuning.steps_per_event, TRIPLE)

    def learn(self, events: Records) -> None:
        users, items = self.model.user_factors.view, self.model.item_factors.view
        _learn(self._sampler(len(events)), users, items, events, self.tuning, self._health)

    def replay(self, steps: int) -> None:
        users, items = self.model.user_factors.view, self.model.item_factors.view
        _replay(self._sampler(0), users, items, steps, self.tuning, self._health)

    def _sampler(self, arrivals: int) -> Sampler:
        return Sampler(self.model.facts, self.reservoir.view(arrivals), self._use_generator(), self._triples)


@kernel
def _learn(sampler: Sampler, users: View, items: View, events: Records, tuning: Tuning, health: Records) -> None:
    """Drawing does not read the factors, so it can run a block ahead of the updates."""
    facts, count = sampler.facts, 0
    for k in range(len(events)):
        event = events[k]
        observe(facts, event)
        if facts.history.users[event.user].total == 1:
            _start_row(sampler.generator, users, event.user, tuning.dimensions)
        if event.weight > 0:
            if facts.items.data[event.item].count == 1:
                _start_row(sampler.generator, items, event.item, tuning.dimensions)
            offer_uniform(sampler.reservoir, sampler.generator, event)
            count = _add_triple(sampler, event, True, count)
            count = draw_triples(sampler, tuning.steps_per_event - 1, count)
        if count >= _BLOCK_TRIPLES or k == len(events) - 1:
            block = sampler.triples[:count]
            apply_triples(users, items, block, tuning.learning_rate, tuning.regularization, health)
            count = 0


@kernel
def _replay(sampler: Sampler, users: View, items: View, steps: int, tuning: Tuning, health: Records) -> None:
    for done in range(0, steps, _BLOCK_TRIPLES):
        block = sampler.triples[: draw_triples(sampler, min(_BLOCK_TRIPLES, steps - done), 0)]
        apply_triples(users, items, block, tuning.learning_rate, tuning.regularization, health)


@step
def draw_triples(sampler: Sampler, draws: int, count: int) -> int:
    """Draw pairs from the reservoir, with replacement, into `triples[count:]`. Returns the new count."""
    filled = sampler.reservoir.counts[0].filled
    for _ in range(draws if filled else 0):
        count = _add_triple(sampler, sampler.reservoir.entries[below(sampler.generator, filled)], False, count)
    return count


@step
def _add_triple(sampler: Sampler, pair: Any, fresh: bool, count: int) -> int:
    """Complete a pair with a uniform item that its user has not had."""
    for _ in range(_NEGATIVE_TRIES):
        j = below(sampler.generator, sampler.facts.totals[0].item_rows)
        if j != pair.item and not has_had(sampler.facts.history, pair.user, j):
            triple = sampler.triples[count]
            triple.u, triple.i, triple.j, triple.weight, triple.fresh = (
                pair.user,
                pair.item,
                j,
                pair.weight,
                fresh,
            )
            return count + 1
    return count


@step
def _start_row(generator: Generator, factors: View, row: int, dimensions: int) -> None:
    fill_normal(generator, factors.data, row, dimensions, _START_DEVIATION)
    factors.changed[row] = CHANGED
