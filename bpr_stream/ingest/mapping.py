"""Kafka records in, events out. Each message ends as exactly one of learned, ignored and rejected."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from bpr_stream.errors import RejectedError
from bpr_stream.ingest.overlap import Overlap
from bpr_stream.ingest.selection import Selection
from bpr_stream.ingest.values import to_id, to_time_us, to_type
from bpr_stream.records import Events, Longs, RawEvents, Record
from bpr_stream.settings import Settings

MAX_MESSAGE_BYTES = 2**20
MAX_NESTING = 64
_LATEST_MS = 10**14

_decode_json = msgspec.json.Decoder().decode


@dataclass(frozen=True, slots=True)
class Mapped:
    events: Events
    record_times_ms: Longs  # for each event
    ignored: int
    rejected: list[tuple[Record, RejectedError]]


class Mapper:
    def __init__(self, settings: Settings, overlap: Overlap | None = None) -> None:
        self._paths = events = settings.events
        self._user, self._item = _finder(events.user), _finder(events.item)
        self._type, self._timestamp = _finder(events.type), _finder(events.timestamp)
        self._selection = Selection(settings)
        self._overlap = overlap or Overlap()

    def map(self, records: Sequence[Record]) -> Mapped:
        rows, rejected = [], []
        for record in records:
            try:
                if record.value is not None:
                    rows.append(self._read(record.value, record.time_ms))
            except RejectedError as error:
                rejected.append((record, error))
        users, items, types, times_us, record_times_ms = zip(*rows, strict=True) if rows else [()] * 5
        raw = RawEvents(users, items, types, np.array(times_us, np.int64))
        events, kept = self._selection.apply(raw, self._overlap.is_new(raw))
        ignored = len(records) - len(events) - len(rejected)
        return Mapped(events, np.array(record_times_ms, np.int64)[kept], ignored, rejected)

    def _read(self, value: bytes, record_time_ms: int) -> tuple[str, str, str | None, int, int]:
        message = decode(value)
        user, item, timestamp = self._user(message), self._item(message), self._timestamp(message)
        if user is None or item is None:
            role, paths = ("user", self._paths.user) if user is None else ("item", self._paths.item)
            raise RejectedError(f"missing_{role}", f"The message has no {role} at {' or '.join(paths)}.")
        time_us = _record_time_us(record_time_ms) if timestamp is None else to_time_us(timestamp)
        return to_id(user, "user"), to_id(item, "item"), to_type(self._type(message)), time_us, record_time_ms


def _record_time_us(time_ms: int) -> int:
    """A producer may put any 64-bit number there."""
    return time_ms * 1000 if abs(time_ms) < _LATEST_MS else _LATEST_MS * (1000 if time_ms > 0 else -1000)


def decode(value: bytes) -> dict[str, Any]:
    if len(value) > MAX_MESSAGE_BYTES:
        raise RejectedError("too_large", f"The message has {len(value)} bytes; the limit is {MAX_MESSAGE_BYTES}.")
    try:
        message = _decode_json(value)
        too_deep = len(value) > 2 * MAX_NESTING and _is_too_deep(value, message)
    except RecursionError:
        too_deep = True
    except ValueError as error:
        raise RejectedError("not_json", f"The message is not JSON in UTF-8: {error}") from None
    if too_deep:
        raise RejectedError("too_deep", f"The message is nested more than {MAX_NESTING} deep.")
    if type(message) is not dict:
        raise RejectedError("not_an_object", "The message is JSON, but not an object.")
    return message


def _is_too_deep(value: bytes, message: Any) -> bool:
    if value.count(b"{") + value.count(b"[") <= MAX_NESTING:
        return False
    level = [message]
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in _children(node)]
    return any(isinstance(node, dict | list) for node in level)


def _children(node: Any) -> Any:
    return node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()


def _finder(paths: Sequence[str]) -> Callable[[dict[str, Any]], Any]:
    """A function from a message to the first value that one of the paths (`a.b`) has, or None."""
    routes = [path.split(".") for path in paths]

    def find(message: dict[str, Any]) -> Any:
        for route in routes:
            node: Any = message
            for name in route:
                node = node.get(name) if type(node) is dict else None
            if node is not None and node != "":
                return node
        return None

    return find
