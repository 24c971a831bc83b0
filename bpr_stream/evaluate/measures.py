"""Measures recall, nDCG and coverage, with bootstrap intervals.

The bootstrap resamples users, since one user's events are correlated.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bpr_stream.evaluate.log import Log
from bpr_stream.evaluate.trials import LIST_ITEMS, Trials
from bpr_stream.records import NO_ROW, Flags, Longs, Rows

Interval = tuple[float, float]

_RESAMPLES = 1000
_COVERAGE_RESAMPLES = 200
_DECIMALS = 5
_DISCOUNTS = 1 / np.log2(np.arange(2, 2 + LIST_ITEMS))


class Measures:
    """Scores any method's lists on one log's trials."""

    def __init__(self, log: Log, trials: Trials) -> None:
        self._log = log
        self._trials = trials
        self._targets = log.items[trials.events]
        self._items = len(log.item_ids)
        distinct, self._user_of = np.unique(log.users[trials.events], return_inverse=True)
        self.users = len(distinct)
        self._is_head = np.zeros(self._items, bool)
        by_events = np.argsort(-np.bincount(log.items[log.weights > 0], minlength=self._items), kind="stable")
        self._is_head[by_events[: max(1, self._items // 100)]] = True

    def at_moments(self, numbers: Longs) -> "Measures":
        """For lists that were made at only these of the moments."""
        return self if len(numbers) == len(self._trials.moments) else Measures(self._log, self._trials.at(numbers))

    def hits(self, lists: Rows) -> Flags:
        return np.asarray(self._matches(lists).any(axis=1))

    def gains(self, lists: Rows) -> NDArray[np.float64]:
        """Each trial's nDCG@10. With one target, the ideal gain is 1."""
        result: NDArray[np.float64] = (self._matches(lists) * _DISCOUNTS).sum(axis=1)
        return result

    def head_share(self, lists: Rows) -> float:
        """The share of the slots that go to the 1% of items with the most events."""
        slots = lists[self._trials.moment_of]
        return mean(self._is_head[slots[slots != NO_ROW]])

    def interval(self, values: NDArray[Any]) -> Interval:
        """The 95% interval for the mean of one value per trial. Every call uses the same resamples."""
        return interval_over_users(self._user_of, values)

    def paired(self, ours: Flags, theirs: Flags) -> tuple[float, Interval, str]:
        """The difference in recall@10 between two methods' hits, its interval, and both in words."""
        differences = ours.astype(int) - theirs
        low, high = self.interval(differences)
        words = f"{100 * mean(differences):+.1f} points; 95% interval {100 * low:+.1f} to {100 * high:+.1f}"
        return mean(differences), (low, high), words

    def changed_share(self, lists: Rows, others: Rows) -> float:
        """The share of the trials in which the two lists differ."""
        return mean(np.asarray((lists != others).any(axis=1))[self._trials.moment_of])

    def coverage(self, lists: Rows) -> tuple[float, Interval]:
        """The share of the log's items that were in any list."""
        slots = lists[self._trials.moment_of]
        pairs = np.unique((self._user_of[:, None] * self._items + slots)[slots != NO_ROW])
        owners, items = np.divmod(pairs, self._items)
        share = len(np.unique(items)) / self._items
        shares = []
        for is_drawn in _resamples(self.users)[:_COVERAGE_RESAMPLES] > 0:
            shares.append(np.count_nonzero(np.bincount(items[is_drawn[owners]])) / self._items)
        # A resample lacks a third of the users and so always covers less. Only its spread carries over.
        centred = np.array(shares) - mean(np.array(shares)) + share
        return round(share, _DECIMALS), _middle(np.clip(centred, 0, 1).tolist())

    def _matches(self, lists: Rows) -> Flags:
        result: Flags = lists[self._trials.moment_of] == self._targets[:, None]
        return result


def interval_over_users(users: NDArray[Any], values: NDArray[Any]) -> Interval:
    """The 95% interval for the mean of the values. `users` numbers each value's user, from 0 and with no gaps."""
    sums = np.bincount(users, values)
    counts = np.bincount(users)
    draws = _resamples(len(counts))
    return _middle((np.einsum("ru,u", draws, sums) / np.einsum("ru,u", draws, counts)).tolist())


def mean(values: NDArray[Any]) -> float:
    return round(float(values.mean()), _DECIMALS) if len(values) else 0.0


@lru_cache(maxsize=1)
def _resamples(users: int) -> NDArray[np.uint8]:
    """How often each resample has drawn each user."""
    random = np.random.default_rng(0)
    draws = np.empty((_RESAMPLES if users else 0, users), np.uint8)
    for resample in draws:
        resample[:] = np.bincount(random.integers(users, size=users), minlength=users)
    return draws


def _middle(samples: list[float]) -> Interval:
    low, high = np.quantile(samples or [0.0], [0.025, 0.975]).round(_DECIMALS).tolist()
    return low, high
