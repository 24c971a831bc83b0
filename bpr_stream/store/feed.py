"""Follows the feed, a Redis Stream of what the trainer has done since its checkpoint, in order and with no gap."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from bpr_stream.errors import StoredModelError
from bpr_stream.model.feed_entry import FeedEntry
from bpr_stream.store.checkpoint import Checkpoints, Head
from bpr_stream.store.codec import unpack
from bpr_stream.store.formats import is_newest, newest_format
from bpr_stream.store.manifest import Layer, Manifest

_ENTRIES_PER_READ = 64


class FeedBrokenError(Exception):
    """The feed does not go on from where we are. Only a checkpoint can bring us up to date."""


class FactorPage(NamedTuple):
    """A page of the checkpoint that is being written. Its factors are those of this place in the feed."""

    key: str


Entry = FeedEntry | FactorPage | Layer


class Feed:
    """Reads the feed from a checkpoint on. One of an earlier format cannot be followed until it is upgraded."""

    def __init__(self, checkpoints: Checkpoints, head: Head, manifest: Manifest) -> None:
        client = checkpoints.client
        self._client = client
        self._key = checkpoints.keys.feed
        self._is_upgraded = is_newest(manifest.format)
        self.owner = head.owner
        self.sequence = head.position
        self._longest_wait_seconds = (client.get_connection_kwargs().get("socket_timeout") or math.inf) / 2
        self._written = head.sequence  # the feed is known to have reached this far

    def read(self, wait_seconds: float) -> Iterator[Entry]:
        """The next entries: a batch, a page of factors, or the layer of a checkpoint.

        An entry counts as read once the caller asks for the one after it.
        """
        block_ms = round(min(wait_seconds, self._longest_wait_seconds) * 1000) or None
        reply = self._client.xread({self._key: f"{self.sequence}-0"}, _ENTRIES_PER_READ, block_ms)
        if not reply and self.sequence < self._written:
            raise FeedBrokenError("the feed has a gap")
        for entry_id, fields in reply[0][1] if reply else ():
            if fields.get(b"owner") != self.owner.encode():
                raise FeedBrokenError("the trainer has started anew, or another has taken over")
            if entry_id != b"%d-0" % (self.sequence + 1):
                raise FeedBrokenError("the feed has a gap")
            if not self._is_upgraded or fields.get(b"format") != b"%d" % newest_format():
                raise FeedBrokenError("the trainer writes another format")
            try:
                entry = self._decode(fields)
            except (StoredModelError, KeyError, msgspec.DecodeError):
                raise FeedBrokenError("an entry of the feed is damaged") from None
            yield entry
            self.sequence += 1

    def is_in_gap(self, head: Head) -> bool:
        """After a break: whether no checkpoint reaches past it yet, so that loading would not help."""
        return head.owner == self.owner and head.position <= self.sequence < head.sequence

    def check(self, head: Head) -> None:
        """Notice what leaves no trace in the feed: a flush, a failover to an older state, or a lost tail."""
        if head.owner != self.owner or head.sequence < self.sequence:
            raise FeedBrokenError("the model in Redis was replaced or rewound")
        self._written = head.sequence

    def _decode(self, fields: dict[bytes, bytes]) -> Entry:
        if b"arrays" in fields:
            return FeedEntry.from_arrays(unpack(fields[b"arrays"]))
        if b"page" in fields:
            return FactorPage(fields[b"page"].decode())
        return msgspec.json.decode(fields[b"layer"], type=Layer)
