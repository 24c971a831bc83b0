"""Learns the blend by the BPR criterion, with each chosen item set against the soft maximum of the others.

An example is a user's candidates, gathered just before one of their events. A *run* is one user's consecutive events.
At the start of a run, the positives are the candidates that they choose in its first events, so the example stays open
meanwhile. Inside a run, only that event's item is one. A chosen item that was no candidate is never added: the blend
has to rank the candidates that it will really get.

Each step makes the weights waver. So the learner steps a copy of its own, and lists use the running mean of that.
"""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import large_step, step
from bpr_stream.compiled.lanes import load, store, zeros
from bpr_stream.compiled.maths import exp, ln
from bpr_stream.compiled.vectors import dot
from bpr_stream.learn.blend.candidates import open_head
from bpr_stream.learn.blend.features import NEWCOMER_GATES, TREND_SCALES, fill_features, gated_weights
from bpr_stream.learn.blend.layer import has_layer
from bpr_stream.learn.blend.workspace import (
    MOST_CANDIDATES,
    Candidates,
    ScoringBuffers,
    ScoringView,
    candidate_tables,
    copy_candidates,
)
from bpr_stream.learn.layer_sgd import LayerLearner, LayerView, add_layer_scores, fill_ascent, layer_step
from bpr_stream.learn.newton import Newton, NewtonView, newton_step
from bpr_stream.model.blend_schema import FEATURES, GATES, LAYER_ROWS, UNITS, BlendTables, BlendWeights
from bpr_stream.model.facts import Facts
from bpr_stream.model.model import Model
from bpr_stream.model.table import CHANGED, Choice, Part, SmallTable, View, dump_parts, named, restore_parts, within
from bpr_stream.model.trend import HALF_LIVES, T3K
from bpr_stream.records import HAD_RULES, Arrays, Floats, Records, Vectors, row_type

# At the start of a run, and inside one, an example is taken at one chance in `period`. That starts at 1, grows by one
# every `_SLOWING` chances, and stops at these. A young model needs examples; an old one needs speed.
_LONGEST_PERIODS = np.array([32, 64])
_SLOWING = 40_000
_NEWCOMER_SHARE = 1 / 4  # of a chance: their candidates are all alike
_POSITIVE_EVENTS = 32  # at the start of a run, enough for most of a large basket
_LEAST_MEAN_RATE = 0.0005
_MEAN_SPAN = 0.1  # of the steps so far, until that rate is reached
_GOLDEN_RATIO = 0.6180339887498949  # its multiples spread evenly, so a blend needs no random numbers
_LEAST_TREND_SUM = 0.25  # from T3K on; half of what a new model starts with
_NEWCOMER = GATES.index("newcomer")
_LEAST_EXPONENT = np.float32(-20)

LESSON = np.dtype(
    [
        ("chances", np.int64, (2,)),  # for an example at the start of a run, and inside one
        ("credits", np.float64, (2,)),  # one is taken when its credit reaches 1
        ("steps", np.int64),
        ("user", np.int64),  # of the present run, plus 1
        ("candidates", np.int64),  # of the open example; 0 if there is none
        ("events_left", np.int64),
        ("is_chosen", np.uint8, (MOST_CANDIDATES,)),
    ],
    align=True,
)


class BlendView(NamedTuple):
    """All that a kernel needs to learn one blend."""

    scoring: ScoringView
    weights: BlendWeights  # the learner's own
    mean_linear: View  # the model's
    mean_layer: View
    lesson: Records
    open_example: Candidates
    newton: NewtonView
    layer: LayerView
    gains: Floats  # scratch, by candidate
    is_chosen: Any  # the same


class BlendLearner:
    """Learns one blend, for lists with one rule on repeats."""

    def __init__(self, model: Model, tables: BlendTables, repeats: int) -> None:
        self._tables = tables
        self._repeats = repeats
        self._buffers = ScoringBuffers(model)
        self._lesson = SmallTable(LESSON, 1)
        self._newton = Newton()
        self._layer = LayerLearner()
        own = {"own_weights": SmallTable(FEATURES, len(GATES)), "own_layer": SmallTable(row_type(UNITS), LAYER_ROWS)}
        self._weights = BlendWeights(*(table.data for table in own.values()))
        example = candidate_tables()
        self._example = Candidates(*(table.data for table in example.values()))
        self._scratch = np.zeros(MOST_CANDIDATES, np.float32), np.zeros(MOST_CANDIDATES, np.uint8)
        self.parts: dict[str, Part] = {"lesson": self._lesson, "newton": self._newton.steps, **example, **own}
        self.parts |= self._layer.parts

    def end_run(self) -> None:
        """Let no later event join the open example, whose rows may have passed to other ids."""
        self._lesson.data["user"] = 0

    def view(self, facts: Facts) -> BlendView:
        scoring = self._buffers.view(facts, self._repeats)
        means = self._tables.linear.view, self._tables.layer.view
        steppers = self._newton.view, self._layer.view(self._weights.layer)
        return BlendView(scoring, self._weights, *means, self._lesson.data, self._example, *steppers, *self._scratch)


class HadBlends:
    """One more blend for each value of `had` that a named list has. One that was not stored starts afresh."""

    def __init__(self, model: Model) -> None:
        self.learners: dict[str, BlendLearner] = {}
        for had in model.settings.lists.had_modes:
            model.had_blends[had].start()
            self.learners[had] = BlendLearner(model, model.had_blends[had], HAD_RULES[had])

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
    lesson = blend.lesson[0]
    inside = int(lesson.user == event.user + 1)
    if lesson.candidates and not (inside and lesson.events_left):
        for n in range(lesson.candidates):
            blend.is_chosen[n] = lesson.is_chosen[n]
        _learn_example(blend, blend.open_example, lesson.candidates)
        lesson.candidates = 0
    lesson.user = event.user + 1
    if _is_due(lesson, inside, blend.scoring.facts.history.users[event.user].total == 0):
        _take_example(blend, event, inside)
    lesson.events_left -= lesson.candidates > 0
    for n in range(lesson.candidates):
        lesson.is_chosen[n] |= blend.open_example.items[n] == event.item


@step
def _is_due(lesson: Any, inside: int, is_newcomer: bool) -> bool:
    period = min(1 + lesson.chances[inside] / _SLOWING, _LONGEST_PERIODS[inside])
    lesson.chances[inside] += not is_newcomer
    lesson.credits[inside] += (_NEWCOMER_SHARE if is_newcomer else 1.0) / period
    is_due: bool = lesson.credits[inside] >= 1
    lesson.credits[inside] -= is_due
    return is_due


@large_step
def _take_example(blend: BlendView, event: Any, inside: int) -> None:
    candidates = blend.scoring.candidates
    open_head(blend.scoring, 1.0)
    count = fill_features(blend.scoring, np.int64(event.user))
    if inside:
        for n in range(count):
            blend.is_chosen[n] = candidates.items[n] == event.item
        _learn_example(blend, candidates, count)
    else:
        lesson = blend.lesson[0]
        copy_candidates(candidates, count, blend.open_example)
        lesson.candidates = count
        lesson.events_left = _POSITIVE_EVENTS
        lesson.is_chosen[:] = 0


@large_step
def _learn_example(blend: BlendView, candidates: Candidates, count: int) -> None:
    """One step of both parts, by the gradient of their summed score. `blend.is_chosen` marks the positives."""
    positives = 0
    for n in range(count):
        positives += blend.is_chosen[n]
    if not 0 < positives < count:
        return
    lesson = blend.lesson[0]
    if not lesson.steps:
        _move_towards(blend.weights.linear, blend.mean_linear.data, 1.0)
        _move_towards(blend.weights.layer, blend.mean_layer.data, 1.0)
    gains = blend.gains
    weights = gated_weights(blend.weights.linear, candidates)
    for n in range(count):
        gains[n] = dot(weights, load(candidates.features, n))
    with_layer = has_layer(candidates)
    if with_layer:
        add_layer_scores(blend.layer, candidates, count, gains)
    negative = scores_to_gains(gains[:count], blend.is_chosen, lesson.steps * _GOLDEN_RATIO % 1)
    ascent = zeros(candidates.features)
    for n in range(count):
        ascent += gains[n] * load(candidates.features, n)
    newton_step(blend.newton, blend.weights.linear, candidates.gates, ascent)
    if with_layer:
        fill_ascent(blend.layer, candidates, count, gains)
        layer_step(blend.layer, candidates, negative)
    lesson.steps += 1
    rate = min(1.0, max(_LEAST_MEAN_RATE, 1 / (_MEAN_SPAN * lesson.steps)))
    _update_mean(blend.mean_linear, blend.weights.linear, rate)
    _update_mean(blend.mean_layer, blend.weights.layer, rate)
    _let_clicks_raise_items(blend.mean_linear.data)


@step
def _let_clicks_raise_items(weights: Records) -> None:
    """Correct a newcomer's weights, so that a burst of clicks does not sink an item in the trending list.

    A burst raises an established item's fast trends most. It therefore raises the score if the weights, summed from
    the fastest trend on, are never negative. Where demand is even, a young model can learn sums that are.
    """
    total = 0.0
    added = 0.0
    for trend in range(len(HALF_LIVES)):
        scale = TREND_SCALES[0].values[trend]
        for gate in range(len(GATES)):
            total += NEWCOMER_GATES[gate] * scale * weights[gate].trends[trend]
        lacking = max(0.0, _LEAST_TREND_SUM * (trend >= T3K) - total)
        weights[_NEWCOMER].trends[trend] += (lacking - added) / scale
        added = lacking


@step
def _update_mean(mean: View, latest: Vectors, rate: float) -> None:
    _move_towards(mean.data[: len(latest)], latest, rate)
    mean.changed[: len(latest)] = CHANGED


@step
def _move_towards(rows: Vectors, targets: Vectors, share: float) -> None:
    for row in range(len(rows)):
        store(rows, row, load(rows, row) + share * (load(targets, row) - load(rows, row)))


@step
def scores_to_gains(values: Floats, is_chosen: Any, draw: float) -> int:
    """Replace each score with the criterion's gradient by it. Returns a negative, drawn by its share of the softmax.

    criterion = sum over chosen i of ln sigmoid(s_i - ln sum over other j of exp s_j) / sqrt(how many are chosen)
    """
    top = np.float32(-np.inf)
    positives = 0
    for n in range(len(values)):
        positives += is_chosen[n]
        top = top if is_chosen[n] else max(top, values[n])
    partition = np.float32(0)
    for n in range(len(values)):
        if not is_chosen[n]:
            values[n] = exp(max(values[n] - top, _LEAST_EXPONENT))
            partition += values[n]
    soft_maximum = top + ln(partition)
    gain = np.float32(0)
    for n in range(len(values)):
        if is_chosen[n]:
            values[n] = 1 / (1 + exp(min(values[n] - soft_maximum, -_LEAST_EXPONENT))) / np.sqrt(positives)
            gain += values[n]
    negative = 0
    left = draw * partition
    for n in range(len(values)):
        if not is_chosen[n]:
            negative = n if left >= 0 else negative
            left -= values[n]
            values[n] *= -gain / partition
    return negative
