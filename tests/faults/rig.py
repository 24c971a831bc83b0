"""A deployment with a Redis of its own behind a proxy, and a log against which its model and lists are checked."""

import json
from contextlib import contextmanager

from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.settings import Settings
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.connection import get_many
from bpr_stream.store.keys import Keys
from tests.support.models import stream
from tests.support.processes import Deployment
from tests.support.proxy import Proxy
from tests.support.stored import Stored, stored_bytes

# Text by which the proxy knows each kind of write.
APPEND, PAGE, COMMIT, PRUNE, LISTS = "'arrays', ARGV", "'SADD', KEYS[3]", "'manifest', ARGV", "'XTRIM'", '"personal"'

# A list holds every item that its user has not had, so it shows each of their events. No sweep mends a lost one.
_ITEMS = [f"i{number}" for number in range(120)]
_SETTINGS = {"lists.size": len(_ITEMS), "lists.sweep_cpu_share": 0, "checkpoint.interval_seconds": 0.2}


@contextmanager
def open_rig(broker, topic, partitions=1):
    broker.create_topic(topic, partitions)
    with EmbeddedRedis() as server, Proxy(server.port) as proxy, Rig(broker.brokers, topic, server, proxy) as rig:
        rig.send(["first"] * len(_ITEMS), _ITEMS)
        yield rig


@contextmanager
def open_cluster_rig(broker, topic, cluster):
    """With no proxy: a cluster tells its clients where to connect."""
    broker.create_topic(topic, 1)
    with Rig(broker.brokers, topic, cluster, None) as rig:
        rig.send(["first"] * len(_ITEMS), _ITEMS)
        yield rig


class Rig(Deployment):
    def __init__(self, brokers, topic, server, proxy):
        super().__init__(brokers, topic, server.url)
        self.server, self.proxy, self.keys = server, proxy, Keys(Settings())
        self.checkpoints = Checkpoints(self.redis, self.keys)
        self.users, self.items = [], []

    def serve(self, command, timeout_seconds=60, settings=None):
        url = f"{(self.proxy or self.server).url}?socket_timeout={timeout_seconds}"
        return self.start(command, "--redis", url, settings=_SETTINGS | (settings or {}))

    def send(self, users, items):
        self.produce({"user": user, "item": item, "timestamp": 0} for user, item in zip(users, items, strict=True))
        self.users += users
        self.items += items

    def click(self, count=300):
        self.send(*stream(count, users=400, items=len(_ITEMS), seed=len(self.users)))

    def is_saved(self):
        manifest = self.checkpoints.head().manifest
        assert not manifest or manifest.counts.events <= len(self.users), "an event has counted twice"
        return manifest and manifest.counts.events == len(self.users)

    def lists(self):
        keys = list(self.redis.scan_iter("bpr:user:*", 1000))
        values = zip(keys, get_many(self.redis, keys), strict=True)
        return {key.decode().removeprefix("bpr:user:"): set(json.loads(text)["items"]) for key, text in values if text}

    def is_published(self):
        left = {user: set(_ITEMS) for user in set(self.users)}
        for user, item in zip(self.users, self.items, strict=True):
            left[user].discard(item)
        return self.read_list() and self.lists() == {user: items for user, items in left.items() if items}

    def settle(self, process):
        process.wait_for(lambda: self.is_saved() and self.is_published())

    def stored(self):
        return TrainerState(Settings(), self.checkpoints, self.checkpoints.manifest())

    def assert_as_calm(self):
        """The stored model is, byte for byte, what learning the log in one go with no faults makes."""
        calm = Stored(self.server.url, prefix=f"calm-{len(self.users)}")
        calm.learn(self.users, self.items)
        assert stored_bytes(self.stored()) == stored_bytes(calm.state)
