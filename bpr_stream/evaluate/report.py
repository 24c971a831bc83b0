"""Renders a comparison as one self-contained HTML page."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from bpr_stream.evaluate.comparison import OURS, WITH_RULES, Comparison
from bpr_stream.evaluate.data_warnings import moment_text
from bpr_stream.evaluate.replay import Items
from bpr_stream.records import NO_ROW
from bpr_stream.text.pages import render_page
from bpr_stream.text.titles import title_in

_EXAMPLE_USERS = 4
_HISTORY_ITEMS = 10


@dataclass(frozen=True, slots=True)
class Example:
    """One trial as the report shows it: a user's history, their next item, and each method's list."""

    user: str
    known: int
    history: list[str]  # newest first
    chosen: str
    lists: dict[str, list[str]]


def render(
    comparison: Comparison,
    description: Sequence[str],
    warnings: Sequence[str],
    items: Items | None = None,
    parent: str | None = None,
) -> str:
    examples = list(_examples(comparison))
    methods = comparison.summary.methods.values()
    highest = max(max(*method.by_period, method.intervals["recall@10"][1]) for method in methods)
    return render_page(
        __package__,
        "report.html.jinja",
        summary=comparison.summary,
        ours=OURS,
        with_rules=WITH_RULES,
        description=description,
        warnings=warnings,
        ticks=_ticks(highest),
        periods=list(_period_labels(comparison)),
        examples=examples,
        titles=_titles(examples, items, parent) if items else {},
    )


def _titles(examples: list[Example], items: Items, parent: str | None) -> dict[str, str]:
    """A product with no title of its own has its first variant's."""
    shown = {item for each in examples for item in chain([each.chosen], each.history, *each.lists.values())}
    own = {}
    inherited: dict[str, str] = {}
    for item, fields, _ in chain.from_iterable(items.batches()):
        product = (fields or {}).get(parent or "")
        title = title_in(fields or {}) if item in shown or product in shown else None
        if title:
            own[item] = title
            inherited.setdefault(product or item, title)
    return inherited | own


def _ticks(highest: float) -> list[float]:
    """Round values from 0 to at least `highest`."""
    spacing = next(each for each in (0.01, 0.02, 0.05, 0.1, 0.2) if 6 * each >= highest)
    return [spacing * k for k in range(max(1, math.ceil(highest / spacing)) + 1)]


def _period_labels(comparison: Comparison) -> Iterator[str]:
    log = comparison.log
    for period in filter(len, comparison.periods):
        event = comparison.trials.events[period[len(period) // 2]]
        yield moment_text(log.times_us[event]) if log.has_times else f"event {event:,}"


def _examples(comparison: Comparison) -> Iterator[Example]:
    """Drawn at random among users with a history, so that they show misses as well as hits."""
    log = comparison.log
    trials = comparison.trials
    latest = {log.users[trials.events[trial]]: trial for trial in np.flatnonzero(trials.known >= 3)}
    for trial in np.random.default_rng(0).permutation(list(latest.values()))[:_EXAMPLE_USERS]:
        event = trials.events[trial]
        number = trials.moment_of[trial]
        before = slice(trials.moments[number])
        history = log.items[before][log.users[before] == log.users[event]][::-1][:_HISTORY_ITEMS]
        yield Example(
            user=log.user_ids[log.users[event]],
            known=int(trials.known[trial]),
            history=[log.item_ids[item] for item in history],
            chosen=log.item_ids[log.items[event]],
            lists={
                name: [log.item_ids[item] for item in comparison.lists[name][number] if item != NO_ROW]
                for name in (OURS, WITH_RULES if comparison.summary.rules else comparison.summary.verdict.baseline)
            },
        )
