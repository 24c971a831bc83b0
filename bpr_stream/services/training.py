"""A model in training, with its counts: events in, checkpoints out."""

import secrets
from collections import deque

import msgspec

from bpr_stream.errors import RejectedError
from bpr_stream.ingest.overlap import Overlap
from bpr_stream.learn.kinds import new_learner
from bpr_stream.persist.checkpoint import Checkpoints
from bpr_stream.persist.manifest import LEARNER, Counts, Manifest, stored_settings
from bpr_stream.persist.writer import DEAD_LETTERS, Writer
from bpr_stream.records import Arrays, Record
from bpr_stream.services.loading import load, served_sections
from bpr_stream.settings import Settings
from bpr_stream.state.model import Model
from bpr_stream.state.table import Since, dump_parts

_DEAD_LETTER_BYTES = 1024


class Training:
    def __init__(self, settings: Settings, checkpoints: Checkpoints, manifest: Manifest | None) -> None:
        """Continue the manifest's model, or start a new one."""
        self.settings = manifest.for_training(settings) if manifest else settings
        self.model = Model(self.settings)
        self.learner = new_learner(self.model, self.settings)
        self.overlap = Overlap()
        self._sections = served_sections(self.model) | {LEARNER: self.learner.parts | {"overlap": self.overlap}}
        self.manifest = manifest or Manifest(model_id=secrets.token_hex(8), settings={}, counts=Counts())
        self._dead_letters: deque[bytes] = deque(maxlen=DEAD_LETTERS)
        load(checkpoints, self.manifest.layers, self._sections)

    @property
    def is_stored(self) -> bool:
        """Whether Redis holds this model under its present settings."""
        return self.manifest.settings == stored_settings(self.settings)

    def count_rejected(self, reason: str, count: int = 1) -> None:
        counts = self.manifest.counts
        counts.rejected += count
        counts.reasons[reason] = counts.reasons.get(reason, 0) + count

    def reject(self, topic: str, record: Record, error: RejectedError) -> None:
        self.count_rejected(error.reason)
        letter = {
            "topic": topic,
            "partition": record.partition,
            "offset": record.offset,
            "reason": error.reason,
            "detail": str(error),
            "value": (record.value or b"")[:_DEAD_LETTER_BYTES].decode(errors="backslashreplace"),
        }
        self._dead_letters.append(msgspec.json.encode(letter))

    def commit(self, writer: Writer, now: float) -> None:
        """Put a checkpoint of everything so far into the writer's outbox."""
        delta = self._dump(Since.CHECKPOINT) if self.is_stored and writer.takes_delta() else {}
        if not writer.takes_delta(sum(array.nbytes for arrays in delta.values() for array in arrays.values())):
            delta = {}
        manifest = self.manifest
        manifest.counts.events = self.model.clock
        manifest.counts.users, manifest.counts.items = self.model.user_count, len(self.model.item_ids)
        manifest.settings, manifest.saved_at = stored_settings(self.settings), now
        writer.commit(manifest, delta or self._dump(Since.START), not delta, list(self._dead_letters))
        self._dead_letters.clear()

    def _dump(self, since: Since) -> dict[str, Arrays]:
        return {name: dump_parts(parts, since) for name, parts in self._sections.items()}
