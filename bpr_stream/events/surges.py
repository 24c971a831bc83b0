"""Notices when one item, or a placeholder id, suddenly takes a great share of the events.

Events are sampled in windows of their records' time. An id's *rise* is its share of a window, less its usual share,
which is a mean over about the last day. So a steady bestseller has none, however much it sells.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from bpr_stream.config.placeholders import Placeholders
from bpr_stream.records import Longs
from bpr_stream.text.times import to_iso

# The rise that makes a surge, by the kind of id. The alert BprIdSurge has the same numbers.
LIMITS = {"item": 0.5, "placeholder_item": 0.05, "placeholder_user": 0.05}
PLACEHOLDER_ADVICE = "Such events are ignored. Mend the producer, or name the id in events.keep_ids if it is real."

_LEAST_EVENTS = 1000  # a window ends once it has this many events
_LEAST_MS = 60_000  # and has lasted this long
_QUIET_MS = 3600_000  # a window that took longer is of a site too quiet to judge
_USUAL_MS = 24 * 3600_000
_MOST_SAMPLED = 4000
_LEAST_USERS = 25  # of an item in the sample, so that one busy visitor makes no surge
_LEAST_SHARE = 0.02
_FORGOTTEN_SHARE = 0.005  # these bound the ids whose usual share is kept
_LATEST_MS = 10**14


class Traffic(NamedTuple):
    """The events that are learned, and those that are ignored only for a placeholder."""

    users: Sequence[str]
    items: Sequence[str]
    record_times_ms: Longs


class Surge(msgspec.Struct):
    """A time in which one id had far more than its usual share of the events."""

    kind: str
    id: str
    share: float  # the highest of any window
    usual_share: float  # when it began
    from_ms: int
    to_ms: int

    @property
    def advice(self) -> str:
        if self.kind == "item":
            return 'If that is no real demand, mend the producer, and see "Rewind a bad day" in the runbook.'
        return PLACEHOLDER_ADVICE

    def __str__(self) -> str:
        start = to_iso(self.from_ms // 1000 * 10**6)
        stop = to_iso((self.to_ms // 1000 + 1) * 10**6)
        return (
            f"The {self.kind.replace('_', ' ')} {self.id!r} took up to {self.share:.0%} of the events from about "
            f"{start} to {stop}, against its usual {self.usual_share:.0%}."
        )


class SurgeRecord(msgspec.Struct):
    """What a checkpoint keeps, so that a restart does not take a surge for usual. It names no real user."""

    usual: dict[str, dict[str, float]] = {}  # shares, by kind and id
    watched_ms: int = 0
    latest: dict[str, Surge] = {}  # by kind


class SurgeDetector:
    """Compares each id's share of a window of events with its usual share."""

    def __init__(self, record: SurgeRecord, placeholders: Placeholders) -> None:
        self._placeholders = placeholders
        self._record = record
        self._random = np.random.default_rng(0)
        self.rises = dict.fromkeys(LIMITS, 0.0)  # the greatest of each kind, in the last window
        self._start_window()

    def _start_window(self) -> None:
        self._users = list[str]()
        self._items = list[str]()
        self._chance = 1.0
        self._from_ms = _LATEST_MS

    def add(self, traffic: Traffic) -> list[Surge]:
        """Returns the surges that have just begun."""
        users, items, record_times_ms = traffic
        if not users:
            return []
        first_ms, last_ms = (min(max(int(record_times_ms[end]), 0), _LATEST_MS) for end in (0, -1))
        self._from_ms = min(self._from_ms, first_ms, last_ms)
        if self._chance < 1:
            users, items = self._sampled(users, items, self._chance)
        self._users += users
        self._items += items
        if len(self._users) > _MOST_SAMPLED:
            chance = _MOST_SAMPLED / 2 / len(self._users)
            self._users, self._items = self._sampled(self._users, self._items, chance)
            self._chance *= chance
        if len(self._users) < _LEAST_EVENTS or last_ms - self._from_ms < _LEAST_MS:
            return []
        begun = self._end_window(last_ms)
        self._start_window()
        return begun

    def _sampled(self, users: Sequence[str], items: Sequence[str], chance: float) -> tuple[list[str], list[str]]:
        rows = np.flatnonzero(self._random.random(len(users)) < chance).tolist()
        return [users[row] for row in rows], [items[row] for row in rows]

    def _end_window(self, to_ms: int) -> list[Surge]:
        record = self._record
        span_ms = to_ms - self._from_ms
        begun = []
        is_judged = record.watched_ms > 0 and span_ms <= _QUIET_MS
        record.watched_ms = min(record.watched_ms + min(span_ms, _QUIET_MS), _USUAL_MS)
        for kind, shares in self._shares().items():
            usual = record.usual.get(kind, {})
            rises = [(share - usual.get(id_, 0.0), id_) for id_, share in shares.items() if is_judged]
            of_many = (pair for pair in sorted(rises, reverse=True) if pair[0] > 0 and self._is_of_many(kind, pair[1]))
            self.rises[kind], id_ = next(of_many, (0.0, ""))
            if self.rises[kind] > LIMITS[kind]:
                surge = record.latest.get(kind)
                if not surge or surge.id != id_ or self._from_ms - surge.to_ms > _QUIET_MS:
                    surge = Surge(kind, id_, 0.0, usual.get(id_, 0.0), self._from_ms, to_ms)
                    record.latest[kind] = surge
                    begun.append(surge)
                surge.share = max(surge.share, shares[id_])
                surge.to_ms = to_ms
            record.usual[kind] = _blended(usual, shares, min(span_ms, _QUIET_MS) / record.watched_ms)
        return begun

    def _shares(self) -> dict[str, dict[str, float]]:
        """Those of the window's commonest ids, by kind and id."""
        users = _common(self._users)
        items = _common(self._items)
        return {
            "item": {item: share for item, share in items.items() if item not in self._placeholders},
            "placeholder_item": {item: share for item, share in items.items() if item in self._placeholders},
            "placeholder_user": {user: share for user, share in users.items() if user in self._placeholders},
        }

    def _is_of_many(self, kind: str, id_: str) -> bool:
        pairs = zip(self._users, self._items, strict=True)
        return kind == "placeholder_user" or len({user for user, item in pairs if item == id_}) >= _LEAST_USERS


def _common(ids: list[str]) -> dict[str, float]:
    least = _LEAST_SHARE * len(ids)
    return {id_: count / len(ids) for id_, count in Counter(ids).items() if count >= least}


def _blended(usual: dict[str, float], shares: dict[str, float], weight: float) -> dict[str, float]:
    means = {id_: (1 - weight) * usual.get(id_, 0.0) + weight * shares.get(id_, 0.0) for id_ in usual | shares}
    return {id_: mean for id_, mean in means.items() if id_ in shares or mean >= _FORGOTTEN_SHARE}
