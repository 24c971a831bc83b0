"""Counts the hits of the model and of the baselines on a log's trials, for the quality benchmarks."""

from dataclasses import replace

import numpy as np

from bpr_stream.evaluate.baselines import baseline_lists
from bpr_stream.evaluate.log import Log, read_log
from bpr_stream.evaluate.measures import Measures
from bpr_stream.evaluate.replay import Items, replay
from bpr_stream.evaluate.trials import Trials, choose_trials
from bpr_stream.records import RawEvents
from bpr_stream.settings import Settings
from tests.support import protocol

DEFAULTS = Settings()


def quietly(done: int) -> None:
    """Stands in for a progress bar."""


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def as_log(rows: protocol.Log) -> Log:
    """Of the times, only their order is kept."""
    ticks = np.cumsum([0, *map(str.__ne__, rows.times[1:], rows.times)])
    return read_log([RawEvents(rows.users, rows.items, [None] * len(ticks), ticks)], True, DEFAULTS)


def trials_of(log: Log, most: int, start: int | None = None) -> Trials:
    return choose_trials(log, log.excluding(DEFAULTS), start, most)


def only(trials: Trials, kept: np.ndarray) -> Trials:
    moments, moment_of = np.unique(trials.moments[trials.moment_of[kept]], return_inverse=True)
    return replace(trials, events=trials.events[kept], moments=moments, moment_of=moment_of, known=trials.known[kept])


def model_hits(log: Log, trials: Trials, settings: Settings = DEFAULTS, items: Items | None = None) -> np.ndarray:
    replayed = replay(log, trials, settings, quietly, items=items)
    return Measures(log, trials).hits(replayed.plain if replayed.under_rules is None else replayed.under_rules)


def baseline_hits(log: Log, trials: Trials, occurrences: int) -> dict[str, dict[str, np.ndarray]]:
    """By baseline and by setting. The kNN reads that many of an item's occurrences exactly, and samples the rest."""
    measures, excluding = Measures(log, trials), log.excluding(DEFAULTS)
    lists = baseline_lists(log, trials, excluding, DEFAULTS.history.capacity, quietly, occurrences)
    return {name: {setting: measures.hits(each) for setting, each in found.items()} for name, found in lists.items()}
