"""Changes one shard of a stored model from a command, by taking a trainer's place for one checkpoint."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from bpr_stream.errors import StoredModelError
from bpr_stream.model.batch import Batch
from bpr_stream.services.trainer.control import ControlApplier
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints, Head
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import StoredSettings
from bpr_stream.store.config.values import with_values
from bpr_stream.store.connection import REDIS_ERRORS
from bpr_stream.store.formats import is_newest
from bpr_stream.store.model_writer import ModelWriter
from bpr_stream.store.ownership import DisplacedError, RewoundError

_LOADED_BYTES_PER_SECOND = 10**7


class InterruptedEditError(StoredModelError):
    """A trainer took the model over during the edit, or Redis went back in time. It may be tried again."""


@contextmanager
def edited(settings: Settings, checkpoints: Checkpoints, head: Head) -> Iterator[ControlApplier]:
    """Displaces the owner of `head`. A trainer stands by meanwhile, and then goes on from the new checkpoint."""
    own = _own_settings(settings, checkpoints, head)
    writer = ModelWriter(checkpoints.client, checkpoints.keys)
    size_bytes = head.manifest.size_bytes if head.manifest else 0
    try:
        writer.claim(head.owner, loading_seconds=size_bytes // _LOADED_BYTES_PER_SECOND)
        head = checkpoints.head()
        if not head.manifest:
            raise RewoundError
        writer.resume(head)
        state = TrainerState(own, checkpoints, head.manifest)

        def send(batch: Batch) -> None:
            writer.append(state.model.describe(batch, 0, np.empty(0, np.int64), {}).to_arrays())

        yield ControlApplier(state, writer, send)
        state.commit(writer, time.time(), may_purge=True)
        writer.flush()
    except (DisplacedError, RewoundError):
        raise InterruptedEditError("Its trainer took over meanwhile, or Redis was flushed. Try again.") from None
    finally:
        with suppress(DisplacedError, RewoundError, *REDIS_ERRORS):
            writer.release()


def _own_settings(settings: Settings, checkpoints: Checkpoints, head: Head) -> Settings:
    """Under any others, the model could lose some of what it holds. An upgrade is left to a trainer."""
    if not head.manifest or not is_newest(head.manifest.format):
        raise StoredModelError("It has an earlier format, which only a trainer upgrades.")
    model = StoredSettings(checkpoints.client, Given.of(with_values(settings)).for_model(checkpoints.keys.model))
    record = model.store.read()
    if not record:
        raise StoredModelError("Its settings are not stored, and only a trainer stores them.")
    return model.given.over(record.values)
