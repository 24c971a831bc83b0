"""What a simulated service is handed in place of the time of day, Kafka and its connection."""

import json
import random

import redis

from bpr_stream.records import Record, TopicOffsets

ITEMS = [f"i{number}" for number in range(14)]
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
        raise NotImplementedError("A pipeline would get past the faults. Teach this client to intercept it.")


class Source:
    """One partition, behind the methods of `TopicReader`. `published()` gives the records that it holds so far."""

    topics, outage, missing_topics = ("events",), None, ()

    def __init__(self, published, batch_size):
        self._published, self._batch_size, self._offset = published, batch_size, 0

    def seek(self, places):
        self._offset = places["events"].offsets[0] if places else 0

    def poll(self, wait_seconds):
        records = self._published()[self._offset :][: self._batch_size()]
        self._offset += len(records)
        return records

    def places(self):
        return {"events": TopicOffsets("simulated", {0: self._offset})}

    def lag(self):
        return len(self._published()) - self._offset

    def copy_to_group(self, places):
        pass


class NoControlMessages(Source):
    def __init__(self):
        super().__init__(list, int)

    def seek(self, places):
        pass

    def places(self):
        return {}


def make_records():
    """A log in which a list tells exactly which of its user's events it has seen.

    The first user brings in the whole catalogue, which fits in a list, and nobody has an item twice. Users come and
    go, so that a lost update is not mended by a later one.
    """
    chance, timed = random.Random(0), []
    for user in range(30):
        timed += [(user + 6 * chance.random(), f"u{user}", item) for item in chance.sample(ITEMS, chance.randint(1, 6))]
    pairs = [("first", item) for item in ITEMS] + [(user, item) for _, user, item in sorted(timed)]
    values = [json.dumps({"user": user, "item": item}).encode() for user, item in pairs]
    for value in b"not json", b"{}", b"[]", None, None:
        values.insert(chance.randrange(len(values)), value)
    return [Record(1000 + offset, 0, offset, value, "events") for offset, value in enumerate(values)]
