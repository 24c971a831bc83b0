"""Background work on lists that no event touches: as the trend moves, as items come and go, and when owners leave."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from bpr_stream.services.reader.budget import Budget
from bpr_stream.services.reader.context import ListContext
from bpr_stream.services.reader.list_set import ListSet
from bpr_stream.services.reader.rests import Rests
from bpr_stream.services.reader.user_lists import UserLists
from bpr_stream.store.key_scan import ScanPosition
from bpr_stream.store.lists import ListStore

_SWEPT_USERS = 32  # few, as a click that comes meanwhile has to wait for them
_COMPARED_USERS = 128  # when few of them will be written
_WRITES_PER_EVENT = 25
_RANKED_PER_EVENT = 384
_DEBT_PER_NEW_ITEM = 50
_BATCH_IDS = 2000
_YIELDING_SHARE = 0.02  # of the time, for a round that adds items while others still have to be removed
_OVERSLEPT_SECONDS = 0.1  # a quiet Redis ends a wait on the feed this much too late, and a round makes that up


class Sweep:
    """Refreshes idle users' lists in turn, within a share of the reader's time.

    While its budget lasts, it writes each list that it ranks. The deeper it then runs into debt, the more of a
    list's first ten items must be new. So a quiet site's few writes go to the lists that have changed most.
    """

    def __init__(self, context: ListContext, lists: Sequence[UserLists]) -> None:
        self._context = context
        self._lists = lists
        self._users = context.model.history.users
        self._share = context.settings.lists.sweep_cpu_share
        self._allowed_at = 0.0
        self._cursor = 0
        self._budget = Budget(_WRITES_PER_EVENT, self._users.size)
        self._unswept = self._users.size

    @property
    def due_at(self) -> float:
        return self._allowed_at if self._unswept and self._share else math.inf

    def note_change(self, events: int) -> None:
        """The model has changed, by these events or else by new factors. Go on from here, at most once round."""
        self._budget.earn(events, self._users.size)
        wanted = max(self._unswept + _RANKED_PER_EVENT * max(1, events), self._budget.writes)
        self._unswept = min(wanted, self._users.size)

    def work(self) -> None:
        start = self._context.clock.monotonic()
        if start < self.due_at:
            return
        budget = self._budget
        count = min(_SWEPT_USERS if budget.writes > 0 else _COMPARED_USERS, self._unswept)
        users = (self._cursor + np.arange(count, dtype=np.int32)) % self._users.size
        least_new = 0 if budget.writes > 0 else 1 + -budget.writes // _DEBT_PER_NEW_ITEM
        written = sum(lists.publish(users, least_new=least_new) for lists in self._lists)
        budget.writes -= min(written, count)
        self._context.metrics.swept.inc(written)
        self._cursor = int(users[-1]) + 1
        self._unswept = self._unswept - count
        self._allowed_at = start + (self._context.clock.monotonic() - start) / self._share


class Round(ABC):
    """Goes round a set's lists, until it has passed each of them since it was last asked to."""

    CPU_SHARE = 1.0

    def __init__(self, context: ListContext, lists: ListSet) -> None:
        self._clock = context.clock
        self._lists = lists
        self._position = (0, 0)  # a lap and a row
        self._allowed_at = 0.0
        self._hurried_until = self._position
        self.cpu_share = self.CPU_SHARE
        self._requests: deque[tuple[tuple[int, int], int | None]] = deque()

    @abstractmethod
    def _step(self, row: int) -> int:
        """Do a few lists from this row on, and return the row to go on from."""

    @property
    def due_at(self) -> float:
        return self._allowed_at if self._requests and not self._lists.watch.problem else math.inf

    @property
    def ops(self) -> int | None:
        """How many of the model's control messages it has nothing more to do for; None for all.

        A blocked list has its hides from `BlockedHides`, and is written anew once its rules suit the catalogue.
        """
        if self._lists.watch.problem:
            return None
        return next((ops for _, ops in self._requests if ops is not None), None)

    def request(self, ops_before: int | None = None) -> None:
        """Give `ops_before` if a control message asks for it."""
        lap, row = self._position
        if self._requests and self._requests[-1][0] == (lap + 1, row):
            earlier = self._requests.pop()[1]
            ops_before = ops_before if earlier is None else earlier
        self._requests.append(((lap + 1, row), ops_before))

    def hurry(self) -> None:
        """Go round once with no rest."""
        self.request()
        self._hurried_until = self._requests[-1][0]

    def work(self) -> None:
        start = self._clock.monotonic()
        if start < self.due_at:
            return
        lap, row = self._position
        row = self._step(row)
        self._position = (lap, row) if row < len(self._lists.ids.texts) else (lap + 1, 0)
        share = 1.0 if self._position < self._hurried_until else self.cpu_share
        self._allowed_at = max(self._allowed_at, start - _OVERSLEPT_SECONDS) + (self._clock.monotonic() - start) / share
        while self._requests and self._requests[0][0] <= self._position:
            self._requests.popleft()


class RemoveIneligible(Round):
    """Writes anew the lists that hold an item which has been hidden, or no longer suits the rules. It never rests."""

    def _step(self, row: int) -> int:
        return self._lists.repair(row, only_rare=False)


class RemoveRare(Round):
    """The same for items that few lists hold, which need not wait until a bestseller has left all of its own."""

    CPU_SHARE = 0.25

    def _step(self, row: int) -> int:
        return self._lists.repair(row, only_rare=True)


class AddReturned(Round):
    """Ranks every list, and writes those that an item returns to. Nothing wrong is served meanwhile, so it rests."""

    CPU_SHARE = 0.25

    def _step(self, row: int) -> int:
        stop = min(row + max(1, self._lists.BATCH // 4), len(self._lists.ids.texts))
        self._lists.publish(np.arange(row, stop, dtype=np.int32), only_improved=True)
        return stop


class Refresh:
    """Keeps one set of lists true to its rules."""

    def __init__(self, context: ListContext, lists: ListSet) -> None:
        self.lists = lists
        rounds = [kind(context, lists) for kind in (RemoveIneligible, RemoveRare, AddReturned)]
        self._ineligible, self._rare, self._returned = rounds
        self.rounds: list[Round | Rests] = [*rounds]
        rules = lists.rules
        if isinstance(lists, UserLists) and (rules.fatigue or rules.explore or not rules.name):
            self.rounds += [Rests(context, lists)] if context.settings.lists.fatigues else []

    @property
    def is_removing(self) -> bool:
        """Whether some list may still hold an item that it should not."""
        return self._ineligible.due_at < math.inf

    def yield_to_removals(self, is_needed: bool) -> None:
        self._returned.cpu_share = _YIELDING_SHARE if is_needed else AddReturned.CPU_SHARE

    def note_control(self, ops_before: int, has_hidden: bool, has_shown: bool) -> None:
        if has_hidden:
            self._ineligible.request(ops_before)
            self._rare.request()
        if has_shown:
            self._returned.request(ops_before)
        if has_hidden or has_shown:
            self.lists.watch.expire()

    def start_over(self) -> None:
        """Nothing is known of what has changed, so look at every list, and then write each anew."""
        self.lists.watch.outdate_all()
        self.lists.watch.expire()
        self._ineligible.request()
        self._returned.hurry()

    def check(self) -> None:
        was_blocked = self.lists.watch.problem
        has_left, has_returned = self.lists.watch.check()
        if was_blocked and not self.lists.watch.problem:
            self._returned.hurry()
        if has_left:
            self.lists.holdings.note_common(self.lists.watch.ineligible_since)
            self._ineligible.request()
            self._rare.request()
        if has_returned:
            self._returned.request()


class ListDeletions:
    """The feed names those who leave. Those who left while no reader followed it are found by a scan of the lists.

    `starts` are those of the keys that end in an id, and that `delete` clears.
    """

    def __init__(
        self,
        delete: Callable[[Sequence[str]], None],
        store: ListStore,
        starts: Sequence[str],
        published_clock: int,
        left_at: int,
    ) -> None:
        self._delete = delete
        self._store = store
        self._ids = list[str]()
        self._unscanned = list(starts) if left_at >= max(1, published_clock) else []
        self._position: ScanPosition | None = None
        self.published_clock = published_clock  # all that left before it are without a list

    def __bool__(self) -> bool:
        return bool(self._ids or self._unscanned)

    def add(self, ids: list[str], clock: int) -> None:
        if not self:
            self.published_clock = clock
        self._ids += ids

    def work(self) -> None:
        if self._unscanned:
            position, listed = self._store.scan(self._position, self._unscanned[0])
            self._delete(listed)
            self._position = position
            if not position:
                del self._unscanned[0]
        while self._ids:
            self._delete(self._ids[-_BATCH_IDS:])
            del self._ids[-_BATCH_IDS:]
