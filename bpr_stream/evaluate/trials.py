"""Chooses the events to score, so that every method is tested on the same events at the same moments."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bpr_stream.evaluate.log import Log
from bpr_stream.records import Flags, Longs

LIST_ITEMS = 10
MOST_TRIALS = 20_000


@dataclass(frozen=True, slots=True)
class Trials:
    """The events that are scored, and the moments at which their lists are made."""

    events: Longs  # the scored events' indices in the log, rising
    moments: Longs  # lists are made just before the events at these indices, for their users; rising
    moment_of: Longs  # for each trial, an index into `moments`
    known: Longs  # for each trial, how many of its user's events came before its moment
    scorable: int  # how many events the trials were drawn from

    def at(self, numbers: Longs) -> "Trials":
        """The trials of just these moments, which are given by their rising places in `moments`."""
        is_kept = np.isin(self.moment_of, numbers)
        moment_of = numbers.searchsorted(self.moment_of[is_kept])
        return Trials(self.events[is_kept], self.moments[numbers], moment_of, self.known[is_kept], self.scorable)


def choose_trials(
    log: Log, excluding: Flags, start: int | None = None, most: int = MOST_TRIALS, only_had: bool = False
) -> Trials:
    """Events before `start`, by default the first fifth, are learned but not scored.

    With `only_had`, neither are those whose item is new to their user.
    """
    indices = np.arange(len(log))
    # A basket, one user at one time, is scored before any of it is learned. Its row order would leak the answer.
    ticks = np.cumsum(np.diff(log.times_us, prepend=log.times_us[0]) != 0) if log.has_times else indices
    basket_starts = _first_in_group(ticks * len(log.user_ids) + log.users, np.ones(len(log), bool))

    was_excluded = _first_in_group(pair_keys(log), excluding) < indices
    if only_had:
        was_excluded |= _first_in_group(pair_keys(log), log.weights > 0) >= basket_starts
    scorable = np.flatnonzero(
        (log.weights > 0) & ~was_excluded & (indices >= (len(log) // 5 if start is None else start))
    )
    events = np.sort(np.random.default_rng(0).choice(scorable, min(most, len(scorable)), replace=False))
    basket_starts = basket_starts[events]
    moments, moment_of = np.unique(basket_starts, return_inverse=True)

    order = np.argsort(log.users, kind="stable")
    earlier = np.empty(len(log), np.int64)
    earlier[order] = indices - np.searchsorted(log.users[order], log.users[order])
    return Trials(events, moments, moment_of, earlier[basket_starts], len(scorable))


def pair_keys(log: Log) -> Longs:
    return log.users.astype(np.int64) * len(log.item_ids) + log.items


def _first_in_group(keys: NDArray[Any], counted: Flags) -> Longs:
    """For each event, the index of the first counted event with its key; past the end if there is none."""
    distinct, group = np.unique(keys, return_inverse=True)
    firsts = np.full(len(distinct), len(keys))
    np.minimum.at(firsts, group[counted], np.flatnonzero(counted))
    return firsts[group]
