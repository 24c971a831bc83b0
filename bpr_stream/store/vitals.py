"""A few of each service's metrics, which it stores with its heartbeat, so that the console needs no Prometheus."""

from contextlib import suppress

import msgspec

from bpr_stream.store.connection import Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.reader_parts import records_in_use

VITALS = "vitals"  # the field of a trainer's head, and of a reader's record


class Vitals(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one service has counted since it started. A reader fills in the last two, and a trainer the others."""

    time: float  # by its own monotonic clock
    events: float = 0.0
    lag: float | None = 0.0  # the records that wait now; None while Kafka is down
    trials: float = 0.0
    served_hits: float = 0.0
    trending_hits: float = 0.0
    fresh_lists: float = 0.0  # those that followed an event
    fresh_seconds: float = 0.0  # the sum of their times from the event to Redis

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


def read_vitals(client: Client, keys: Keys) -> dict[str, Vitals]:
    """The latest of one shard's trainer and readers, by the key that holds each. They stay when a service stops."""
    found = {}
    for key in keys.head, *records_in_use(client, keys):
        with suppress(msgspec.DecodeError):
            found[key] = msgspec.json.decode(client.hget(key, VITALS) or b"", type=Vitals)
    return found
