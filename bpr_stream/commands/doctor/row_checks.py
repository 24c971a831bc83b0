"""Checks that the latest messages give `report` its views and clicks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from bpr_stream.commands.doctor.findings import Finding
from bpr_stream.errors import BprError
from bpr_stream.events.extract import EventExtractor
from bpr_stream.events.mapper import Mapped, Mapper
from bpr_stream.events.values import checked_types, each
from bpr_stream.records import Record
from bpr_stream.settings import Settings
from bpr_stream.store.connection import REDIS_ERRORS
from bpr_stream.store.row_figures import read_row_report
from bpr_stream.store.stored_model import StoredModel
from bpr_stream.text.counts import counted

_EXAMPLES = 5


def check_rows(
    settings: Settings, records: Sequence[Record], mapped: Mapped | None, model: StoredModel | None
) -> Iterator[Finding]:
    """There is a finding only if `events.list` was given, or if a message has a value at the preset's path."""
    if not (mapped and settings.events.list):
        return
    paths = " or ".join(settings.events.list)
    most_items = _types_with_rows(settings, records)
    if not most_items:
        if settings.is_explicit("events.list"):
            text = f"None of the latest {len(records):,} messages names a row at {paths}. Check events.list."
            yield Finding("rows", "warning", text)
        return
    kinds = Counter(act.kind for act in mapped.list_acts)
    rows = Counter(act.list_id for act in mapped.list_acts if act.list_id)
    views, clicks, sales = (counted(kinds[kind], kind) for kind in ("view", "click", "sale"))
    text = f"The latest messages name {counted(len(rows), 'row')}, with {views} and {clicks}, and have {sales}."
    warnings = list(_unnamed_impressions(settings, most_items))
    has_clicks = kinds["click"] > 0
    if model:
        with suppress(BprError, *REDIS_ERRORS):  # the check `model` has reported it
            stored = read_row_report(model)
            warnings += stored.warnings if stored.rows else []
            has_clicks |= any(earnings.clicks for earnings in stored.rows.values())
    if not (has_clicks or warnings):
        warnings.append(f"A sale is credited only after a click. Send the row's name at {paths} with clicks too.")
    is_in_use = has_clicks or settings.is_explicit("events.list")  # a preset's views name their lists anyway
    examples = tuple(f"row {name[:80]!r} ({count:,})" for name, count in rows.most_common(_EXAMPLES))
    yield Finding("rows", "warning" if warnings and is_in_use else "ok", " ".join([text, *warnings]), examples)


def _types_with_rows(settings: Settings, records: Sequence[Record]) -> Counter[str | None]:
    """For each type, the most items that name a row in one of its messages."""
    extractor = EventExtractor(settings)
    owners, rows = extractor.paths.rows(extractor.candidates(each(records, Mapper(settings).message, {})))
    types = checked_types(extractor.paths.values("type", rows), {})
    named = zip(owners.tolist(), types, extractor.list_acts.list_ids(rows), strict=False)  # the last may be empty
    most_items = Counter[str | None]()
    for (_, name), count in Counter((owner, name) for owner, name, list_id in named if list_id).items():
        most_items[name] = max(most_items[name], count)
    return most_items


def _unnamed_impressions(settings: Settings, most_items: Counter[str | None]) -> Iterator[str]:
    """Once some type gives views, other types with several items are taken to be what they seem, such as carts."""
    kind_of = EventExtractor(settings).list_acts.kind_of
    if any(kind_of(name) == "view" for name in most_items):
        return
    for name, count in most_items.most_common(_EXAMPLES):
        kind = kind_of(name)
        if name not in settings.events.refunds and (kind is None or (kind == "click" and count > 1)):
            meaning = "a click on each of its items" if kind else "nothing"
            advice = "If it is a view, add it to events.impressions."
            yield f"The type {name!r:.80} names a row, and counts as {meaning}. {advice}"
