"""An item's entry in the catalogue: one string of MessagePack, which takes little more memory than its text.

An entry has one *part* for each catalogue topic. Where two parts have a field, the later topic's counts. An item that
is not in the catalogue has an empty entry.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import attrgetter, ne
from typing import Any

import msgspec
import numpy as np

from bpr_stream.records import Flags

Parts = list[dict[str, Any] | None]

_DECODED_ENTRIES = 512  # at a time, so that their records stay in the cache and leave no holes in memory

_decode = msgspec.msgpack.Decoder(Parts).decode


def parts_in(entry: bytes) -> Parts:
    return _decode(entry) if entry else [None]


def entry_of(parts: Parts) -> bytes:
    while parts and parts[-1] is None:
        parts.pop()
    return msgspec.msgpack.encode(parts) if parts else b""


def fields_in(entry: bytes) -> dict[str, Any]:
    parts = parts_in(entry)
    if len(parts) == 1:
        return parts[0] or {}
    return {name: value for part in parts for name, value in (part or {}).items()}


def changed_fields(before: Sequence[bytes], after: Sequence[bytes], names: tuple[str, ...]) -> dict[str, Flags]:
    """For each of these fields: which items' two entries differ in it."""
    old = columns_of(before, names)
    new = columns_of(after, names)
    return {name: np.fromiter(map(ne, old[name], new[name]), np.bool_, len(before)) for name in names}


def columns_of(entries: Sequence[bytes], names: tuple[str, ...]) -> dict[str, list[Any]]:
    """By field: each entry's value, or None. The other fields are skipped unread."""
    if not names:
        return {}
    record, decode = _record_of(names)
    absent = [record()]
    columns: dict[str, list[Any]] = {name: [] for name in names}
    for start in range(0, len(entries), _DECODED_ENTRIES):
        items = (decode(entry) if entry else absent for entry in entries[start : start + _DECODED_ENTRIES])
        records = [parts[0] if len(parts) == 1 else record(*_last_values(parts)) for parts in items]
        for column, attribute in zip(columns.values(), record.__struct_fields__, strict=True):
            column += map(attrgetter(attribute), records)
    return columns


def _last_values(parts: list[Any]) -> list[Any]:
    given = [msgspec.structs.astuple(part) for part in reversed(parts) if part is not None]
    return [next((value for value in values if value is not None), None) for values in zip(*given, strict=True)]


@lru_cache(256)
def _record_of(names: tuple[str, ...]) -> tuple[Any, Callable[[bytes], list[Any]]]:
    """A type for a part that has only these fields, and what decodes an entry to those."""
    renamed = {f"field_{number}": name for number, name in enumerate(names)}
    record: Any = msgspec.defstruct("Part", [(each, Any, None) for each in renamed], rename=renamed, gc=False)
    return record, msgspec.msgpack.Decoder(list[record | None]).decode
