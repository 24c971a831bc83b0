"""Renders a comparison as one self-contained HTML page."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from bpr_stream.evaluate.comparison import OURS, WITH_RULES, Comparison
from bpr_stream.evaluate.replay import Items
from bpr_stream.records import NO_ROW
from bpr_stream.text.pages import render_page
from bpr_stream.text.pages.charts import Chart, Series, line_chart, short_number, short_percent, time_labels
from bpr_stream.text.titles import title_in

_EXAMPLE_USERS = 4
_HISTORY_ITEMS = 10
_COLOURS = {OURS: 0, "popular": 1, "item-knn": 2, "trending": 3, "own-items": 4, WITH_RULES: 7}
_OWN_MEANINGS = {
    OURS: "The model's personal list, with no rules.",
    WITH_RULES: "The same model, under your list's rules.",
}


@dataclass(frozen=True, slots=True)
class Example:
    """One trial as the report shows it: a user's history, their next item, and each method's list."""

    user: str
    known: int
    history: list[str]  # newest first, with no dislike and no item twice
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
    summary = comparison.summary
    titles = _titles(examples, items, parent) if items else {}
    return render_page(
        __package__,
        "report.html.jinja",
        summary=summary,
        ours=OURS,
        colours=_COLOURS,
        meanings=_OWN_MEANINGS | summary.baselines,
        description=description,
        warnings=warnings,
        highest=max(method.recall for method in summary.methods.values()) or 1,
        chart=_chart(comparison) if len(comparison.periods) > 1 else None,
        examples=examples,
        titles=titles,
        title_counts=Counter(titles.values()),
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
    return {item: title for item, title in (inherited | own).items() if item in shown}


def _chart(comparison: Comparison) -> Chart:
    """Each period has equally many trials, and is named by its middle one."""
    log = comparison.log
    events = comparison.trials.events[[period[len(period) // 2] for period in comparison.periods]]
    labels = [f"event\n{short_number(event)}" for event in events.tolist()]
    if log.has_times:
        labels = time_labels((log.times_us[events] / 1e6).tolist())
    series = [Series(name, method.by_period, _COLOURS[name]) for name, method in comparison.summary.methods.items()]
    return line_chart("Recall over time", labels, series, short_percent)


def _examples(comparison: Comparison) -> Iterator[Example]:
    """Drawn at random among users with a history, so that they show misses as well as hits."""
    log = comparison.log
    trials = comparison.trials
    latest = {log.users[trials.events[trial]]: trial for trial in np.flatnonzero(trials.known >= 3)}
    for trial in np.random.default_rng(0).permutation(list(latest.values()))[:_EXAMPLE_USERS]:
        event = trials.events[trial]
        number = trials.moment_of[trial]
        before = slice(trials.moments[number])
        is_own = (log.users[before] == log.users[event]) & (log.weights[before] > 0)
        history = list(dict.fromkeys(log.items[before][is_own][::-1].tolist()))[:_HISTORY_ITEMS]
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
