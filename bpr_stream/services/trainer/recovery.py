"""Decides what a trainer may do when Redis holds no model: write back its own copy, wait for another's, or start anew.

An emptied Redis has lost the fences too, and so cannot tell which trainer was the last. Kafka can: with its offsets,
each trainer commits a note of when it took over.
"""

from collections.abc import Callable
from typing import NamedTuple

from bpr_stream.kafka.consumer import TopicReader
from bpr_stream.services.service import Clock, ModelGoneError
from bpr_stream.services.settings_follower import SettingsFollower
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.connection import server_time_us
from bpr_stream.store.ownership import SILENCE_SECONDS, is_vacant

_LONGEST_LOOK_SECONDS = 2.0  # of the time between two looks; beyond that, this process was not watching


class Takeover(NamedTuple):
    """A trainer's note in its consumer group."""

    time_us: int  # by Redis's clock, which all trainers share
    record_id: str  # of the model's settings, by which a drop is known
    model: str  # the start of the shard's keys, as several models may be given one group

    @property
    def note(self) -> str:
        return " ".join(map(str, self))

    @staticmethod
    def from_note(note: str) -> "Takeover | None":
        words = note.split(" ")
        return Takeover(int(words[0]), words[1], words[2]) if len(words) == 3 and words[0].isdecimal() else None


class Recovery:
    """What one shard's trainer knows of the model's past, beyond what Redis holds."""

    def __init__(self, checkpoints: Checkpoints, follower: SettingsFollower, clock: Clock) -> None:
        self._checkpoints = checkpoints
        self._follower = follower
        self._clock = clock
        self._has_seen_model = False
        self._has_asked_kafka = False
        self._missed_at: float | None = None  # when the model was last found missing, unless it is back
        self._waited_seconds = 0.0
        self.takeover = Takeover(0, "", "")  # this trainer's latest

    def note_takeover(self) -> None:
        time_us = server_time_us(self._checkpoints.client)
        self.takeover = Takeover(time_us, self._follower.record_id, self._checkpoints.keys.private)
        self._follower.note_model()
        self._has_seen_model = True

    def check_before_takeover(self, open_events: Callable[[], TopicReader]) -> None:
        """Raise ModelGoneError if the model is missing, and a new one may not take its place, or not yet."""
        client = self._checkpoints.client
        keys = self._checkpoints.keys
        if self._checkpoints.head().manifest:
            self._has_seen_model = True
            self._missed_at = None
            self._follower.note_model()
            return
        self._follower.refresh(client, at_once=True)
        self._refuse_if_dropped()
        if not (self._has_seen_model or self._has_asked_kafka):
            last = self._last_takeover(open_events().group_note() or "")
            self._has_seen_model = bool(last and last.record_id not in self._follower.dropped_ids)
            self._has_asked_kafka = True
        if self._has_seen_model and not (self._has_waited() and is_vacant(client, keys.head)):
            raise ModelGoneError(
                f"Redis has lost the model {keys.model!r}. If no trainer writes it back within "
                f"{SILENCE_SECONDS} seconds, it is learned anew from what Kafka holds."
            )

    def is_latest_trainer(self, events: TopicReader) -> bool | None:
        """Whether no other trainer has taken over since this one did. None if Kafka does not answer."""
        self._follower.refresh(self._checkpoints.client, at_once=True)
        self._refuse_if_dropped()
        note = events.group_note()
        if note is None:
            return None
        last = self._last_takeover(note)
        return not last or last.time_us <= self.takeover.time_us

    def _has_waited(self) -> bool:
        """A pause does not count, as whatever has held up this trainer may have held up the one with the model too."""
        now = self._clock.monotonic()
        if self._missed_at is None:
            self._waited_seconds = 0.0
        else:
            self._waited_seconds += min(now - self._missed_at, _LONGEST_LOOK_SECONDS)
        self._missed_at = now
        return self._waited_seconds >= SILENCE_SECONDS

    def _last_takeover(self, note: str) -> Takeover | None:
        last = Takeover.from_note(note)
        return last if last and last.model == self._checkpoints.keys.private else None

    def _refuse_if_dropped(self) -> None:
        if self._follower.is_dropped:
            raise ModelGoneError(
                f"The model {self._checkpoints.keys.model!r} was dropped. Only a trainer that starts afterwards begins "
                "a new one."
            )
