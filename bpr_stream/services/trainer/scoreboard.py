"""Counts how often a live event's item was in the list that an application would have read just before it.

The trainer keeps the score. It meets an event before any list can reflect it, and it goes on when the reader stops.
"""

from itertools import compress

import msgspec
import numpy as np

from bpr_stream.compiled.jit import kernel
from bpr_stream.model.history import FLAG_BITS, HistoryView, excludes, has_old_dislike, span
from bpr_stream.model.model import Model
from bpr_stream.records import HOLDOUT, Flags, Longs, Records
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.service import Clock, Timer
from bpr_stream.settings import Settings
from bpr_stream.store.connection import REDIS_ERRORS
from bpr_stream.store.lists import ListStore, PublishedList

_TOP_ITEMS = 10
_FEW_EVENTS = 8
_LIVE_SECONDS = 2  # an older record is backlog: the lists of its time are gone


class Scoreboard:
    """Scores a sample of live events against the lists in Redis."""

    def __init__(
        self, model: Model, settings: Settings, store: ListStore, metrics: TrainerMetrics, clock: Clock
    ) -> None:
        self._model = model
        self._settings = settings
        self._store = store
        self._metrics = metrics
        self._clock = clock
        self._repeats = settings.lists.main.repeats
        self._started_at = clock.time()  # the trainer before this one may have had earlier events published
        self._chance = np.random.default_rng()
        self._second = Timer(clock, 1)
        self._this_second = 0
        self._last_second = 0

    def score(self, events: Records, record_times_ms: Longs) -> None:
        """Call with each batch once the model has observed it, and before the feed has it."""
        live_since = max(self._started_at, self._clock.time() - _LIVE_SECONDS)
        places = self._sample(np.flatnonzero((record_times_ms >= int(1000 * live_since)) & (events["weight"] > 0)))
        if len(places):
            was_excluded = np.zeros(len(places), np.bool_)
            _find_excluded(self._model.history.view, events, places, self._repeats, was_excluded)
            self._try(events[places[~was_excluded]])

    def _sample(self, places: Longs) -> Longs:
        """Sample by chance, as taking each second's first events would favour the lists that had time to settle."""
        if self._second.is_due:
            self._second.restart()
            self._last_second = self._this_second
            self._this_second = 0
        self._this_second += len(places)
        share = self._settings.metrics.trials_per_second / max(self._this_second, self._last_second, 1)
        # A few events are taken together or not at all, which spares reads of Redis.
        draws = self._chance.random(len(places) if len(places) > _FEW_EVENTS else 1)
        return places[np.broadcast_to(draws < share, len(places))]

    def _try(self, trials: Records) -> None:
        user_ids = self._model.user_ids.texts
        item_ids = self._model.item_ids.texts
        try:
            served, trending = self._store.read_many([user_ids[user] for user in trials["user"].tolist()])
        except (*REDIS_ERRORS, msgspec.DecodeError):
            return  # the batch must still reach the feed, whose write reports an outage
        if trending and trending.model != self._settings.model.name:
            return  # another model is being published, and its own trainer keeps its score
        has_list = [shown is None or shown.arm != HOLDOUT for shown in served]  # a holdout is shown nothing on purpose
        served = list(compress(served, has_list))
        items = [item_ids[item] for item in compress(trials["item"].tolist(), has_list)]
        self._metrics.trials.inc(len(items))
        self._metrics.served_hits.inc(sum(map(_is_hit, items, served)))
        self._metrics.trending_hits.inc(sum(_is_hit(item, trending) for item in items))


def _is_hit(item: str, shown: PublishedList | None) -> bool:
    return shown is not None and item in shown.items[:_TOP_ITEMS]


@kernel
def _find_excluded(history: HistoryView, events: Records, places: Longs, repeats: int, found: Flags) -> None:
    """Whether the user's earlier events kept the item of each `events[place]` out of their list."""
    for trial, place in enumerate(places):
        u = events[place].user
        i = events[place].item
        found[trial] = has_old_dislike(history, u, i)
        start, stop = span(history, u)
        for later in range(place, len(events)):
            stop -= events[later].user == u
        for earlier in range(start, stop):
            found[trial] |= history.entries[earlier] >> FLAG_BITS == i and excludes(history.entries[earlier], repeats)
