"""Work on lists that no event touches: as items come and go, and when owners leave."""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from bpr_stream.services.reader.agenda import Priority, Task
from bpr_stream.services.reader.list_set import ListSet
from bpr_stream.store.key_scan import ScanPosition
from bpr_stream.store.lists import ListStore

_BATCH_IDS = 2000
_RESTING_SHARE = 0.25


class Round(Task):
    """Goes round a set's lists, until it has passed each of them since it was last asked to."""

    PRIORITY = Priority.REPAIRS
    CPU_SHARE = 1.0

    def __init__(self, lists: ListSet) -> None:
        self._lists = lists
        self._position = (0, 0)  # a lap and a row
        self._hurried_until = self._position
        self._requests: deque[tuple[tuple[int, int], int | None]] = deque()

    @abstractmethod
    def _step(self, row: int) -> int:
        """Do a few lists from this row on, and return the row to go on from."""

    @property
    def due_at(self) -> float:
        return 0.0 if self._requests and not self._lists.watch.problem else math.inf

    @property
    def cpu_share(self) -> float:
        return 1.0 if self._position < self._hurried_until else self.CPU_SHARE

    @property
    def ops(self) -> int | None:
        """A blocked list has its hides from `BlockedHides`, and is written anew once its rules suit the catalogue."""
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
        lap, row = self._position
        row = self._step(row)
        self._position = (lap, row) if row < len(self._lists.ids.texts) else (lap + 1, 0)
        while self._requests and self._requests[0][0] <= self._position:
            self._requests.popleft()


class RemoveIneligible(Round):
    """Writes anew the lists that hold an item which has been hidden, or no longer suits the rules. It never rests."""

    REMOVES = True

    def _step(self, row: int) -> int:
        return self._lists.repair(row, only_rare=False)


class RemoveRare(Round):
    """The same for items that few lists hold, which need not wait until a bestseller has left all of its own."""

    REMOVES = True
    CPU_SHARE = _RESTING_SHARE

    def _step(self, row: int) -> int:
        return self._lists.repair(row, only_rare=True)


class AddReturned(Round):
    """Ranks every list, and writes those that an item returns to. Nothing wrong is served meanwhile, so it rests."""

    CPU_SHARE = _RESTING_SHARE

    def _step(self, row: int) -> int:
        size = self._lists.BATCH if self.cpu_share == 1 else max(1, self._lists.BATCH // 4)
        stop = min(row + size, len(self._lists.ids.texts))
        is_old = self._lists.holdings.ranked_at[row:stop] < self._lists.watch.improvable_before
        self._lists.publish(row + np.flatnonzero(is_old).astype(np.int32), select=self._lists.is_improved)
        return stop


class Refresh:
    """Keeps one set of lists true to its rules."""

    def __init__(self, lists: ListSet) -> None:
        self.lists = lists
        self._ineligible = RemoveIneligible(lists)
        self._rare = RemoveRare(lists)
        self._returned = AddReturned(lists)
        self.rounds = [self._ineligible, self._rare, self._returned]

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
        outdated_before = self.lists.watch.outdated_before
        has_left, has_returned = self.lists.watch.check()
        if self.lists.watch.outdated_before != outdated_before:
            self._returned.hurry()
        if has_left:
            self.lists.holdings.note_common(self.lists.watch.ineligible_since)
            self._ineligible.request()
            self._rare.request()
        if has_returned:
            self._returned.request()


class ListDeletions(Task):
    """The feed names those who leave. Those who left while no reader followed it are found by a scan of the lists.

    `starts` are those of the keys that end in an id, and that `delete` clears.
    """

    PRIORITY = Priority.URGENT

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

    @property
    def is_pending(self) -> bool:
        return bool(self._ids or self._unscanned)

    @property
    def due_at(self) -> float:
        return 0.0 if self.is_pending else math.inf

    def add(self, ids: list[str], clock: int) -> None:
        if not self.is_pending:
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
