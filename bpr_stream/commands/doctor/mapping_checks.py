"""Checks how a topic's latest records map to events. Unmapped fields may be secret, so only their names are shown."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from bpr_stream.commands.doctor.findings import Finding, Status
from bpr_stream.errors import IGNORE_REASONS, RejectedError
from bpr_stream.events.erasures import Erasures
from bpr_stream.events.extract import EventExtractor
from bpr_stream.events.mapper import Mapped, Mapper
from bpr_stream.events.mistyped import MistypedWeights
from bpr_stream.events.overlap import Overlap
from bpr_stream.events.times import implausible_times_warning
from bpr_stream.events.values import each
from bpr_stream.records import NO_BASKET, Events, Record
from bpr_stream.settings import Settings
from bpr_stream.text.counts import counted

Filters = tuple[Overlap, Erasures]

_EXAMPLES = 3
_TYPES = 10
_FIELDS = 30
_DEPTH = 4
QUOTE_NOTHING = ("not_json", "missing_", "too_", "unknown_schema")  # reasons whose details can be shown
_DELIVERY_US = 60 * 10**6  # an event may reach Kafka this long after its own time
_EPOCH = datetime.fromtimestamp(0, UTC)
_MEND = (
    "Set events.preset, or point events.user, .item, .type and .timestamp at the right fields; or mend the producer."
)


def check_mapping(settings: Settings, topic: str, records: Sequence[Record], filters: Filters) -> Finding:
    if not records:
        return Finding("mapping", "warning", f"The topic {topic} has no message to try. Produce one, and check again.")
    mapper = Mapper(settings, *filters)
    mapped = mapper.map(records)
    learned = len(records) - mapped.ignored - len(mapped.rejected) - mapped.shown_messages
    text = (
        f"Of the latest {counted(len(records), 'message')} of {topic}: {learned:,} learned, "
        f"{mapped.ignored:,} ignored, {len(mapped.rejected):,} rejected. Events: {len(mapped.events):,}."
    )
    text += f" Messages of impressions: {mapped.shown_messages:,}." if mapped.shown_messages else ""
    text += f" Merged ids: {len(mapped.merges):,}." if mapped.merges else ""
    if mapped.visitors:
        text += f" Users whom messages with no event would wake: {len(set(mapped.visitors)):,}."
    ignored = Counter(mapped.ignored_reasons).most_common()
    types = (*_types(settings, mapper, records), *(f"{count:,} ignored as {reason}" for reason, count in ignored))
    examples = (*_learned(mapped), *_revenue(mapped), *types, *_rejected(mapper, mapped))
    mistakes = MistypedWeights(settings).note(mapped.seen_types)
    if mistakes:
        return Finding("mapping", "failed", " ".join([text, *mistakes]), examples)
    if mapped.rejected:
        status: Status = "warning" if learned + mapped.shown_messages > len(mapped.rejected) else "failed"
        return Finding("mapping", status, f"{text} {_MEND}", examples)
    if mapped.shown and not learned:
        advice = "None is a click. If some should be, check events.weights and events.impressions."
        return Finding("mapping", "warning", f"{text} {advice}", examples)
    if not learned and not mapped.merges:
        reason = ignored[0][0]
        examples = (*types, *_fields(mapper, records[0]))
        if "before_backfill" in mapped.ignored_reasons and (end_us := filters[0].newest_us) is not None:
            if 1000 * records[0].time_ms - _DELIVERY_US <= end_us <= time.time() * 1e6:
                return Finding("mapping", "warning", f"{text} None came after the backfill. Produce one.", types)
            unfiltered = _learned(Mapper(settings).map(records))
            reason = "before_backfill"
            examples = (f"the backfill ends at {_moment(end_us)}", *unfiltered, *examples)
        return Finding("mapping", "failed", f"{text} {IGNORE_REASONS[reason]}", examples)
    warning = implausible_times_warning(mapped.events.times_us, time.time() * 1e6)
    if warning:
        return Finding("mapping", "warning", f"{text} {warning}", examples)
    return Finding("mapping", "ok", text, examples)


def check_baskets(events: Events) -> Finding:
    lines = zip(events.users, events.baskets.tolist(), strict=True)
    sizes = Counter(line for line in lines if line[1] != NO_BASKET).values()
    if not sizes:
        text = f"None of the latest {len(events):,} events has a type in lists.together. Check its spelling."
        return Finding("baskets", "warning", text)
    text = f"The latest events make {len(sizes):,} baskets, and the largest has {max(sizes):,}."
    if max(sizes) == 1:
        return Finding("baskets", "warning", f"{text} Send an order's items in one message, or with one timestamp.")
    return Finding("baskets", "ok", text)


def check_impressions(settings: Settings, mapped: Mapped | None) -> Iterator[Finding]:
    """Only where the settings name impressions, or a rule needs them."""
    finding = partial(Finding, "impressions")
    if not settings.events.impressions:
        if any(rules.fatigue for rules in settings.lists.rules.values()):
            yield finding(
                "failed", "`fatigue` counts impressions, so no item rests. Name their types in events.impressions."
            )
    elif mapped and not mapped.shown:
        text = f"None of the latest {mapped.records:,} messages has items and a type in events.impressions."
        yield finding("warning", f"{text} Check its spelling, and that events.item reaches their items.")
    elif mapped:
        text = f"The latest messages show {len(mapped.shown):,} items to {len(set(mapped.shown.users)):,} users."
        if settings.lists.fatigues:
            yield finding("ok", text)
        else:
            yield finding("ok", f"{text} No list has `fatigue` or `explore`, so nothing is kept of them.")


def _learned(mapped: Mapped) -> Iterator[str]:
    events = mapped.events[:_EXAMPLES]
    for user, item, weight, time_us in zip(events.users, events.items, events.weights, events.times_us, strict=True):
        yield f"user {user!r}, item {item!r}, weight {weight:g}, at {_moment(int(time_us))}"


def _revenue(mapped: Mapped) -> Iterator[str]:
    values = np.array([*mapped.values, *(payment.value for payment in mapped.payments)])
    if values.any():
        sales = values[values > 0].sum()
        refunds = abs(values[values < 0].sum())
        yield f"revenue: {sales:,.2f} of sales, {refunds:,.2f} of refunds, {np.isnan(values).sum():,} with no number"


def _moment(time_us: int) -> str:
    with suppress(OverflowError):
        return (_EPOCH + timedelta(microseconds=time_us)).isoformat(timespec="seconds")
    return "a time out of range"


def _types(settings: Settings, mapper: Mapper, records: Sequence[Record]) -> Iterator[str]:
    """Count the event types, including those of ignored messages, since `events.weights` has to name them."""
    paths = EventExtractor(settings).paths
    owners, rows = paths.rows(each(records, mapper.message, {}))
    by_message = dict(zip(owners.tolist(), paths.values("type", rows), strict=True))
    counts = Counter(repr(name)[:80] for name in by_message.values() if isinstance(name, str | int))
    if counts:
        yield "types: " + ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(_TYPES))


def _rejected(mapper: Mapper, mapped: Mapped) -> Iterator[str]:
    for reason, count in Counter(error.reason for _, error in mapped.rejected).most_common():
        record, error = next(pair for pair in mapped.rejected if pair[1].reason == reason)
        yield f"{count:,} {reason}, as at offset {record.offset} of partition {record.partition}"
        if reason.startswith(QUOTE_NOTHING):
            yield f"  {error}"
        yield from (f"  {line}" for line in _fields(mapper, record))


def _fields(mapper: Mapper, record: Record) -> Iterator[str]:
    with suppress(RejectedError):
        paths = list(islice(_paths(mapper.message(record), "", _DEPTH), _FIELDS))
        if paths:
            yield "its fields: " + ", ".join(path[:80] for path in paths)


def _paths(node: Any, path: str, depth: int) -> Iterator[str]:
    if depth and node and isinstance(node, dict):
        for name, child in node.items():
            yield from _paths(child, f"{path}.{name}" if path else name, depth - 1)
    elif depth and node and isinstance(node, list):
        yield from _paths(node[0], f"{path}[*]", depth - 1)
    elif path:
        yield path
