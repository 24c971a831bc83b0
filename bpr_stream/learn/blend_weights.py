"""Learns the blend's weights by the BPR criterion, with the online Newton step, as they are few and correlated.

An example is a user's candidates, gathered just before one of their events. Its positives are the candidates that
they choose in the next few events of that run, a run being one user's consecutive events. A chosen item that was no
candidate is never added: the blend has to rank the candidates that it will really get.
"""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import large_step, step
from bpr_stream.compiled.lanes import Lanes, load, store, zeros
from bpr_stream.compiled.maths import exp
from bpr_stream.compiled.vectors import bounded, dot
from bpr_stream.learn.blend.candidates import open_head
from bpr_stream.learn.blend.features import features_of, fill_features, gated_weights
from bpr_stream.learn.blend.workspace import MOST_CANDIDATES, Candidates, ScoringBuffers, ScoringView
from bpr_stream.model.blend_schema import FEATURES, GATES, first_weights
from bpr_stream.model.facts import Facts
from bpr_stream.model.model import Model
from bpr_stream.model.table import (
    CHANGED,
    Choice,
    Part,
    SmallTable,
    Table,
    View,
    dump_parts,
    named,
    restore_parts,
    within,
)
from bpr_stream.records import HAD_RULES, Arrays, Floats, Records, Vectors, as_vectors, row_type

_FEATURES = FEATURES.itemsize // 4
_WEIGHTS = _FEATURES * len(GATES)
_FIRST_STEP = 0.3
_STEP_GROWTH = 5e-7  # keeps the steps from shrinking to nothing, so that the weights can follow a change
_G = 0
_K = 1

# For examples at the start of a run, and inside one. One in `period` is taken: it starts at the first figure, grows
# by one every `slowing` chances, and stops at the second. A young model needs examples; an old one needs speed.
_PERIODS = np.array([(1, 32), (4, 64)])
_SLOWING = 10_000
_POSITIVE_EVENTS = np.array([32, 2])  # at the start of a run, enough for most of a large basket

OPEN_EXAMPLE = np.dtype(
    [
        ("chances", np.int64, (2,)),
        ("user", np.int64),  # of the present run, plus 1
        ("candidates", np.int64),  # 0 between examples
        ("events_left", np.int64),
        ("is_chosen", np.uint8, (MOST_CANDIDATES,)),
        ("scores", np.float32, (MOST_CANDIDATES,)),
    ],
    align=True,
)


class NewtonView(NamedTuple):
    """The Newton step's state, as kernels see it."""

    steps: Vectors  # the matrix P
    whole: Vectors  # scratch: g and k
    by_gate: Vectors  # the same memory, in rows of one gate


class BlendView(NamedTuple):
    """All that a kernel needs to learn one blend."""

    scoring: ScoringView
    weights: View
    example: Records
    newton: NewtonView


class BlendLearner:
    """Learns one table of weights, for lists with one rule on repeats."""

    def __init__(self, model: Model, weights: Table, repeats: int) -> None:
        self._weights = weights
        self._repeats = repeats
        self._buffers = ScoringBuffers(model)
        self._example = SmallTable(OPEN_EXAMPLE, 1)
        self._newton = Newton()
        self.parts: dict[str, Part] = {
            "lesson": self._example,
            "newton": self._newton.steps,
            **self._buffers.candidate_parts,
        }

    def end_run(self) -> None:
        """Let no later event join the open example, whose rows may have passed to other ids."""
        self._example.data["user"] = 0

    def view(self, facts: Facts) -> BlendView:
        scoring = self._buffers.view(facts, self._repeats)
        return BlendView(scoring, self._weights.view, self._example.data, self._newton.view)


class HadBlends:
    """One more blend for each value of `had` that a named list has. One that was not stored starts afresh."""

    def __init__(self, model: Model) -> None:
        self.learners: dict[str, BlendLearner] = {}
        for had in model.settings.lists.had_modes:
            weights = model.had_weights[had]
            weights.grow(len(GATES))
            weights.put(slice(len(GATES)), first_weights())
            self.learners[had] = BlendLearner(model, weights, HAD_RULES[had])

    def dump(self, choice: Choice) -> Arrays:
        dumps = (named(had, dump_parts(learner.parts, choice)) for had, learner in self.learners.items())
        return {name: array for arrays in dumps for name, array in arrays.items()}

    def restore(self, arrays: Arrays) -> None:
        for had, learner in self.learners.items():
            own = within(had, arrays)
            if own:
                restore_parts(learner.parts, own)


@step
def collect_example(blend: BlendView, event: Any) -> None:
    """Call it for each event that may teach, before the event is observed."""
    example = blend.example[0]
    inside = int(blend.example[0].user == event.user + 1)
    if example.candidates and not (inside and example.events_left):
        _finish(blend)
    example.user = event.user + 1
    if not example.candidates:
        example.chances[inside] += 1
        period = min(_PERIODS[inside, 0] + example.chances[inside] // _SLOWING, _PERIODS[inside, 1])
        if example.chances[inside] % period == 0:
            _start(blend, np.int64(event.user), _POSITIVE_EVENTS[inside])
    example.events_left -= example.candidates > 0
    for n in range(example.candidates):
        example.is_chosen[n] |= blend.scoring.candidates.items[n] == event.item


@step
def _start(blend: BlendView, u: Any, events: int) -> None:
    example = blend.example[0]
    open_head(blend.scoring, 1.0)
    example.candidates = fill_features(blend.scoring, u)
    example.events_left = events
    for n in range(example.candidates):
        example.is_chosen[n] = False


@large_step
def _finish(blend: BlendView) -> None:
    example = blend.example[0]
    candidates = blend.scoring.candidates
    weights = gated_weights(blend.weights.data, candidates)
    positives = 0
    for n in range(example.candidates):
        example.scores[n] = dot(weights, features_of(candidates, n))
        positives += example.is_chosen[n]
    if 0 < positives < example.candidates:
        newton_step(
            blend.newton, blend.weights, candidates.gates, ascent(candidates, example) * (1 / np.sqrt(positives))
        )
    example.candidates = 0


@step
def ascent(candidates: Candidates, example: Any) -> Lanes:
    """The gradient, by feature, of the sum over chosen i and other j of p_j ln sigmoid(score_i - score_j).

    p is the softmax of the others' scores, held constant.
    """
    scores = example.scores
    top = -np.inf
    partition = 0.0
    for j in range(example.candidates):
        top = top if example.is_chosen[j] else max(top, scores[j])
    for j in range(example.candidates):
        partition += 0.0 if example.is_chosen[j] else exp(scores[j] - top)
    gradient = zeros(candidates.features)
    for i in range(example.candidates):
        for j in range(example.candidates if example.is_chosen[i] else 0):
            if not example.is_chosen[j]:
                gain = exp(scores[j] - top) / partition / (1 + exp(scores[i] - scores[j]))
                gradient += gain * (features_of(candidates, i) - features_of(candidates, j))
    return gradient


class Newton:
    """Owns the matrix of the online Newton step."""

    def __init__(self) -> None:
        self.steps = SmallTable(row_type(_WEIGHTS), _WEIGHTS)
        self.steps.data["values"] = _FIRST_STEP * np.eye(_WEIGHTS)
        scratch = np.zeros((2, _WEIGHTS), np.float32)
        self.view = NewtonView(self.steps.data, as_vectors(scratch), as_vectors(scratch.reshape(-1, _FEATURES)))


@step
def newton_step(newton: NewtonView, weights: View, gates: Floats, gradient: Lanes) -> None:
    """With g = gates x gradient:  k = P g;  d = 1 + g . k;  weights += k / d;  P += growth I - k k' / d."""
    for gate in range(len(gates)):
        store(newton.by_gate, gate, gates[gate] * gradient)
    k = zeros(newton.steps)
    for a in range(_WEIGHTS):
        k += newton.whole[_G].values[a] * load(newton.steps, a)
    store(newton.whole, _K, k)
    d = 1 + dot(load(newton.whole, _G), k)
    if not d > 0.99:  # rounding has cost P its positive definiteness
        _restart(newton)
        return
    for gate in range(len(gates)):
        store(weights.data, gate, bounded(load(weights.data, gate) + (1 / d) * load(newton.by_gate, len(gates) + gate)))
        weights.changed[gate] = CHANGED
    for a in range(_WEIGHTS):
        store(newton.steps, a, load(newton.steps, a) - (newton.whole[_K].values[a] / d) * k)
        newton.steps[a].values[a] += _STEP_GROWTH * (newton.steps[a].values[a] < _FIRST_STEP)


@step
def _restart(newton: NewtonView) -> None:
    for a in range(_WEIGHTS):
        store(newton.steps, a, 0.0)
        newton.steps[a].values[a] = _FIRST_STEP
