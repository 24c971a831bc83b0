"""Keeps the three copies of the erasures complete: the model's, Redis's and the control topic's."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

from bpr_stream.errors import BprError
from bpr_stream.events.arrivals import Bound
from bpr_stream.events.erasures import Erasures, is_later
from bpr_stream.kafka.erasure_topics import ErasureTopics
from bpr_stream.kafka.ranges import Ranges
from bpr_stream.records import ControlOp, PartitionEnd, TopicOffsets
from bpr_stream.services.service import Clock, Timer
from bpr_stream.services.trainer.control import ControlApplier
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.store.erased import ErasureLog, count_erasures, read_bounds, write_bounds, write_erasures
from bpr_stream.store.model_writer import ModelWriter

log = logging.getLogger(__name__)

_CHECK_SECONDS = 3.0
_RESEND_SECONDS = 30.0


class ErasureCopies:
    """Either server may lose its copy, and another model's trainer may know more of a person's ids."""

    def __init__(
        self,
        state: TrainerState,
        writer: ModelWriter,
        applier: ControlApplier,
        topics: ErasureTopics | None,
        clock: Clock,
    ) -> None:
        self._state = state
        self._writer = writer
        self._applier = applier
        self._topics = topics
        self._clock = clock
        self._client = state.checkpoints.client
        self._keys = state.checkpoints.keys
        self._log = ErasureLog(self._client, self._keys)
        self._missed: dict[int, int] = {}  # what Redis had and the model lacked, at the last check
        self._has_begun = False
        self._check = Timer(clock, _CHECK_SECONDS)
        self._resend: Timer | None = None  # while the control topic refuses

    def note_messages(self, ops: Sequence[ControlOp], places: Mapping[str, TopicOffsets]) -> None:
        """Record which records came before these erasures. Call it before they are applied."""
        erasures = self._state.erasures
        ops = [op for op in ops if op.action == "erase"]
        bounds = {Bound(end, op.time_us, op.time_us) for op in ops for end in op.ends}
        expired: list[Bound] = []
        # A bound holds for every later erasure too, so one that is dated before another gets none from here.
        new = [op for op in ops if op.time_us > erasures.newest_us]
        if new:
            ranges = self._ranges()
            bounds.update(self._own_bounds(new, places, ranges.ends))
            expired = erasures.arrivals.drop_expired(ranges.starts)
        if bounds or expired:
            added = sorted(bound for bound in bounds if bound.end.offset)
            erasures.arrivals.add(added)
            self._writer.defer(partial(write_bounds, self._client, self._keys, added, expired))

    def exchange_with_redis(self) -> bool:
        """Call it only while no control message waits. Returns whether the model has changed.

        After the first time, an erasure waits for the next check, as its message tells more than its hash.
        """
        if self._has_begun and not self._check.is_due:
            return False
        erasures = self._state.erasures
        if not self._has_begun:
            self._begin()
        elif erasures.times_us and count_erasures(self._client, self._keys) < len(erasures.times_us):
            write_erasures(self._client, self._keys, erasures)
        recorded = self._log.read()
        due = erasures.missed(self._missed).times_us
        self._applier.apply_recorded(due)
        self._missed = recorded
        self._check.restart()
        return bool(due)

    def note_sent(self, received: Sequence[ControlOp]) -> None:
        """These messages, which have been applied, came from the control topic."""
        unsent = self._applier.erased_us
        for op in received:
            if op.action == "erase" and op.id in unsent and not is_later(unsent[op.id], op.time_us):
                del unsent[op.id]

    def send_to_kafka(self) -> None:
        """Give each erased id a message of its own, if it has none."""
        unsent = self._applier.erased_us
        if not unsent or (self._resend and not self._resend.is_due):
            return
        try:
            if self._topics:
                self._topics.send([ControlOp("erase", each, time_us=time_us) for each, time_us in unsent.items()])
        except BprError as error:
            if not self._resend:
                log.warning("%s Until it does, only Redis knows that an erased person's other ids are erased.", error)
            self._resend = Timer(self._clock, _RESEND_SECONDS)
        else:
            unsent.clear()
            self._resend = None

    def _begin(self) -> None:
        erasures = self._state.erasures
        self._log = ErasureLog(self._client, self._keys)
        self._missed = self._log.read()
        bounds = read_bounds(self._client, self._keys)
        if Erasures(self._missed).missed(erasures.times_us).times_us:
            write_erasures(self._client, self._keys, erasures)
        erasures.arrivals.add(bounds)
        self._has_begun = True

    def _ranges(self) -> Ranges:
        return self._topics.ranges(self._state.settings.kafka.topics) if self._topics else Ranges([], [])

    def _own_bounds(
        self, ops: Sequence[ControlOp], places: Mapping[str, TopicOffsets], ends: Sequence[PartitionEnd]
    ) -> list[Bound]:
        """For the topics whose ends a message does not give: what was learned before it, and what waits now."""
        time_us = min(op.time_us for op in ops)
        now_us = max(time_us, int(self._clock.time() * 10**6))
        topics = {
            topic
            for topic in self._state.settings.kafka.topics
            if not all(any(end.topic == topic for end in op.ends) for op in ops)
        }
        learned = [
            PartitionEnd(topic, places[topic].topic_id, partition, offset)
            for topic in topics & places.keys()
            for partition, offset in places[topic].offsets.items()
        ]
        waiting = [end for end in ends if end.topic in topics and end not in learned]
        return [Bound(end, time_us, time_us) for end in learned] + [Bound(end, time_us, now_us) for end in waiting]
