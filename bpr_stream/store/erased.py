"""Redis's record of erasures, which outlives any one model. All that is written here is safe to repeat."""

from collections.abc import Collection, Iterable, Mapping

import msgspec

from bpr_stream.events.arrivals import Bound
from bpr_stream.events.erasures import Erasures
from bpr_stream.store.checkpoint import Checkpoints
from bpr_stream.store.connection import Client
from bpr_stream.store.keys import Keys
from bpr_stream.store.list_ownership import alert_readers
from bpr_stream.store.lists import list_names
from bpr_stream.store.manifest import LEARNER, Manifest

_ERASURES_PER_COMMAND = 1000
_LOG_ENTRIES = 100


def record_erasure(client: Client, keys: Keys, user_ids: Collection[str], times_us: Mapping[int, int]) -> None:
    """Leave the hashes for every other model, and delete the lists, whichever model wrote them.

    Readers are alerted before the deletion, so a list that one has already ranked cannot be written after it.
    """
    try:
        _write_times(client, keys, times_us)
    finally:  # a full Redis refuses the hashes, but it can still delete
        names = list_names(client, keys)
        pipeline = client.pipeline(transaction=False)
        for user_id in user_ids:
            for name in names:
                pipeline.unlink(keys.user(user_id, name))
            pipeline.unlink(keys.person(user_id))
        pipeline.execute()


def read_erasures(client: Client, keys: Keys) -> dict[int, int]:
    """Times by hash."""
    return {int(value): int(time_us) for value, time_us in client.zscan_iter(keys.erased, count=10_000)}


def count_erasures(client: Client, keys: Keys) -> int:
    return int(client.zcard(keys.erased))


def write_erasures(client: Client, keys: Keys, erasures: Erasures) -> None:
    """Give Redis every erasure that a model knows, after Redis has lost them."""
    write_bounds(client, keys, erasures.arrivals.bounds)
    _write_times(client, keys, erasures.times_us)


def read_bounds(client: Client, keys: Keys) -> list[Bound]:
    return [Bound.parse(text) for text in sorted(client.sscan_iter(keys.arrivals, count=10_000))]


def write_bounds(client: Client, keys: Keys, added: Iterable[Bound], expired: Iterable[Bound] = ()) -> None:
    for command, bounds in (client.srem, expired), (client.sadd, added):
        texts = [bound.text for bound in bounds]
        for start in range(0, len(texts), _ERASURES_PER_COMMAND):
            command(keys.arrivals, *texts[start : start + _ERASURES_PER_COMMAND])


def applied_erasures(checkpoints: Checkpoints, manifest: Manifest, recorded: Erasures) -> Erasures:
    """Those that this checkpoint has applied. They are read from its pages only if they differ from Redis's."""
    if (manifest.erasures_digest or 0) == recorded.digest:
        return recorded
    applied = Erasures()
    if manifest.erasures_digest != 0:
        checkpoints.load(manifest, {LEARNER: {"erasures": applied}})
    return applied


class ErasureLog:
    """Follows the record as it grows."""

    def __init__(self, client: Client, keys: Keys) -> None:
        self._client = client
        self._keys = keys
        self._has_begun = False
        self._last_id: bytes | None = None  # of the last entry that was read; None while the log is empty

    def read(self) -> dict[int, int]:
        """The times, by hash, that were added since the last call. All of them at first, and after a gap in the log."""
        if self._last_id:
            entries = self._client.xrange(self._keys.erased_log, self._last_id)
            if entries and entries[0][0] == self._last_id:
                self._last_id = entries[-1][0]
                pairs = [pair for _, fields in entries[1:] for pair in msgspec.msgpack.decode(fields[b"times"])]
                return dict(sorted(pairs))  # so that a hash's latest time counts
        newest = self._client.xrevrange(self._keys.erased_log, count=1)
        if self._has_begun and not newest:
            return {}
        times_us = read_erasures(self._client, self._keys)
        self._has_begun = True
        self._last_id = newest[0][0] if newest else None
        return times_us


def _write_times(client: Client, keys: Keys, times_us: Mapping[int, int]) -> None:
    pairs = list(times_us.items())
    for start in range(0, len(pairs), _ERASURES_PER_COMMAND):
        some = pairs[start : start + _ERASURES_PER_COMMAND]
        client.zadd(keys.erased, {str(value): time_us for value, time_us in some}, gt=True)
        client.xadd(keys.erased_log, {"times": msgspec.msgpack.encode(some)}, maxlen=_LOG_ENTRIES, approximate=False)
    if pairs:
        alert_readers(client, keys)
