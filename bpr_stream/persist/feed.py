"""Follows the feed, a Redis Stream of what the trainer has done since its checkpoint, in order and with no gap."""

from collections.abc import Iterator

import msgspec

from bpr_stream.errors import StoredModelError
from bpr_stream.persist.checkpoint import Head
from bpr_stream.persist.codec import unpack
from bpr_stream.persist.connection import Client
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.manifest import Layer
from bpr_stream.persist.migrations import upgrade
from bpr_stream.state.feed_entry import FeedEntry

_ENTRIES_PER_READ = 64


class FeedBrokenError(Exception):
    """The feed does not go on from where we are. Only a checkpoint can bring us up to date."""


class Feed:
    def __init__(self, client: Client, keys: Keys, head: Head, version: int) -> None:
        """Start at the head's checkpoint, which has the format `version`."""
        self._client, self._key, self._version = client, keys.feed, version
        self.owner, self.sequence = head.owner, head.position
        self._written = head.sequence  # the feed is known to have reached this far

    def read(self, wait_seconds: float) -> Iterator[FeedEntry | Layer]:
        """The next entries: a batch, or the layer of a checkpoint.

        An entry counts as read once the caller asks for the one after it.
        """
        block_ms = round(wait_seconds * 1000) or None
        reply = self._client.xread({self._key: f"{self.sequence}-0"}, _ENTRIES_PER_READ, block_ms)
        if not reply and self.sequence < self._written:
            raise FeedBrokenError("the feed has a gap")
        for entry_id, fields in reply[0][1] if reply else ():
            if fields.get(b"owner") != self.owner.encode():
                raise FeedBrokenError("another trainer has taken over")
            if entry_id != b"%d-0" % (self.sequence + 1):
                raise FeedBrokenError("the feed has a gap")
            if fields.get(b"format", b"1") != b"%d" % self._version:  # the first release gave no number
                raise FeedBrokenError("the trainer writes another format")
            try:
                entry = self._decode(fields)
            except (StoredModelError, KeyError, msgspec.DecodeError):
                raise FeedBrokenError("an entry of the feed is damaged") from None
            yield entry
            self.sequence += 1

    def check(self, head: Head) -> None:
        """Notice what leaves no trace in the feed: a flush, a failover to an older state, or a lost tail."""
        if head.owner != self.owner or head.sequence < self.sequence:
            raise FeedBrokenError("the model in Redis was replaced or rewound")
        self._written = head.sequence

    def _decode(self, fields: dict[bytes, bytes]) -> FeedEntry | Layer:
        if b"arrays" in fields:
            return FeedEntry.from_arrays(upgrade(unpack(fields[b"arrays"]), self._version))
        return msgspec.json.decode(fields[b"layer"], type=Layer)
