"""Takes events, control messages and items from Kafka, changes the model, and queues the feed's entries."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from bpr_stream.errors import RejectedError
from bpr_stream.events.control import read_control_ops
from bpr_stream.events.mapper import Mapped
from bpr_stream.events.periods import IgnoredPeriods
from bpr_stream.model.batch import Batch
from bpr_stream.model.control import update_items
from bpr_stream.records import Longs, Record
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.service import Clock, Timer
from bpr_stream.services.trainer.control import ControlApplier
from bpr_stream.services.trainer.erasure_copies import ErasureCopies
from bpr_stream.services.trainer.experiments import ExperimentCounter
from bpr_stream.services.trainer.feed_budget import FeedBudget
from bpr_stream.services.trainer.inputs import TrainerInputs
from bpr_stream.services.trainer.scoreboard import Scoreboard
from bpr_stream.services.trainer.slices import in_order
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.services.trainer.wake_ups import WakeUps
from bpr_stream.store.connection import REDIS_ERRORS
from bpr_stream.store.lists import ListStore
from bpr_stream.store.model_writer import ModelWriter
from bpr_stream.store.ownership import RewoundError

_SLICE_WORK = 2**23  # events x steps x factors in one call of a kernel: well under a second
_HEARTBEAT_SECONDS = 1.0
_LATEST_MS = 10**14


class Pipeline:
    """The path from a trainer's inputs to its model and its feed."""

    def __init__(
        self, inputs: TrainerInputs, state: TrainerState, writer: ModelWriter, metrics: TrainerMetrics, clock: Clock
    ) -> None:
        self._inputs = inputs
        self._state = state
        self._model = state.model
        self._writer = writer
        self._metrics = metrics
        self._clock = clock
        self._client = state.checkpoints.client
        self._keys = state.checkpoints.keys
        self._factors = FeedBudget(self._model, clock)
        store = ListStore(self._client, self._keys)
        self._scoreboard = Scoreboard(self._model, state.settings, store, metrics, clock)
        self._experiments = ExperimentCounter(self._model, state.ledgers)
        self._control = ControlApplier(state, writer, self._send_control)
        self._erasures = ErasureCopies(state, writer, self._control, inputs.erasure_topics, clock)
        self._wake_ups = WakeUps(self._model)
        self._has_new_ops = False
        self.feed_bytes = 0
        metrics.basket_lines.set(self._model.baskets.clock)
        metrics.variants.set(len(self._model.catalogue.variants))
        tuning = state.learner.tuning
        self._slice_events = max(1, _SLICE_WORK // (tuning.steps_per_event * max(64, tuning.dimensions)))
        self._heartbeat = Timer(clock, _HEARTBEAT_SECONDS)

    def consume_events(self) -> int:
        """The path of an event through the trainer. Returns how many records it has taken."""
        mapped = self._inputs.take_events(self._state.is_saving)  # polled, put in time order, decoded and weighed
        if not mapped:
            return 0
        self._heartbeat.restart()
        merges = self._state.merges
        due_us = merges.next_due_us
        slices = in_order(mapped, self._model, merges, self._control.apply, self._slice_events)
        for part, shown, payments, list_acts, typed in slices:
            self._state.row_counter.count(list_acts, self._clock.time())
            self._experiments.count_before(part.start, payments)
            consumed_at = int(self._clock.time())
            start = part.start
            for batch in self._model.admit(mapped.events[part], consumed_at, shown, typed):  # ids become rows
                times_ms = mapped.record_times_ms[start : start + len(batch.events)]
                self._state.learn(batch)  # the facts, the reservoir, and the gradient steps
                self._scoreboard.score(batch.events, times_ms)
                catalogue = self._model.catalogue
                if len(catalogue):
                    self._metrics.catalogued.inc(int(catalogue.flags[batch.events["item"]].sum()))
                if batch.typed:
                    self._metrics.recorded.inc(len(batch.typed.events))
                if batch.shown:
                    self._metrics.kept_impressions.inc(len(batch.shown.impressions))
                if len(batch.events):
                    batch = self._experiments.count(batch, mapped, start, payments)
                self._send(batch, consumed_at, times_ms)  # to the feed, and so to the reader
                start += len(batch.events)
        woken = self._wake_ups.take(mapped.visitors, self._clock.time())
        if len(woken):
            self._send_control(Batch(woken=woken))
            self._metrics.wake_ups.inc(len(woken))
        self._has_new_ops |= merges.next_due_us != due_us
        self._erasures.send_to_kafka()  # before the checkpoint, as a crash would lose what is unsent
        self._count(mapped)
        return mapped.records

    def consume_control(self) -> bool:
        """Apply the control messages that wait. Returns whether any has come or taken effect since the last call."""
        merges = self._state.merges
        records = self._inputs.take_control()
        if records:
            self._has_new_ops = True
            self._apply_messages(records)
        if self._inputs.has_all_control:
            if merges.next_due_us is not None and self._inputs.has_all_events:
                self._has_new_ops = True
                self._heartbeat.restart()
                self._control.apply(merges.take_due(math.inf))
            self._has_new_ops |= self._erasures.exchange_with_redis()
        self._erasures.send_to_kafka()
        has_new_ops = self._has_new_ops
        self._has_new_ops = False
        return has_new_ops

    def finish_restore(self) -> None:
        """Make a restored model fit to be published. Call it once `consume_control` has taken every message."""
        model = self._model
        unstamped = np.flatnonzero((model.consumed_at.data == 0) & (model.history.users.data["total"] > 0))
        model.consumed_at.put(unstamped, int(self._clock.time()))  # as in a file from Python, whose lists would expire
        self._state.holds_erased = True
        self._state.manifest.is_restored = False

    def consume_catalogue(self) -> bool:
        """Apply some of the catalogue's messages that wait. Returns whether there is anything new to save."""
        mapped = self._inputs.take_items()
        if not mapped:
            return False
        self._heartbeat.restart()
        for batch in update_items(self._model, mapped.updates, mapped.types):
            self._state.learn(batch)
            self._send(batch, 0, np.empty(0, np.int64))
        self._metrics.note_catalogue(len(self._model.catalogue), self._model.item_limit)
        self._metrics.variants.set(len(self._model.catalogue.variants))
        if self._keys.shard == 0:  # as for control messages
            self._reject([*mapped.rejected, *mapped.bad_fields])
            for outcome, count in mapped.outcomes.items():
                self._metrics.catalogue_updates.labels(outcome).inc(count)
        return True

    def _count(self, mapped: Mapped) -> None:
        for reason, count in mapped.ignored_reasons.items():
            self._state.count_ignored(reason, count)
            self._metrics.ignored_reasons.labels(reason).inc(count)
        self._reject(mapped.rejected)
        self._metrics.learned.inc(len(mapped.events))
        self._metrics.ignored.inc(mapped.ignored)
        if mapped.shown:
            self._state.manifest.counts.impressions += len(mapped.shown)
            self._metrics.shown.inc(mapped.shown_messages)
        self._metrics.basket_lines.set(self._model.baskets.clock)
        self._metrics.note_health(*self._state.learner.take_health())

    def _apply_messages(self, records: Sequence[Record]) -> None:
        """Merges wait for the events before them. All else goes ahead of a backlog."""
        state = self._state
        self._heartbeat.restart()
        received, rejected = read_control_ops(records, state.settings.events.placeholders)
        ops = self._experiments.with_own_goal(IgnoredPeriods(state.settings).without_merges(received))
        self._erasures.note_messages(ops, self._inputs.places)
        state.shows.note(ops)
        for op in ops:
            if op.action == "merge":
                state.merges.add(op, int(self._clock.time() * 10**6))
        self._control.apply(op for op in ops if op.action != "merge")
        self._erasures.note_sent(ops)
        if self._keys.shard == 0:  # every shard reads them, and each must count once
            self._reject(rejected)
            for op in received:
                self._metrics.control_messages.labels(op.action).inc()

    def _send_control(self, batch: Batch) -> None:
        self._send(batch, 0, np.empty(0, np.int64))

    def _send(self, batch: Batch, consumed_at: int, record_times_ms: Longs) -> None:
        entry = self._model.describe(batch, consumed_at, record_times_ms, self._factors.take(batch.events))
        self.feed_bytes += self._writer.append(entry.to_arrays())
        # In the middle of long work, send the feed so far. Its writes are heartbeats, and keep a standby waiting.
        if self._heartbeat.is_due:
            # The work must reach its end, as this may be the only copy of the model. The next flush raises the error.
            with suppress(*REDIS_ERRORS, RewoundError):
                self._writer.flush()
            self._heartbeat.restart()

    def _reject(self, rejected: Sequence[tuple[Record, RejectedError]]) -> None:
        records = [record for record, _ in rejected]
        times_us = 1000 * np.array([min(max(record.time_ms, 0), _LATEST_MS) for record in records], np.int64)
        came_by_us = self._state.erasures.arrivals.latest_us(records, times_us, self._inputs.places)
        for (record, error), time_us in zip(rejected, came_by_us.tolist(), strict=True):
            self._state.reject(replace(record, time_ms=time_us // 1000), error)
            self._metrics.reasons.labels(error.reason).inc()
        self._metrics.rejected.inc(len(rejected))
