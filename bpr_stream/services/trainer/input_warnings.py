"""Warns of input that only looks healthy: all ignored or rejected, a weight mistyped, an id surging, and the like."""

import logging
from collections import Counter
from contextlib import suppress

from bpr_stream.errors import IGNORE_REASONS, StoredModelError
from bpr_stream.events.mapper import Mapped
from bpr_stream.events.mistyped import MistypedWeights
from bpr_stream.events.surges import SurgeDetector
from bpr_stream.events.times import implausible_times_warning
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.service import Clock, Timer
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.store.connection import REDIS_ERRORS
from bpr_stream.store.shards import manifests_of_shards, split_share, split_warning

log = logging.getLogger(__name__)

_SPLIT_SECONDS = 2.0
_LIVE_SECONDS = 600
_PATIENCE_SECONDS = 3
_LONG_RUN = 1000  # once live events have been learned, a few ignored messages in a row are normal
_COUNTED_WORTH = 19  # so the score grows only while over 95% of the messages are rejected


class IgnoringWatch:
    """Warns when a trainer ignores the messages that it reads."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._patience = Timer(clock, _PATIENCE_SECONDS)
        self._run = Counter[str]()  # the live messages since the last one that counted, by reason
        self._has_learned = False
        self._has_warned = False
        self._has_impressions = False
        self._unchecked_times = _LONG_RUN  # only the first live events' times are tested

    def note(self, mapped: Mapped, record_time_ms: int) -> None:
        if record_time_ms < 1000 * (self._clock.time() - _LIVE_SECONDS):
            return
        if len(mapped.events):
            self._check_times(mapped)
            if self._has_warned:
                log.info("The trainer learns live events again.")
            self._run.clear()
            self._has_learned = True
            self._has_warned = False
        elif mapped.shown and self._has_learned:  # before that, they must not hide that no click counts
            self._run.clear()
        elif not mapped.merges:
            if not self._run:
                self._patience.restart()
            self._run.update(mapped.ignored_reasons)
            self._has_impressions |= bool(mapped.shown)

    def _check_times(self, mapped: Mapped) -> None:
        if self._unchecked_times > 0:
            self._unchecked_times -= len(mapped.events)
            warning = implausible_times_warning(mapped.events.times_us, self._clock.time() * 1e6)
            if warning:
                log.warning("The live events' times look misread. %s", warning)
                self._unchecked_times = 0

    def report(self) -> None:
        count = self._run.total() - self._run["tombstone"]
        least = _LONG_RUN if self._has_learned or self._has_impressions else 1
        if count >= least and self._patience.is_due and not self._has_warned:
            reason = max(self._run.keys() - {"tombstone"}, key=self._run.__getitem__)
            log.warning(
                "The trainer ignores all live messages%s (%s so far, mostly as %s). %s `bpr-stream doctor` shows some.",
                *((" but impressions" if self._has_impressions else ""), f"{count:,}", reason, IGNORE_REASONS[reason]),
            )
            self._has_warned = True


class RejectionWatch:
    """Tells when nearly all of a long run of messages are rejected, as under the wrong paths or after a new producer.

    A rejected message adds 1 to a score, and one that counts takes off _COUNTED_WORTH. The problem begins when the
    score reaches _LONG_RUN, and ends when it is back at 0. Ignored messages leave it as it is.
    """

    def __init__(self, state: TrainerState) -> None:
        self._has_learned = state.model.clock > 0
        self._score = 0
        self._is_failing = False
        self.problem: str | None = None  # only if the model has learned before; else nothing is worse than it was

    def note(self, mapped: Mapped) -> None:
        if not (self._score or mapped.rejected):
            self._has_learned |= bool(mapped.is_counted.any())
            return
        for is_rejected in mapped.is_rejected[mapped.is_rejected | mapped.is_counted].tolist():
            if is_rejected:
                self._score = min(self._score + 1, _LONG_RUN)
            else:
                self._score = max(self._score - _COUNTED_WORTH, 0)
                self._has_learned = True
            if self._score == _LONG_RUN and not self._is_failing:
                self._begin(mapped)
            elif self._score == 0 and self._is_failing:
                log.info("The trainer can read the messages again.")
                self._is_failing = False
                self.problem = None

    def _begin(self, mapped: Mapped) -> None:
        [(reason, _)] = Counter(error.reason for _, error in mapped.rejected).most_common(1)
        problem = f"rejects nearly all of the latest {_LONG_RUN:,} messages, mostly as {reason}"
        log.warning(
            "The trainer %s. They are skipped for good. Check the `events` settings and the producer: "
            "`bpr-stream dead-letters` and `bpr-stream doctor` show some.",
            problem,
        )
        self._is_failing = True
        self.problem = f"it {problem}" if self._has_learned else None


class WeightWatch:
    """Warns once of each weight that looks mistyped."""

    def __init__(self, state: TrainerState) -> None:
        self._weights = MistypedWeights(state.settings)

    def note(self, mapped: Mapped) -> None:
        for mistake in self._weights.note(mapped.seen_types):
            log.warning("A weight looks mistyped. %s", mistake)


class SurgeWatch:
    """The gauge names no id, as the metrics port is open to more people than the log is."""

    def __init__(self, state: TrainerState, metrics: TrainerMetrics) -> None:
        self._detector = SurgeDetector(state.manifest.surges, state.settings.events.placeholders)
        self._gauge = metrics.surge
        self._shown: dict[str, float] = {}

    def note(self, mapped: Mapped) -> None:
        for surge in self._detector.add(mapped.traffic):
            log.warning("%s %s", surge, surge.advice)
        if self._shown != self._detector.rises:
            self._shown = dict(self._detector.rises)
            for kind, rise in self._shown.items():
                self._gauge.labels(kind).set(rise)


class SplitWatch:
    """Warns when users' events fall on more than one shard."""

    def __init__(self, state: TrainerState, metrics: TrainerMetrics, clock: Clock) -> None:
        self._state = state
        self._metrics = metrics
        self._timer = Timer(clock, _SPLIT_SECONDS)
        self._has_warned = False

    def work(self) -> None:
        state = self._state
        if state.settings.scale.shards == 1 or not self._timer.is_due:
            return
        self._timer.restart()
        with suppress(StoredModelError, *REDIS_ERRORS):  # another shard's trouble is for its own trainer to report
            manifests = manifests_of_shards(state.checkpoints.client, state.settings)
            share = split_share(manifest.user_sample for manifest in manifests.values())
            self._metrics.split_users.set(share)
            warning = split_warning(share)
            if warning and not self._has_warned:
                log.warning("%s", warning)
                self._has_warned = True
