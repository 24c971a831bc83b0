"""Orders and mapped events in; a changed model, its counts, and entries in the feed's outbox out.

Orders in, the orders that the model should obey out; and what else an erasure has to reach, noted on the way.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from bpr_stream.errors import RejectedError
from bpr_stream.events.control import read_control_ops
from bpr_stream.events.filters import NEVER, Erasures
from bpr_stream.events.mapper import Mapped
from bpr_stream.metrics import TrainerMetrics
from bpr_stream.persist.connection import REDIS_ERRORS
from bpr_stream.persist.erased import record_erasure
from bpr_stream.persist.lists import ListStore
from bpr_stream.persist.model_writer import ModelWriter
from bpr_stream.records import ControlOp, Events, Longs, Record
from bpr_stream.services.service import Clock, Timer
from bpr_stream.services.trainer.feed_budget import FeedBudget
from bpr_stream.services.trainer.scoreboard import Scoreboard
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.state.batch import Batch
from bpr_stream.state.control import apply_ops, is_merged, rows_of_person
from bpr_stream.state.model import Model


class Erasing:
    def __init__(self, model: Model, erasures: Erasures) -> None:
        self._model, self._erasures = model, erasures
        self.user_ids: set[str] = set()
        self.times_us: dict[int, int] = {}  # by hash

    def runs(self, ops: Iterable[ControlOp]) -> Iterator[list[ControlOp]]:
        """The model must obey each run before the next is taken, as whom an erasure reaches depends on merges."""
        run: list[ControlOp] = []
        for op in ops:
            if (time_us := self._erases_at(op)) == NEVER:
                run.append(op)
                continue
            if run and run[-1].action != "erase":
                yield run
                run = []
            for user_id in filter(None, (op.id, op.alias)):
                if self._erasures.time_us(user_id) < time_us:  # else it is done, and later events must stay
                    self._note(user_id, time_us)
                    run.append(ControlOp("erase", user_id))
        yield run

    def _erases_at(self, op: ControlOp) -> int:
        """A merge from before an erasure of one of its ids shows that the other was the erased person's too."""
        if op.action != "merge":
            return op.time_us if op.action == "erase" else NEVER
        time_us = max(self._erasures.time_us(op.id), self._erasures.time_us(op.alias))
        return time_us if op.time_us <= time_us else NEVER

    def _note(self, user_id: str, time_us: int) -> None:
        texts = self._model.user_ids.texts
        user_ids = [user_id, *(texts[row] for row in rows_of_person(self._model, user_id).tolist())]
        self.user_ids.update(user_ids)
        self.times_us |= self._erasures.add(user_ids, time_us)


_SLICE_WORK = 2**23  # events x steps x factors in one call of a kernel: well under a second
_HEARTBEAT_SECONDS = 1.0


class Pipeline:
    def __init__(self, state: TrainerState, writer: ModelWriter, metrics: TrainerMetrics, clock: Clock) -> None:
        self._state, self._model, self._writer = state, state.model, writer
        self._metrics, self._clock = metrics, clock
        self._client, self._keys = state.checkpoints.client, state.checkpoints.keys
        self._factors = FeedBudget(self._model, clock)
        store = ListStore(self._client, self._keys)
        self._scoreboard = Scoreboard(self._model, state.settings, store, metrics, clock)
        self.feed_bytes = 0
        tuning = state.learner.tuning
        self._slice_events = max(1, _SLICE_WORK // (tuning.steps_per_event * max(64, tuning.dimensions)))
        self._heartbeat = Timer(clock, _HEARTBEAT_SECONDS)

    def learn(self, mapped: Mapped) -> None:
        self._heartbeat.restart()
        start, merges = 0, list[ControlOp]()
        for place, op in mapped.merges:
            if merges or not is_merged(self._model, op):
                if place > start:
                    self._apply_ops(merges)
                    self._learn(mapped.events[start:place], mapped.record_times_ms[start:place])
                    start, merges = place, []
                merges.append(op)
        self._apply_ops(merges)
        self._learn(mapped.events[start:], mapped.record_times_ms[start:])
        for reason, count in mapped.ignored_reasons.items():
            self._state.count_ignored(reason, count)
            self._metrics.ignored_reasons.labels(reason).inc(count)
        self._reject(mapped.rejected)
        self._metrics.learned.inc(len(mapped.events))
        self._metrics.ignored.inc(mapped.ignored)
        self._metrics.note_health(*self._state.learner.take_health())

    def apply_ops(self, records: Sequence[Record]) -> None:
        self._heartbeat.restart()
        ops, rejected = read_control_ops(records)
        self._apply_ops(ops)
        if self._keys.shard == 0:  # every shard reads them, and each must count once
            self._reject(rejected)
            for op in ops:
                self._metrics.control_messages.labels(op.action).inc()

    def _learn(self, events: Events, record_times_ms: Longs) -> None:
        consumed_at, done = int(self._clock.time()), 0
        slices = (events[start : start + self._slice_events] for start in range(0, len(events), self._slice_events))
        for batch in (batch for some in slices for batch in self._model.admit(some, consumed_at)):
            times_ms = record_times_ms[done : done + len(batch.events)]
            self._pass_on(batch, consumed_at, times_ms)
            self._scoreboard.score(batch.events, times_ms)
            done += len(batch.events)
            self._keep_alive()

    def _apply_ops(self, ops: Sequence[ControlOp]) -> None:
        if not ops:
            return
        erasing = Erasing(self._model, self._state.erasures)
        for run in erasing.runs(ops):
            for batch in apply_ops(self._model, run):
                self._pass_on(batch, 0, np.empty(0, np.int64))
                self._keep_alive()
        if erasing.user_ids:
            self._state.holds_erased = True
            self._state.dead_letters.blank(erasing.user_ids, self._writer)
            self._writer.defer(partial(record_erasure, self._client, self._keys, erasing.user_ids, erasing.times_us))

    def _pass_on(self, batch: Batch, consumed_at: int, record_times_ms: Longs) -> None:
        self._state.learn(batch)
        entry = self._model.describe(batch, consumed_at) | self._factors.take(batch.events)
        self.feed_bytes += self._writer.append(entry | {"record_times_ms": record_times_ms})

    def _keep_alive(self) -> None:
        """In the middle of long work, send the feed so far. Its writes are heartbeats, and keep a standby waiting."""
        if self._heartbeat.is_due:
            with suppress(*REDIS_ERRORS):  # the work must reach its end; the next flush reports the outage
                self._writer.flush()
            self._heartbeat.restart()

    def _reject(self, rejected: Sequence[tuple[Record, RejectedError]]) -> None:
        for record, error in rejected:
            self._state.reject(record, error)
            self._metrics.reasons.labels(error.reason).inc()
        self._metrics.rejected.inc(len(rejected))
