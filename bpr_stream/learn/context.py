"""The learner of the kind `context`. It draws examples from a ring of the latest events, and takes a step on each."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import entry_point, kernel, step
from bpr_stream.compiled.lanes import prefetch
from bpr_stream.compiled.maths import exp
from bpr_stream.compiled.rng import Generator, below, fill_normal, uniform
from bpr_stream.learn.blend_weights import BlendLearner, BlendView, HadBlends, collect_example
from bpr_stream.learn.context_sgd import NEGATIVES, Example, apply_example, new_example
from bpr_stream.learn.learner import Learner, Tuning
from bpr_stream.learn.reservoir import Reservoir, ReservoirView, age_of_slot, push_latest, slot_of_age
from bpr_stream.learn.ring_index import RingIndex
from bpr_stream.learn.sequence import EXAMPLES, SequenceLearner
from bpr_stream.model.batch import Join
from bpr_stream.model.facts import Facts, influence_of, look_ahead, observe
from bpr_stream.model.history import drop_had, prefetch_latest, recent_items
from bpr_stream.model.influence import influence
from bpr_stream.model.model import Model
from bpr_stream.model.neighbours import drift
from bpr_stream.model.table import CHANGED, SmallTable, Table, View
from bpr_stream.records import Flags, Records, Rows

_START_DEVIATION = 0.1
_MOST_DIVIDED = 16
_DRIFT_FORGETTING = 3.0
_PLANNED = 3
_CHOOSING_EVENTS = 4096
_LONG_HISTORY = 40
_MOST_REPEATS = 0.1
_LONG_RING = 10  # times the usual capacity, once blocks are replayed
_EXTRA_BLOCKS = 7  # beyond `reservoir.steps_per_event`
_OWN_STEP_SHARE = 0.3  # of `model.learning_rate`, for an event's own step while blocks are replayed
_REPLAY_TRIES = 4  # a user's first event has no context: it serves as a negative, but cannot be replayed


class Workspace(NamedTuple):
    """All that the kernels of the kind `context` read and write."""

    facts: Facts
    vectors: View
    sums: View
    ring: ReservoirView
    generator: Generator
    plan: Rows
    example: Example
    tuning: Tuning
    health: Records


class ContextLearner(Learner):
    """Learns the vectors and the blend of a `context` model."""

    DEFAULTS = Tuning(
        learning_rate=0.8, regularization=0.01, capacity=100_000, steps_per_event=2, negative_window=15_000
    )

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        # The ring is longer than the capacity, as the oldest entry to replay needs the events before it.
        self.reservoir = Reservoir(self.tuning.capacity + self.tuning.negative_window)
        self.parts["reservoir"] = self.reservoir
        self._by_user = RingIndex(self.reservoir)
        self._sums = Table(np.float32)
        self.parts["adagrad"] = self._sums
        self._plan = SmallTable(np.int32, _PLANNED)
        self.parts["plan"] = self._plan
        main = BlendLearner(model, model.blend, model.settings.lists.main.repeats)
        others = HadBlends(model)
        self.parts |= main.parts | {"had_blends": others}
        self._blends = (main, *others.learners.values())
        self._example = new_example()
        self._long_capacity = model.settings.reservoir.capacity or _LONG_RING * self.tuning.capacity
        tuning_of_blocks = self.tuning._replace(capacity=self._long_capacity)
        self._sequence = SequenceLearner(model, tuning_of_blocks, self._generator.data)
        self._tuning_in_blocks = self.tuning._replace(learning_rate=_OWN_STEP_SHARE * self.tuning.learning_rate)
        self._is_in_blocks = SmallTable(np.bool_, 1)
        self.parts["is_in_blocks"] = self._is_in_blocks
        self.parts |= self._sequence.parts
        self._entry_point: Callable[..., None] | None = None

    @property
    def replay_capacity(self) -> int:
        return self._long_capacity if self.model.network.size else self.tuning.capacity

    def _defaults(self, shards: int) -> Tuning:
        """A shard sees only its part of the events, so fewer of them span the same time."""
        whole = self.DEFAULTS
        parts = min(shards, _MOST_DIVIDED)
        return whole._replace(capacity=whole.capacity // parts, negative_window=whole.negative_window // parts)

    def _forget(self, users: Flags, items: Flags) -> None:
        self._fit_ring()  # dropping entries lays the ring out anew
        super()._forget(users, items)
        self._end_runs()

    def _merge(self, joins: Sequence[Join]) -> None:
        self._by_user.follow(joins, self.model.history.users.size)
        self._end_runs()

    def _end_runs(self) -> None:
        for blend in self._blends:
            blend.end_run()

    def _learn(self, events: Records) -> None:
        """The work between events falls on multiples of the clock, so it does not depend on the batches."""
        events = np.ascontiguousarray(events)
        work = self._workspace(len(events))
        clock = self.model.clock
        start = 0
        blends = tuple(blend.view(work.facts) for blend in self._blends)
        self._entry_point = self._entry_point or entry_point(_learn, work, blends, events, 1)
        # Very many blocks are spread over the events, so that no one event holds up the trainer's heartbeat.
        blocks_each, other_blocks = divmod(self.tuning.steps_per_event + _EXTRA_BLOCKS, EXAMPLES)
        while start < len(events):
            in_blocks = self._is_in_blocks.data[0]
            period = (1 if blocks_each else EXAMPLES) if in_blocks else _CHOOSING_EVENTS
            stop = min(len(events), start + period - (clock + start) % period)
            if in_blocks:
                self._entry_point(work._replace(tuning=self._tuning_in_blocks), blends, events[start:stop], 1)
            else:
                self._entry_point(work, blends, events[start:stop], self.tuning.steps_per_event)
            if in_blocks and (clock + stop) % period == 0:
                had_network = self.model.network.size
                is_whole = (clock + stop) % EXAMPLES == 0
                self._train_blocks(work, blocks_each + other_blocks * is_whole, with_newest=is_whole)
                if not had_network:
                    work = self._workspace(len(events) - stop)
                    blends = tuple(blend.view(work.facts) for blend in self._blends)
            if (clock + stop) % _CHOOSING_EVENTS == 0:
                self._is_in_blocks.data[0] = self._do_blocks_pay()
            start = stop

    def replay(self, steps: int) -> None:
        work = self._workspace(0)
        blocks = steps // EXAMPLES * bool(self._is_in_blocks.data[0])
        self._train_blocks(work, blocks, with_newest=False)
        _take_steps(work, steps - blocks * EXAMPLES, False)

    def warm_up(self) -> None:
        self._train_blocks(self._workspace(0), 0, with_newest=True)

    def _train_blocks(self, work: Workspace, old_blocks: int, with_newest: bool) -> None:
        if old_blocks or with_newest:
            self._health["steps"] += self._sequence.train(work.ring, work.sums, old_blocks, with_newest)

    def _do_blocks_pay(self) -> bool:
        """They need long histories. Where users often come back to the same items, they cost time and gain nothing."""
        entries = self.reservoir.latest(self.tuning.capacity + self.tuning.negative_window)
        positions = entries["position"]
        if 2 * np.count_nonzero(positions >= _LONG_HISTORY) <= len(positions):
            return False
        items = self.model.items.data
        rows = entries["item"]
        repeats = items["repeats"][rows]
        firsts = items["firsts"][rows]
        return bool(np.mean(repeats / np.maximum(repeats + firsts, 1)) < _MOST_REPEATS)

    def _fit_ring(self) -> None:
        self.reservoir.capacity = self.replay_capacity + self.tuning.negative_window

    def _workspace(self, arrivals: int) -> Workspace:
        self._sums.grow(self.model.items.size)
        self._fit_ring()
        ring = self.reservoir.view(arrivals)
        plan = self._plan.data
        np.minimum(plan, max(0, len(self.reservoir) - 1), out=plan)  # the ring may have shrunk
        return Workspace(
            self.model.facts,
            self.model.item_factors.view,
            self._sums.view,
            ring,
            self._generator.data,
            plan,
            self._example,
            self.tuning,
            self._health,
        )


@kernel
def _learn(work: Workspace, blends: tuple[BlendView, ...], events: Records, steps: int) -> None:
    """An event teaches with the chance of its influence, so a flood from one user does not fill the ring."""
    facts = work.facts
    for k in range(len(events)):
        event = events[k]
        look_ahead(facts, events, k)
        position = facts.history.users[event.user].total
        share = influence_of(facts, event)
        chance = uniform(work.generator)
        # Whether it repeats an item must not decide whether the blend sees it, as that is what the blend predicts.
        if event.weight > 0 and chance < influence(facts.history.users[event.user], facts.totals[0], 0):
            for blend in blends:
                collect_example(blend, event)
        observe(facts, event, share)
        if event.weight > 0 and facts.items.data[event.item].count == 1:
            _start_item(work, event.item)
        if chance < share:
            # During drift, what Adagrad has summed says little: let the item move as a new one would.
            work.sums.data[event.item] *= exp(-_DRIFT_FORGETTING * drift(facts.totals[0]))
            work.sums.changed[event.item] = CHANGED
            push_latest(work.ring, event, position)
            _take_steps(work, steps, np.bool_(True))


@kernel
def _take_steps(work: Workspace, steps: int, from_fresh: Any) -> None:
    for number in range(steps if work.ring.counts[0].filled else 0):
        fresh = from_fresh and number == 0
        _take_step(work, 0 if fresh else _draw_age(work), fresh)


@step
def _start_item(work: Workspace, i: int) -> None:
    fill_normal(work.generator, work.vectors.data, i, work.tuning.dimensions, _START_DEVIATION)
    work.sums.data[i] = 0.0
    work.vectors.changed[i] = CHANGED
    work.sums.changed[i] = CHANGED


@step
def _draw_age(work: Workspace) -> int:
    """Slots are drawn three replays before their turn, so that entry, user and history can each be fetched ahead."""
    ring = work.ring
    plan = work.plan
    history = work.facts.history
    slot = 0
    span = min(ring.counts[0].filled, work.tuning.capacity)
    for _ in range(_REPLAY_TRIES):
        slot = plan[0]
        plan[0] = plan[1]
        plan[1] = plan[2]
        plan[2] = slot_of_age(ring, below(work.generator, span))
        prefetch(ring.entries, plan[2])
        prefetch(history.users, ring.entries[plan[1]].user)
        prefetch_latest(history, ring.entries[plan[0]].user)
        if ring.entries[slot].position:
            break
    return age_of_slot(ring, slot)


@step
def _take_step(work: Workspace, age: int, fresh: bool) -> None:
    entry = work.ring.entries[slot_of_age(work.ring, age)]
    sizes = draw_example(work, age)
    if sizes[1] == 0:
        return
    loss, auc = apply_example(work.vectors, work.sums, work.example, sizes, entry.item, entry.weight, work.tuning)
    health = work.health[0]
    if fresh:
        health.trials = health.trials + 1
        health.loss = health.loss + loss
        health.auc = health.auc + auc
    health.steps += 1


@step
def draw_example(work: Workspace, age: int) -> tuple[int, int]:
    """Fill in the context and the negatives of the ring's entry of that age, and return how many each has.

    Negatives are spread evenly over the events just before the entry, so they follow popularity at its own time.
    """
    history = work.facts.history
    ring = work.ring
    entry = ring.entries[slot_of_age(ring, age)]
    total = history.users[entry.user].total
    position = total - ((total - entry.position) & 0xFFFFFFFF)
    context_size = recent_items(history, entry.user, position, work.example.context)
    for h in work.example.context[:context_size]:
        prefetch(work.vectors.data, h)
    window = min(work.tuning.negative_window, ring.counts[0].filled - 1 - age)
    drawn = work.example.negatives
    first = below(work.generator, window)
    if not (context_size and window):
        return context_size, 0
    for n in range(NEGATIVES):
        drawn[n] = ring.entries[np.uint32(slot_of_age(ring, age + 1 + (first + n * window) // NEGATIVES))].item
    for j in drawn:
        prefetch(work.vectors.data, j)
    return context_size, drop_had(history, entry.user, entry.item, drawn)
