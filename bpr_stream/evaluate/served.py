"""Finds when each scored user's key was last written, by running the reader's own policy along the log.

Only a panel of users is ranked meanwhile, which is enough for the policy to learn from. The replay then ranks each
scored user at the moment of that write.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.evaluate.log import Log
from bpr_stream.lists.make import Lists
from bpr_stream.lists.query import Query
from bpr_stream.lists.refresh_policy import BLOCK_USERS, WRITES_PER_EVENT, RefreshPolicy
from bpr_stream.model.batch import Batch
from bpr_stream.model.table import Table
from bpr_stream.records import NO_ROW, Events, Floats, Longs, Rows, distinct_rows
from bpr_stream.settings import Settings

NO_KEY = -1

_READER_LISTS_PER_SECOND = 20_000  # of its whole time
_STOPS = 4000  # at which the sweep catches up
_LEAST_STOP_EVENTS = 32
_PANEL_LISTS_PER_EVENT = 0.25
_MOST_PANEL_LISTS = 100_000
_MOST_WEIGHT = 10  # of one list of the panel, so that a few of them do not throw the policy about


class Writes(NamedTuple):
    """For each of the trials' moments: the last write of its user's key."""

    moments: Longs  # how many events had been learned; NO_KEY if the key is absent
    sessions: Floats  # see `Query.session`
    per_event: float  # how many lists the sweep was allowed for each event


def sweep_allowance(log: Log, settings: Settings) -> Floats:
    """How many lists the sweep may write after each event. Events with one time are spread until the next time."""
    allowance = np.full(len(log), WRITES_PER_EVENT * bool(settings.lists.sweep_cpu_share), np.float32)
    if log.has_times and log.times_us[-1] > log.times_us[0]:
        lists_per_user = sum("user" in rules.targets for rules in settings.lists.rules.values())
        per_second = settings.lists.sweep_cpu_share * _READER_LISTS_PER_SECOND / lists_per_user
        times_us, counts = np.unique(log.times_us, return_counts=True)
        gaps = np.diff(times_us) / 1e6
        seconds = np.append(gaps, np.median(gaps)) / counts
        allowance = np.minimum(allowance, per_second * np.repeat(seconds, counts), dtype=np.float32)
    return allowance


class ReaderSimulation:
    """Writes no list, but notes when the reader would. `learn` teaches the model that `lists` is of."""

    def __init__(
        self, log: Log, lists: Lists, rules: Rules, learn: Callable[[Events], Iterator[Batch]], allowance: Floats
    ) -> None:
        self._log = log
        self._lists = lists
        self._model = lists.model
        self._rules = rules
        self._plain_rules = rules.plain()
        self._learn = learn
        self._allowance = allowance
        self._policy = RefreshPolicy(lists.model)
        self._ttl_us = lists.model.settings.lists.ttl_seconds * 10**6
        self._users = Table([("seen_us", np.int64), ("swept_at", np.int64), ("has_given_way", np.bool_)])
        self._writes_left = 0.0
        panel_lists = min(_MOST_PANEL_LISTS, _PANEL_LISTS_PER_EVENT * len(log))
        self._panel_step = int((len(log) + allowance.sum(dtype=float)) / panel_lists) | 1

    def run(self, moments: Longs, advance: Callable[[int], None]) -> Writes:
        """A key is read before the sweep catches up, so it is never newer than it would be."""
        log = self._log
        previous = _previous_events(log)[moments]
        written = np.where(previous < 0, NO_KEY, previous + 1)
        stop_events = max(_LEAST_STOP_EVENTS, len(log) // _STOPS)
        sessions = np.ones(len(log) // stop_events + 1, np.float32)
        is_swept = np.zeros(len(moments), np.bool_)
        for start in range(0, len(log), stop_events):
            stop = min(start + stop_events, len(log))
            places = np.arange(*moments.searchsorted([start, stop]))
            places = places[(previous[places] >= 0) & (previous[places] < start)]
            swept_at = self._swept_at(moments[places])
            is_swept[places] = swept_at != 0
            written[places] = np.where(swept_at, swept_at, written[places])
            sessions[start // stop_events] = self._policy.session
            self._take_events(start, stop)
            self._sweep(start, stop)
            advance(stop)
        written[log.times_us[moments] - log.times_us[previous] > self._ttl_us] = NO_KEY
        per_event = float(self._allowance.mean(dtype=float))
        return Writes(written, np.where(is_swept, np.float32(1), sessions[previous // stop_events]), per_event)

    def _swept_at(self, moments: Longs) -> Longs:
        """When the sweep last wrote the key of each moment's user. 0 if not since their last event, or NO_KEY."""
        rows = self._model.user_ids.find([self._log.user_ids[user] for user in self._log.users[moments].tolist()])
        users = self._users.data[rows]
        return np.where((rows == NO_ROW) | users["has_given_way"], NO_KEY, users["swept_at"])

    def _take_events(self, start: int, stop: int) -> None:
        events = self._log.events(start, stop)
        policy = self._policy
        active = []
        for batch in self._learn(events):
            users = batch.events["user"].copy()
            policy.forget(batch.gone_users)
            policy.note_events(users, self._model.clock - np.arange(len(users))[::-1])
            self._users.grow(self._model.history.users.size)
            self._users.data[users] = (self._log.times_us[stop - 1], 0, False)
            active.append(users[users % self._panel_step == 0])
        policy.note_change()
        panel = distinct_rows(np.concatenate(active))
        if len(panel):
            policy.note_items(panel, self._rank(panel, policy.session))

    def _sweep(self, start: int, stop: int) -> None:
        policy = self._policy
        self._writes_left += float(self._allowance[start:stop].sum())
        count = int(self._writes_left) // BLOCK_USERS * BLOCK_USERS
        self._writes_left -= count
        users = policy.choose(count)
        is_expired = self._users.data["seen_us"][users] < self._log.times_us[stop - 1] - self._ttl_us
        policy.forget(users[is_expired])
        users = users[~is_expired]
        is_panel = users % self._panel_step == 0
        panel = users[is_panel]
        fresh = self._rank(panel) if len(panel) else None
        gives_way = np.zeros(len(users), np.bool_)
        if policy.needs_trending(users):
            (trending,) = self._lists.make(Query(kind="trending", rules=self._plain_rules)).top.items
            gives_way = policy.give_way(users, self._rules, trending[trending != NO_ROW])
            if fresh is not None:
                policy.compare(panel, fresh, trending, min(self._panel_step, _MOST_WEIGHT))
        if fresh is not None:
            is_written = ~gives_way[is_panel]
            policy.note_items(panel[is_written], fresh[is_written])
        self._users.data["swept_at"][users] = stop
        self._users.data["has_given_way"][users] = gives_way

    def _rank(self, users: Rows, session: float = 1.0) -> Rows:
        return self._lists.make(Query(users, rules=self._plain_rules, session=session)).top.items


def _previous_events(log: Log) -> Longs:
    """For each event, the index of its user's previous one, or -1."""
    order = np.argsort(log.users, kind="stable")
    previous = np.full(len(log), -1)
    previous[order[1:]] = np.where(log.users[order[1:]] == log.users[order[:-1]], order[:-1], -1)
    return previous
