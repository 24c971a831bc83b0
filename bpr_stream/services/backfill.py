"""History in, a new model in Redis out. Nothing is written until all is learned, so there is never half a model."""

import time
from collections.abc import Callable, Iterable, Mapping

from bpr_stream.errors import InputError, StoredModelError
from bpr_stream.ingest.selection import Selection
from bpr_stream.persist.checkpoint import Checkpoints, Head
from bpr_stream.persist.connection import connect
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.manifest import Counts
from bpr_stream.persist.ownership import DisplacedError, RewoundError
from bpr_stream.persist.writer import Writer
from bpr_stream.records import RawEvents
from bpr_stream.services.training import Training
from bpr_stream.settings import Settings

_DAY_US = 24 * 3600 * 10**6  # times with no zone may be that far ahead of UTC


class Backfill:
    def __init__(self, settings: Settings) -> None:
        """Refuses an existing model at once, before any file is read."""
        self._settings = settings
        self._checkpoints = Checkpoints(connect(settings), Keys(settings))
        self._vacant_head()
        self._training = Training(settings, self._checkpoints, None)

    @property
    def newest_us(self) -> int | None:
        return self._training.overlap.newest_us

    def learn(self, batches: Iterable[RawEvents], has_times: bool, advance: Callable[[int], None]) -> None:
        training, selection, done = self._training, Selection(self._settings), 0
        for raw in batches:
            if has_times:
                _refuse_the_future(raw)
                training.overlap.extend(raw)
            events, _ = selection.apply(raw)
            for batch in training.model.admit(events, int(time.time())):
                training.learner.learn(batch)
            training.manifest.counts.ignored += len(raw) - len(events)
            done += len(raw)
            advance(done)
        if not training.model.clock:
            raise InputError("The settings leave out every event, so no model was stored. Check events.weights.")

    def store(self, rejected: Mapping[str, int], ignored: int = 0) -> Counts:
        self._training.manifest.counts.ignored += ignored
        for reason, count in rejected.items():
            self._training.count_rejected(reason, count)
        writer = Writer(self._checkpoints.client, self._checkpoints.keys)
        try:
            writer.claim(self._vacant_head().owner, only_if_new=True)
            writer.resume(self._checkpoints.head())
            self._training.commit(writer, time.time())
            writer.flush()
            writer.release()
        except (DisplacedError, RewoundError):
            manifest = self._checkpoints.head().manifest
            if manifest is None or manifest.model_id != self._training.manifest.model_id:
                raise StoredModelError(
                    "A trainer started, or Redis was flushed, while the model was being stored. Nothing of it was "
                    "kept. Run backfill again, before `train`."
                ) from None
        return self._training.manifest.counts

    def _vacant_head(self) -> Head:
        head, keys = self._checkpoints.head(), self._checkpoints.keys
        if head.manifest:
            raise StoredModelError(
                f"The model {keys.model!r} already exists under the prefix {keys.prefix!r}, with "
                f"{head.manifest.counts.events:,} events. backfill only makes new models: choose another name with "
                "--set model.name=NAME, and run it before `train`."
            )
        return head


def _refuse_the_future(raw: RawEvents) -> None:
    if raw.times_us[-1] > time.time() * 1e6 + _DAY_US:
        raise InputError(
            f"The event of user {raw.users[-1]!r} on item {raw.items[-1]!r} is dated "
            f"{raw.times_us[-1].astype('datetime64[us]').astype('datetime64[D]')}, so `train` would ignore every "
            "event until then. Correct or remove the rows from the future. No model was stored."
        )
