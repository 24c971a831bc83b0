"""A model that is trained and stored in Redis without Kafka or a service around it."""

import time

import numpy as np

from bpr_stream.persist.checkpoint import Checkpoints
from bpr_stream.persist.connection import connect
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.model_writer import ModelWriter
from bpr_stream.records import Events
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.settings import Settings
from bpr_stream.state.table import Since, dump_parts


class Stored:
    """Takes over the model in Redis, or starts one."""

    def __init__(self, url, settings=None, prefix="bpr"):
        self.settings = Settings.parse(settings or {}).replace({"redis.prefix": prefix})
        self.client, self.keys = connect(self.settings.replace({"redis.url": url})), Keys(self.settings)
        self.checkpoints, self.writer = Checkpoints(self.client, self.keys), ModelWriter(self.client, self.keys)
        self.writer.claim(self.checkpoints.head().owner)
        head = self.checkpoints.head()
        self.writer.resume(head)
        self.state = TrainerState(self.settings, self.checkpoints, head.manifest)

    def learn(self, users, items):
        count = len(users)
        events = Events(users, items, np.ones(count, np.float32), np.zeros(count, bool), np.zeros(count, np.int64))
        for batch in self.state.model.admit(events, consumed_at=2_000_000_000):
            self.state.learn(batch)

    def commit(self):
        self.state.commit(self.writer, time.time())
        self.writer.flush()


def stored_bytes(state):
    """All of a model's state but the times at which its events were consumed."""
    parts = state.model.fact_parts | state.model.factor_parts | state.learner.parts
    arrays = dump_parts(parts, Since.START)
    return {name: array.tobytes() for name, array in arrays.items() if not name.startswith("consumed_at")}
