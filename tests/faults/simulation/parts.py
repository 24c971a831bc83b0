"""What a simulated service is handed in place of the time of day, Kafka and its connection."""

from contextlib import suppress
from functools import partial

import redis

from bpr_stream.commands.promote import promote_model
from bpr_stream.errors import StoredModelError
from bpr_stream.records import TopicOffsets
from bpr_stream.store.keys import Keys
from bpr_stream.store.promotion import promoted_name
from bpr_stream.store.stored_model import StoredModel

_REDIS_TIME = "redis.call('TIME')[1]"


class Clock:
    def __init__(self):
        self.now = 4e9  # far ahead, so that the real server lets no list expire

    def time(self):
        return self.now

    monotonic = time


class Client(redis.Redis):
    """Hands each call to `intercept`, as a function that sends it. Scripts see the simulated time; nothing blocks."""

    def __init__(self, server, clock, intercept):
        super().__init__(connection_pool=server.connection_pool)
        self._server, self._clock, self._intercept = server, clock, intercept

    def execute_command(self, *arguments, **options):
        if arguments[0] == "EVAL":
            arguments = ("EVAL", arguments[1].replace(_REDIS_TIME, str(int(self._clock.now))), *arguments[2:])
        return self._intercept(lambda: self._server.execute_command(*arguments, **options))

    def xread(self, streams, count=None, block=None):
        return super().xread(streams, count)

    def pipeline(self, *arguments, **options):
        return _Pipeline(self)


class _Pipeline:
    """Sends its commands one by one, as a fault may come between any two."""

    def __init__(self, client):
        self._client, self._calls = client, []

    def __getattr__(self, name):
        return lambda *arguments, **options: self._calls.append(
            partial(getattr(self._client, name), *arguments, **options)
        )

    def execute(self):
        return [call() for call in self._calls]


class Source:
    """One partition, behind the methods of `TopicReader`. `published()` gives the records that it holds so far."""

    outage, missing_topics = None, ()

    def __init__(self, topic, published, batch_size, group=None):
        """`group` is a list of the notes that were committed for this partition."""
        self.topics, self._published, self._batch_size, self._offset = (topic,), published, batch_size, 0
        self._group = [] if group is None else group

    def seek(self, places):
        self._offset = sum(places[topic].offsets[0] for topic in self.topics if topic in places)

    def poll(self, wait_seconds):
        records = self._published()[self._offset :]
        records = records and records[: self._batch_size()]
        self._offset += len(records)
        return records

    def places(self):
        return {topic: TopicOffsets("simulated", {0: self._offset}) for topic in self.topics}

    def first_ends(self):
        return {}

    def whole_topics(self):
        return set(self.topics)

    def lag(self):
        return len(self._published()) - self._offset

    def copy_to_group(self, places, note):
        self._group.append(note)

    def group_note(self):
        return self._group[-1] if self._group else ""


class Operator:
    """Runs `promote` until it has succeeded, and again if Redis loses that. It is stepped like a service."""

    problem, is_active = None, False

    def __init__(self, settings, client, world):
        self._settings, self._client, self._world = settings, client, world

    def step(self):
        world, name = self._world, self._world.wanted_model()
        with suppress(StoredModelError, redis.RedisError):
            if name and not name == world.promoted == promoted_name(self._client, Keys(self._settings)):
                world.promoted, failovers = None, world.injected["rewind"]
                promote_model(StoredModel(self._client, self._settings).named(name), wait_seconds=0)
                world.promoted = name if failovers == world.injected["rewind"] else None
