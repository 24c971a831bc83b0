"""A model that is trained and stored in Redis without Kafka or a service around it."""

import time

import msgspec
import numpy as np

from bpr_stream.model.control import apply_ops
from bpr_stream.model.table import Since, dump_parts
from bpr_stream.records import ControlOp, Events, Impressions
from bpr_stream.services.trainer.control import ControlApplier
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.codec import seal, unseal
from bpr_stream.store.config.given import Given
from bpr_stream.store.config.model_settings import TRAIN, StoredSettings
from bpr_stream.store.connection import connect
from bpr_stream.store.keys import Keys
from bpr_stream.store.model_writer import ModelWriter
from bpr_stream.store.stored_model import StoredModel

CONSUMED_AT = 2_000_000_000


class Stored:
    """Takes over the model in Redis, or starts one."""

    def __init__(self, url, settings=None, prefix="bpr", shard=0):
        self.url = url
        self.settings = Settings.parse(settings or {}).replace({"redis.prefix": prefix})
        self.client, self.keys = connect(self.settings.replace({"redis.url": url})), Keys(self.settings, shard)
        self.checkpoints, self.writer = Checkpoints(self.client, self.keys), ModelWriter(self.client, self.keys)
        self.writer.claim(self.checkpoints.head().owner)
        head = self.checkpoints.head()
        self.writer.resume(head)
        self.state = TrainerState(self.settings, self.checkpoints, head.manifest)

    def learn(self, users, items):
        for batch in self._admit(users, items, CONSUMED_AT):
            self.state.learn(batch)

    def feed(self, users, items, consumed_at=CONSUMED_AT):
        """Learn, and tell readers through the feed."""
        self.pass_on(self._admit(users, items, consumed_at), consumed_at)

    def show(self, user, items, at):
        """Count impressions, and tell readers through the feed."""
        times_us, none = np.full(len(items), int(at * 10**6)), np.zeros(0)
        shown = Impressions([user] * len(items), items, times_us, np.zeros(len(items), np.int64))
        self.pass_on(self.state.model.admit(Events([], [], none, none, none), CONSUMED_AT, shown))

    def apply(self, *ops):
        self.pass_on(apply_ops(self.state.model, ops))

    def pass_on(self, batches, consumed_at=CONSUMED_AT):
        for batch in batches:
            self.state.learn(batch)
            self.send(batch, consumed_at)
        self.writer.flush()

    def send(self, batch, consumed_at=CONSUMED_AT):
        model = self.state.model
        factors = {name: table.dump_rows(np.arange(table.size)) for name, table in model.factor_parts.items()}
        entry = model.describe(batch, consumed_at, np.zeros(len(batch.events), np.int64), factors)
        self.writer.append(entry.to_arrays())

    def _admit(self, users, items, consumed_at):
        count = len(users)
        events = Events(users, items, np.ones(count, np.float32), np.zeros(count, bool), np.zeros(count, np.int64))
        return self.state.model.admit(events, consumed_at)

    def commit(self):
        self.state.commit(self.writer, time.time())
        self.writer.flush()

    @property
    def opened(self):
        """The model as a command has it."""
        return StoredModel(self.client, self.settings)

    def load(self):
        """A replica of what Redis holds now."""
        return self.opened.load(self.keys.shard, [])

    def store_settings(self):
        """As a trainer does when it starts."""
        model = StoredSettings(self.client, Given.of(self.settings).for_model(self.keys.model))
        model.store.update(lambda record: model.started(record, TRAIN, time.time()))

    def stamp_format(self, version):
        """Make the checkpoint claim that format."""
        manifest = msgspec.json.decode(unseal(self.client.hget(self.keys.head, "manifest"))) | {"format": version}
        self.client.hset(self.keys.head, "manifest", seal(msgspec.json.encode(manifest)))


def stored_bytes(state):
    """All of a model's state but the times at which its events were consumed."""
    parts = state.model.fact_parts | state.model.factor_parts | state.learner.parts
    arrays = dump_parts(parts, Since.START)
    return {name: array.tobytes() for name, array in arrays.items() if not name.startswith("consumed_at")}


def erase(stored, user_id):
    """All that a trainer does for an erasure until its next checkpoint."""
    applier = ControlApplier(stored.state, stored.writer, stored.send)
    applier.apply([ControlOp("erase", user_id, time_us=next_millisecond_us())])
    stored.writer.flush()


def next_millisecond_us():
    """A time as Kafka has it, which is later than that of the last call."""
    time.sleep(0.001)
    return time.time_ns() // 10**6 * 1000
