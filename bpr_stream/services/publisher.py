"""A model in, its lists in Redis out: trending, then users with new events, then a sweep of idle users."""

import numpy as np

from bpr_stream.compiled.top import Top
from bpr_stream.metrics import ReaderMetrics
from bpr_stream.persist.keys import Keys
from bpr_stream.persist.lists import ListStore, PublishedList
from bpr_stream.recommend.lists import named_lists
from bpr_stream.recommend.queue import UserQueue
from bpr_stream.recommend.rank import Ranker
from bpr_stream.records import Rows
from bpr_stream.services.departures import Departures
from bpr_stream.services.follower import Arrivals, Follower
from bpr_stream.services.service import Clock
from bpr_stream.services.survey import Survey

_BATCH_USERS = 256
_OVERDUE_USERS = 128
_SWEEP_USERS = 32  # few, as a click that comes meanwhile has to wait for them
_TRENDING_SECONDS = 0.25
_SCORE_DECIMALS = 4


class Publisher:
    def __init__(self, follower: Follower, store: ListStore, metrics: ReaderMetrics, clock: Clock) -> None:
        self._follower, self._store, self._metrics, self._clock = follower, store, metrics, clock
        self._model, self._settings = model, settings = follower.model, follower.settings
        self._keys, self._ranker = Keys(settings), Ranker(model, settings)
        published_clock = store.published_clock(follower.model_id)
        self._queue, self._departures = UserQueue(), Departures(model, store, published_clock)
        self._survey = Survey(model, metrics, clock)
        self._trending_at = self._sweep_at = 0.0
        self._sweep_cursor = 0
        # After a backfill or a change of model that is every user. Today's clicks must not wait behind them.
        self._overdue, missed = UserQueue(), follower.users_seen_after(published_clock)
        self._overdue.add(missed.users, missed.clocks, missed.record_times_ms)
        self.note(None)

    def note(self, arrivals: Arrivals | None) -> None:
        """The model has changed, by these events if by any."""
        self._trending_is_stale, self._unswept = True, self._model.history.users.size
        if arrivals:
            self._queue.add(arrivals.users, arrivals.clocks, arrivals.record_times_ms)
            if arrivals.gone:
                self._departures.add(arrivals.gone, int(arrivals.clocks[0]) - 1)

    def published_clock(self) -> int:
        """A reader that starts after this one has nothing to do for the events up to this clock."""
        waiting = [clock - 1 for queue in (self._queue, self._overdue) if (clock := queue.oldest_clock()) is not None]
        clocks = (self._follower.saved_clock, self._departures.published_clock(), *waiting)
        return min(clock for clock in clocks if clock is not None)

    def idle_seconds(self) -> float:
        """How long it is until `work` has something to do."""
        if self._queue or self._overdue or self._departures:
            return 0.0
        due_at = [self._trending_at] if self._trending_is_stale else []
        if self._unswept and self._settings.lists.sweep_cpu_share:
            due_at.append(self._sweep_at)
        return max(0.0, min(due_at, default=np.inf) - self._clock.monotonic())

    def work(self) -> None:
        self._departures.work()  # first, as it makes room in Redis
        now = self._clock.monotonic()
        if self._trending_is_stale and now >= self._trending_at:
            self._publish_trending()
            self._trending_is_stale, self._trending_at = False, now + _TRENDING_SECONDS
        if self._queue or self._overdue:
            self._publish_waiting(self._queue, _BATCH_USERS)
            self._publish_waiting(self._overdue, _OVERDUE_USERS)
        elif self._unswept and now >= self._sweep_at and (share := self._settings.lists.sweep_cpu_share):
            self._sweep()
            self._sweep_at = now + (self._clock.monotonic() - now) / share
        self._survey.work()
        self._metrics.queue_depth.set(len(self._queue) + len(self._overdue))
        self._metrics.events.set(self._model.clock)

    def _publish_trending(self) -> None:
        (value,) = self._values(self._ranker.trending(self._settings.lists.size), "trending")
        if value.items:  # a model that is being rebuilt leaves the old list until it has one
            self._store.write([(self._keys.trending, value, None)])
            self._metrics.published.inc()

    def _publish_waiting(self, queue: UserQueue, most: int) -> None:
        if not queue:
            return
        waiting = queue.peek(most)
        self._publish(waiting["user"])
        queue.remove(waiting)
        now, times_ms = self._clock.time(), waiting["record_time_ms"]
        for time_ms in times_ms[times_ms > 0].tolist():
            self._metrics.freshness.observe(max(0.0, now - time_ms / 1000))

    def _sweep(self) -> None:
        count = min(_SWEEP_USERS, self._unswept)
        users = (self._sweep_cursor + np.arange(count, dtype=np.int32)) % self._model.history.users.size
        self._metrics.swept.inc(self._publish(users))
        self._sweep_cursor, self._unswept = int(users[-1]) + 1, self._unswept - count

    def _publish(self, users: Rows) -> int:
        expiries = self._model.consumed_at.data[users].astype(np.int64) + self._settings.lists.ttl_seconds
        alive = (expiries > self._clock.time()) & (self._model.history.users.data["total"][users] > 0)
        users, user_ids = users[alive], self._model.user_ids.texts
        values = self._values(self._ranker.personal(users, self._settings.lists.size), "personal")
        keys = [self._keys.user(user_ids[user]) for user in users.tolist()]
        self._store.write(zip(keys, values, expiries[alive].tolist(), strict=True))
        self._metrics.published.inc(len(keys))
        return len(keys)

    def _values(self, top: Top, source: str) -> list[PublishedList]:
        self._survey.note_listed(top.items)
        name, now = self._settings.model.name, round(self._clock.time(), 3)
        lists = named_lists(top, self._model.item_ids.texts, _SCORE_DECIMALS)
        return [PublishedList(items, scores, source, name, now) for items, scores in lists]
