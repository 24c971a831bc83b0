"""Finds the keys that start with some text: all at once, or a few at a time for a service that must not pause."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from bpr_stream.store.connection import Client, primaries

_SCANNED_KEYS = 1000


class ScanPosition(NamedTuple):
    """How far a scan of every primary has come."""

    primaries: tuple[str, ...]  # a server's cursor means nothing to its successor, so a change starts the scan over
    finished: int
    cursor: int


def keys_under(client: Client, start: str) -> Iterator[bytes]:
    yield from client.scan_iter(_pattern(start), _SCANNED_KEYS)


def scan_step(client: Client, position: ScanPosition | None, start: str) -> tuple[ScanPosition | None, list[bytes]]:
    """One round trip's keys, and the position to go on from. The position is None at both ends."""
    servers = primaries(client)
    names = tuple(sorted(servers))
    if position is None or position.primaries != names:
        position = ScanPosition(names, 0, 0)
    cursor, keys = servers[names[position.finished]].scan(position.cursor, _pattern(start), _SCANNED_KEYS)
    finished = position.finished if cursor else position.finished + 1
    return (ScanPosition(names, finished, cursor) if finished < len(names) else None), keys


def _pattern(start: str) -> str:
    return re.sub(r"[][*?\\]", r"\\\g<0>", start) + "*"
