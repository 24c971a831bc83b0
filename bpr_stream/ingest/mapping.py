"""Kafka records in, events out. Each message ends as exactly one of learned, ignored and rejected."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from operator import length_hint
from typing import TYPE_CHECKING

import numpy as np

from bpr_stream.errors import RejectedError, SettingsError
from bpr_stream.ingest.cells import Failures, each
from bpr_stream.ingest.decoding import MAX_MESSAGE_BYTES, MAX_NESTING, decode, decode_all
from bpr_stream.ingest.erasures import Erasures
from bpr_stream.ingest.formats import Format, Join
from bpr_stream.ingest.overlap import Overlap
from bpr_stream.ingest.selection import Selection
from bpr_stream.records import Events, Longs, Order, RawEvents, Record
from bpr_stream.settings import Settings

if TYPE_CHECKING:
    from bpr_stream.ingest.registry import Registry

__all__ = ["MAX_MESSAGE_BYTES", "MAX_NESTING", "Mapped", "Mapper", "decode"]

_LATEST_MS = 10**14  # a producer may put any 64-bit number in a record
_PART_BYTES = 2**16  # messages are decoded this much at a time, which stays in the cache and bounds the memory


@dataclass(frozen=True, slots=True)
class Mapped:
    events: Events
    record_times_ms: Longs  # for each event
    ignored: int
    rejected: list[tuple[Record, RejectedError]]
    merges: list[tuple[int, Order]] = field(default_factory=list)  # each with how many of the events came before it


class Mapper:
    def __init__(self, settings: Settings, overlap: Overlap | None = None, erasures: Erasures | None = None) -> None:
        self._format, self._selection = Format(settings), Selection(settings)
        self._overlap, self._erasures = overlap or Overlap(), erasures or Erasures()
        self._registry = _open_registry(settings) if settings.registry.url else None

    def message(self, record: Record) -> object:
        """What the paths are looked up in. Raises RejectedError."""
        return self._registry.decode(record) if self._registry else decode(record.value or b"")

    def map(self, records: Sequence[Record]) -> Mapped:
        """Raises RegistryError, and changes nothing, while a schema that it needs cannot be had."""
        values = [record.value for record in records]
        times_ms = np.array([record.time_ms for record in records], np.int64)
        times_us = times_ms.clip(-_LATEST_MS, _LATEST_MS) * 1000
        raws, sources, joins, rejected = [], [], list[Join](), []
        for start, stop in _parts(values):
            failures: Failures = {}
            if self._registry:
                messages = each(records[start:stop], self._registry.decode, failures)
            else:
                messages = decode_all(values[start:stop], failures)
            found = self._format.joins(messages, times_us[start:stop], failures)
            raw, owners = self._format.events(messages, times_us[start:stop], failures)
            raws.append(raw)
            sources.append(owners + start)
            joins += [join._replace(place=join.place + start) for join in found if join.place not in failures]
            rejected += [(records[start + place], failures[place]) for place in sorted(failures)]
        raw, owners = _concatenated(raws), np.concatenate(sources)
        # By the earlier of the two times, as a client's clock may be far ahead.
        is_kept = self._erasures.is_kept(raw.users, np.minimum(raw.times_us, times_us[owners]))
        events, kept = self._selection.apply(raw, self._overlap.is_new(raw) & is_kept)
        owners = owners[kept]
        return Mapped(
            events,
            times_ms[owners],
            len(records) - len(rejected) - int(np.count_nonzero(np.bincount(owners))),
            rejected,
            [
                (int(owners.searchsorted(join.place)), _no_later(join.order, int(times_us[join.place])))
                for join in joins
            ],
        )


def _open_registry(settings: Settings) -> "Registry":
    try:
        from bpr_stream.ingest.registry import Registry
    except ImportError:
        raise SettingsError("registry.url needs an extra. Install bpr-stream[registry], or unset it.") from None
    return Registry(settings)


def _no_later(order: Order, time_us: int) -> Order:
    return order._replace(time_us=min(order.time_us, time_us))


def _parts(values: list[bytes | None]) -> Iterator[tuple[int, int]]:
    ends = np.fromiter(map(length_hint, values), np.int64, len(values)).cumsum()  # a tombstone counts 0
    return pairwise([0, *(np.flatnonzero(np.diff(ends // _PART_BYTES)) + 1).tolist(), len(values)])


def _concatenated(raws: list[RawEvents]) -> RawEvents:
    return RawEvents(
        list(chain.from_iterable(raw.users for raw in raws)),
        list(chain.from_iterable(raw.items for raw in raws)),
        list(chain.from_iterable(raw.types for raw in raws)),
        np.concatenate([raw.times_us for raw in raws]),
    )
