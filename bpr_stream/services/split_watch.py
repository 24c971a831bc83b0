"""Says, in the log and in a metric, when a model's shards have users in common."""

import logging
from contextlib import suppress

from bpr_stream.errors import StoredModelError
from bpr_stream.ingest.user_sample import split_share, split_warning
from bpr_stream.metrics import TrainerMetrics
from bpr_stream.persist.connection import REDIS_ERRORS
from bpr_stream.persist.shards import manifests_of_shards
from bpr_stream.services.service import Clock, Timer
from bpr_stream.services.training import Training

log = logging.getLogger(__name__)

_SECONDS = 2.0


class SplitWatch:
    def __init__(self, training: Training, metrics: TrainerMetrics, clock: Clock) -> None:
        self._training, self._metrics, self._timer = training, metrics, Timer(clock, _SECONDS)
        self._has_warned = False

    def work(self) -> None:
        training = self._training
        if training.settings.scale.shards == 1 or not self._timer.is_due:
            return
        self._timer.restart()
        with suppress(StoredModelError, *REDIS_ERRORS):  # another shard's trouble is for its own trainer to report
            manifests = manifests_of_shards(training.checkpoints.client, training.settings)
            share = split_share(manifest.user_sample for manifest in manifests.values())
            self._metrics.split_users.set(share)
            if (warning := split_warning(share)) and not self._has_warned:
                log.warning("%s", warning)
                self._has_warned = True
