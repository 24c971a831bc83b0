"""Maps Kafka records to events. Each message ends as exactly one of learned, shown, ignored and rejected."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, pairwise, takewhile
from operator import length_hint
from typing import TYPE_CHECKING, Any

import numpy as np

from bpr_stream.errors import IGNORE_REASONS, RejectedError, SettingsError
from bpr_stream.events.debezium import decode_decimals
from bpr_stream.events.decoding import decode, decode_all, parser_of
from bpr_stream.events.duplicates import RecentMessages, compile_kernels
from bpr_stream.events.erasures import Erasures
from bpr_stream.events.extract import EventExtractor, Join
from bpr_stream.events.list_acts import Found, ListAct
from bpr_stream.events.overlap import Overlap
from bpr_stream.events.periods import IgnoredPeriods
from bpr_stream.events.selection import Selection
from bpr_stream.events.surges import Traffic
from bpr_stream.events.values import Failures, each
from bpr_stream.records import (
    ControlOp,
    Events,
    Flags,
    Impressions,
    Longs,
    Payment,
    RawEvents,
    Record,
    TopicOffsets,
    TypedEvents,
)
from bpr_stream.settings import Settings

if TYPE_CHECKING:
    from bpr_stream.events.registry import Registry

_LATEST_MS = 10**14  # a producer may put any 64-bit number in a record
_PART_BYTES = 2**17  # messages are decoded this much at a time, which stays in the cache and bounds the memory
_ENOUGH_EVENTS = 16_384  # one message may hold thousands
_OUTCOMES = (*IGNORE_REASONS, "counted", "rejected")


@dataclass(frozen=True, slots=True)
class Extracted:
    """What some records hold, before any event is left out for what the model has had."""

    records: Sequence[Record]
    record_times_ms: Longs
    came_by_us: Longs  # the same, but no later than an erasure that the record is known to have come before
    raw: RawEvents
    owners: Longs  # for each event, the position of its record
    joins: list[Join]
    unmerged: list[int]  # the records whose identity merges fall in an ignored period
    tombstones: list[int]
    failures: Failures  # by record
    seen_types: set[str | None]
    visitors: list[str]  # the users of the messages that gave no event
    found: list[Found]

    @property
    def logins(self) -> list[ControlOp]:
        """The merges of `joins`."""
        times_us = _to_us(self.record_times_ms[[join.position for join in self.joins]]).clip(0).tolist()
        return [join.op._replace(login_us=time_us) for join, time_us in zip(self.joins, times_us, strict=True)]


@dataclass(frozen=True, slots=True)
class Mapped:
    """What becomes of some records."""

    events: Events
    record_times_ms: Longs  # for each event
    records: int  # how many of the given records were mapped, counted from the first
    ignored_reasons: dict[str, int]
    rejected: list[tuple[Record, RejectedError]]
    merges: list[tuple[int, ControlOp]]  # each with how many of the events came before it
    types: Sequence[str | None]  # for each event
    values: Sequence[float]  # the same, as `RawEvents` has them
    shown: Impressions
    shown_messages: int  # those that gave impressions and no event
    shown_before_merges: Sequence[int]  # for each merge, how many of the impressions came before it
    payments: Sequence[Payment]
    paid_before_merges: Sequence[int]  # the same for the payments
    list_acts: Sequence[ListAct]
    acts_before_merges: Sequence[int]  # and for these
    typed: TypedEvents
    typed_before_merges: Sequence[int]  # and for these
    traffic: Traffic
    seen_types: set[str | None]  # whether they count or not
    is_counted: Flags  # for each record, whether it gave an event or an impression
    is_rejected: Flags
    visitors: Sequence[str]  # the users whom the other messages name, which wakes their lists

    @property
    def ignored(self) -> int:
        return sum(self.ignored_reasons.values())


class Mapper:
    """`recent` is the only thing that it changes."""

    def __init__(
        self,
        settings: Settings,
        overlap: Overlap | None = None,
        erasures: Erasures | None = None,
        recent: RecentMessages | None = None,
        has_had_lists: bool = False,
    ) -> None:
        self._extractor = EventExtractor(settings, has_had_lists)
        self._parse = parser_of(self._extractor.routes)
        self._selection = Selection(settings)
        self._overlap = overlap or Overlap()
        self._erasures = erasures or Erasures()
        self._recent = recent or RecentMessages()
        self._registry = open_registry(settings)
        self._has_table_rows = settings.events.preset == "debezium"
        self._has_baskets = bool(settings.lists.together)
        self._periods = IgnoredPeriods(settings)
        if settings.events.id:
            compile_kernels()

    def message(self, record: Record) -> object:
        """The decoded message, in which the `events` paths are looked up. Raises RejectedError."""
        return self._registry.decode(record) if self._registry else decode(record.value or b"")

    def map(self, records: Sequence[Record], has_time: Callable[[], bool] | None = None) -> Mapped:
        """Both steps at once."""
        return self.select(self.extract(records, has_time))

    def extract(
        self,
        records: Sequence[Record],
        has_time: Callable[[], bool] | None = None,
        places: Mapping[str, TopicOffsets] | None = None,
    ) -> Extracted:
        """Read all the records or, given `has_time`, only as many as can be done quickly, and at least one.

        It changes nothing, so it may be tried again. Raises RegistryError while a schema that it needs is unavailable.
        """
        values = [record.value for record in records]
        times_ms = np.array([record.time_ms for record in records], np.int64)
        times_us = _to_us(times_ms)
        raws: list[RawEvents] = []
        sources: list[Longs] = []
        joins: list[Join] = []
        failed: Failures = {}
        seen_types: set[str | None] = set()
        visitors: list[str] = []
        found: list[Found] = []
        for start, stop in _parts(values):
            failures: Failures = {}
            if self._registry:
                later = takewhile(lambda _: not has_time or has_time(), records[start + 1 : stop])
                messages = each(chain([records[start]], later), self._registry.decode, failures)
            else:
                messages = decode_all(values[start:stop], failures, self._parse)
            if self._has_table_rows:
                for message in filter(None, messages):
                    decode_decimals(message)
            count = start + len(messages)
            logins = self._extractor.joins(messages, times_us[start:count], failures)
            raw, owners, acts, is_only_counted = self._extractor.events(
                messages, times_us[start:count], failures, seen_types
            )
            others = np.flatnonzero(np.bincount(owners[~is_only_counted], minlength=len(messages)) == 0).tolist()
            visitors += self._extractor.users([messages[position] for position in others]) if others else ()
            earlier = sum(map(len, raws))
            found += [Found(first + earlier, kind, list_id, lines) for first, kind, list_id, lines in acts]
            raws.append(raw)
            sources.append(owners + start)
            joins += [join._replace(position=join.position + start) for join in logins if join.position not in failures]
            failed |= {start + position: failures[position] for position in sorted(failures)}
            if has_time and (count < stop or sum(map(len, raws)) >= _ENOUGH_EVENTS or not has_time()):
                break
        came_by_us = self._erasures.arrivals.latest_us(records[:count], times_us[:count], places or {})
        return Extracted(
            records[:count],
            times_ms[:count],
            came_by_us,
            _concatenated(raws),
            np.concatenate(sources),
            [_no_later(join, int(came_by_us[join.position])) for join in joins if join.time_us not in self._periods],
            [join.position for join in joins if join.time_us in self._periods],
            [position for position in range(count) if values[position] is None] if None in values else [],
            failed,
            seen_types,
            visitors,
            found,
        )

    def select(self, extracted: Extracted) -> Mapped:
        """Decide on each event. A message with an id is remembered, so the result must then be learned."""
        raw = extracted.raw
        owners = extracted.owners
        times_ms = extracted.record_times_ms[owners]
        arrived_us = _to_us(times_ms)
        earlier_us = np.minimum(raw.times_us, arrived_us)  # as a client's clock may be far ahead
        is_kept = self._erasures.is_kept(raw.users, np.minimum(earlier_us, extracted.came_by_us[owners]))
        is_new = self._overlap.is_new(raw, arrived_us)
        for index in np.flatnonzero(~is_new).tolist():
            is_new[index] = self._overlap.is_past_the_end(extracted.records[owners[index]])
        is_outside = self._periods.is_outside(raw.times_us)
        is_first = self._is_first(raw, owners, is_kept & is_outside)
        wanted = is_new & is_kept & is_outside & is_first
        # A message is one basket, also if its items have times of their own.
        baskets = raw.times_us[owners.searchsorted(owners)] if self._has_baskets else None
        events, kept = self._selection.apply(raw, wanted, baskets)
        shown, is_shown = self._selection.impressions(raw, kept, earlier_us, wanted)
        typed, is_typed = self._selection.typed(raw, kept, earlier_us, wanted)
        is_counted = kept | is_shown
        traffic = Traffic(events.users, events.items, times_ms[kept])
        is_left_out = wanted & ~is_counted
        if is_left_out.any():
            is_left_out &= self._selection.has_item(raw.types) & np.fromiter(map(bool, raw.items), bool, len(raw))
            watched = self._selection.with_placeholders(raw, wanted)
            traffic = Traffic(_chosen(raw.users, watched), _chosen(raw.items, watched), times_ms[watched])
        outcomes = _outcomes(
            extracted,
            {
                "ignored_id": is_left_out,
                "duplicate": ~is_first,
                "erased_user": ~is_kept,
                "before_backfill": ~is_new,
                "ignored_period": ~is_outside,
                "counted": is_counted,
            },
        )
        paying = self._paying(raw, wanted & ~kept)
        positions = kept.cumsum()[paying].tolist()
        found = [each for each in extracted.found if wanted[each.first] and self._is_of_person(raw, each.first)]
        merging = [join.position for join in extracted.joins]
        merge_positions = owners[kept].searchsorted(merging).tolist()
        counts = np.bincount(outcomes).tolist()
        return Mapped(
            events=events,
            record_times_ms=times_ms[kept],
            records=len(extracted.records),
            ignored_reasons={reason: count for reason, count in zip(IGNORE_REASONS, counts, strict=False) if count},
            rejected=[(extracted.records[position], error) for position, error in extracted.failures.items()],
            merges=list(zip(merge_positions, extracted.logins, strict=True)),
            types=_chosen(raw.types, kept),
            values=_chosen(raw.values, kept),
            shown=shown,
            shown_messages=len(np.setdiff1d(owners[is_shown], owners[kept])) if shown else 0,
            shown_before_merges=owners[is_shown].searchsorted(merging).tolist(),
            payments=[
                Payment(position, raw.users[row], raw.types[row], raw.values[row], int(times_ms[row]))
                for position, row in zip(positions, paying, strict=True)
            ],
            paid_before_merges=owners[paying].searchsorted(merging).tolist(),
            list_acts=_list_acts(found, raw, kept, earlier_us, times_ms),
            acts_before_merges=owners[[each.first for each in found]].searchsorted(merging).tolist(),
            typed=typed,
            typed_before_merges=owners[is_typed].searchsorted(merging).tolist(),
            traffic=traffic,
            seen_types=extracted.seen_types,
            is_counted=outcomes == _OUTCOMES.index("counted"),
            is_rejected=outcomes == _OUTCOMES.index("rejected"),
            visitors=[*extracted.visitors, *shown.users],
        )

    def _is_first(self, raw: RawEvents, owners: Longs, is_remembered: Flags) -> Flags:
        """Which events are no duplicates. An erased user's leave no trace, and an ignored period's may be sent anew."""
        if not raw.ids:
            return np.ones(len(raw), bool)
        if not is_remembered.all():
            ids = [id_ if flag else None for id_, flag in zip(raw.ids, is_remembered.tolist(), strict=True)]
            raw = replace(raw, ids=ids)
        return self._recent.admit(raw, owners, self._selection.is_order(raw.types))

    def _paying(self, raw: RawEvents, is_unlearned: Flags) -> list[int]:
        """The events that are not learned, but whose revenue counts."""
        rows = np.flatnonzero(is_unlearned).tolist() if raw.values else []
        return [row for row in rows if raw.values[row] and self._is_of_person(raw, row)]

    def _is_of_person(self, raw: RawEvents, row: int) -> bool:
        return self._selection.is_person(raw.users[row])


def open_registry(settings: Settings, keeps_decimals: bool = False) -> "Registry | None":
    if not settings.registry.url:
        return None
    try:
        from bpr_stream.events.registry import Registry
    except ImportError:
        raise SettingsError("registry.url needs an extra. Install bpr-stream[registry], or unset it.") from None
    return Registry(settings, keeps_decimals)


def _list_acts(found: list[Found], raw: RawEvents, kept: Flags, times_us: Longs, times_ms: Longs) -> list[ListAct]:
    if not found:
        return []
    firsts = [each.first for each in found]
    positions = kept.cumsum() - kept
    numbers = zip(positions[firsts].tolist(), times_us[firsts].tolist(), times_ms[firsts].tolist(), strict=True)
    ids = raw.ids or [None] * len(raw)
    return [
        ListAct(position, kind, list_id, raw.users[k], raw.items[k], raw.types[k], time_us, time_ms, ids[k], lines)
        for (k, kind, list_id, lines), (position, time_us, time_ms) in zip(found, numbers, strict=True)
    ]


def _outcomes(extracted: Extracted, of_events: dict[str, Flags]) -> Longs:
    """Each record's place in _OUTCOMES. A message takes the last of the outcomes that any of its events has."""
    codes = np.full(len(extracted.records), _OUTCOMES.index("event_type"))
    codes[extracted.tombstones] = _OUTCOMES.index("tombstone")
    codes[extracted.unmerged] = _OUTCOMES.index("ignored_period")
    for outcome, flags in of_events.items():
        codes[extracted.owners[flags]] = _OUTCOMES.index(outcome)
    codes[list(extracted.failures)] = _OUTCOMES.index("rejected")
    return codes


def _chosen(cells: Sequence[Any], flags: Flags) -> Sequence[Any]:
    return cells if flags.all() else list(compress(cells, flags.tolist()))


def _to_us(times_ms: Longs) -> Longs:
    times_us: Longs = times_ms.clip(-_LATEST_MS, _LATEST_MS) * 1000
    return times_us


def _no_later(join: Join, time_us: int) -> Join:
    return join._replace(time_us=min(join.time_us, time_us))


def _parts(values: list[bytes | None]) -> Iterator[tuple[int, int]]:
    ends = np.fromiter(map(length_hint, values), np.int64, len(values)).cumsum()  # a tombstone counts 0
    return pairwise([0, *(np.flatnonzero(np.diff(ends // _PART_BYTES)) + 1).tolist(), len(values)])


def _concatenated(raws: list[RawEvents]) -> RawEvents:
    return RawEvents(
        list(chain.from_iterable(raw.users for raw in raws)),
        list(chain.from_iterable(raw.items for raw in raws)),
        list(chain.from_iterable(raw.types for raw in raws)),
        np.concatenate([raw.times_us for raw in raws]),
        list(chain.from_iterable(raw.markets for raw in raws)),
        list(chain.from_iterable(raw.values for raw in raws)),
        list(chain.from_iterable(raw.ids for raw in raws)),
    )
