"""Decides when users' keys are written, for the reader and for `evaluate` alike. Time is counted in events.

A shopper reads a key long after it was written. The policy has three parts, and learns its two numbers as it goes.

- A list that follows an event is ranked for when it will be read: `session` is the usual state of a visit by then.
- The sweep takes those users first who are likeliest to return, and whose lists are oldest.
- `age_limit` is the age at which a list is as far from a fresh one as the trending list is. An older key is deleted,
  so that the application falls back to the trending list.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.config.rules import Rules
from bpr_stream.learn.blend.features import SESSION_EVENTS
from bpr_stream.model.enrolment import NO_ARM
from bpr_stream.model.history import DISLIKED, FLAG_BITS, FORGOTTEN
from bpr_stream.model.model import Model
from bpr_stream.model.table import Table
from bpr_stream.records import REPEAT_ONLY, Flags, Floats, Longs, Rows

WRITES_PER_EVENT = 25  # the most that the sweep writes, so that a quiet site costs Redis little
COMPARED_ITEMS = 10
BLOCK_USERS = 32  # one look at the users chooses up to this many

_LOOKED_BLOCKS = 128
_LOOKED_ROWS = 2**15
_FIRST_AGE_LIMIT = 1000.0
_RATE = 0.002  # how far one observation moves `session` or `age_limit`
_INSTANT = 1e-4  # the time that passes when the model changes with no event
_URGENT = np.float32(1e12)

# A user's key: absent; written before this policy began; written since; and written since, but barred from giving way.
_ABSENT, _FOUND, _WRITTEN, _KEPT = range(4)


class _Users(NamedTuple):
    """One array for each figure, by user. Their length is a multiple of BLOCK_USERS."""

    events: Floats  # 0 for a row that gets no list
    seen_at: NDArray[np.float64]
    written_at: NDArray[np.float64]
    key: NDArray[np.uint8]
    is_swept: Flags  # since the user's last event
    age: Floats  # of the list that the sweep last replaced; 0 if its items were not known


class RefreshPolicy:
    """Follows one model's users. It stores nothing, and a new one settles within some thousand writes."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.session = 1.0
        self.age_limit = _FIRST_AGE_LIMIT
        self._tables = [Table(kind) for kind in (np.float32, np.float64, np.float64, np.uint8, np.bool_, np.float32)]
        self._first_items = Table([("items", np.uint16, COMPARED_ITEMS)])
        self._now = float(model.clock)
        self._cursor = 0
        self._unranked_from = 0
        self._is_silent = False
        self._views = _Users(*(table.data for table in self._tables))
        known = model.history.users.data
        users = self._users
        users.events[: len(known)] = known["total"]
        users.seen_at[: len(known)] = known["last_seen"]
        users.written_at[:] = self._now
        users.key[: len(known)] = _FOUND
        self.note_change()

    def note_change(self) -> None:
        """The model has changed, so that no list is quite fresh."""
        self._now = max(float(self._model.clock), self._now + _INSTANT)

    def note_events(self, users: Rows, clocks: Longs) -> None:
        """Each of these events is followed by a write. `clocks` are the model's after each."""
        self._is_silent &= not len(users)
        self.session = _note_events(self._users, users, clocks, self.session)

    def note_written(self, users: Rows, session: float = 1.0) -> None:
        """A list that was ranked for a later moment is swept once there is time to spare."""
        own = self._users
        own.written_at[users] = self._now - _INSTANT * (session < 1)
        own.key[users] = np.maximum(own.key[users], _WRITTEN)
        own.age[users] = 0
        own.events[users] = self._model.history.users.data["total"][users]  # which a merge may have changed

    def note_items(self, users: Rows, lists: Rows) -> None:
        """These are the lists that the users' keys now hold."""
        first = np.zeros((len(users), COMPARED_ITEMS), np.uint16)
        first[:, : lists.shape[1]] = _short(lists[:, :COMPARED_ITEMS])
        self._first_items.grow(self._model.history.users.size)
        self._first_items.data["items"][users] = first
        keys = self._users.key
        keys[users] = np.maximum(keys[users], _WRITTEN)

    def forget(self, users: Rows) -> None:
        """These rows get no list, until they have an event."""
        own = self._users
        own.events[users] = 0
        own.key[users] = _ABSENT

    def choose(self, most: int) -> Rows:
        """The users whose lists to rank next, which now count as written. None if every list is fresh."""
        chosen = np.empty(most, np.int32)
        limit = np.float32(self._enforced_limit)
        scratch = np.empty(BLOCK_USERS, np.float32), np.empty(BLOCK_USERS, np.int32)
        count, self._cursor = _choose(self._users, self._now, limit, self._cursor, *scratch, chosen)
        return chosen[:count]

    def note_silence(self) -> Rows:
        """No key gives way until the next event. Returns the users whose key has, or may have under an older policy."""
        self._is_silent = True
        own = self._users
        return np.flatnonzero((own.key < _WRITTEN) & (own.events > 0)).astype(np.int32)

    def needs_trending(self, users: Rows) -> bool:
        """Whether `compare` or `give_way` would look at the trending list, for these chosen users."""
        return bool((self._users.age[users] >= self.age_limit / 2).any())

    def compare(self, users: Rows, fresh: Rows, trending: Rows, weight: float = 1.0) -> None:
        """Learn `age_limit` from the fresh lists of chosen users. Each stands for `weight` users.

        A list drifts from a fresh one about as the root of its age. So each old list gives an age at which it would
        have been as far off as the trending list is.
        """
        ages = self._users.age[users]
        is_old = ages >= self.age_limit / 2
        if not is_old.any():
            return
        self._first_items.grow(self._model.history.users.size)
        items = _short(fresh[is_old, :COMPARED_ITEMS, None])
        beyond_trending = (items != _short(trending[:COMPARED_ITEMS])).all(axis=2).sum(axis=1)
        beyond_own = (items != self._first_items.data["items"][users[is_old], None]).all(axis=2).sum(axis=1)
        limits = ages[is_old] * ((beyond_trending + 0.5) / (beyond_own + 0.5)) ** 2
        pull = 1 - (1 - _RATE) ** (weight * len(limits))
        self.age_limit *= float(np.exp(pull * np.log(limits / self.age_limit).mean()))

    def give_way(self, users: Rows, rules: Rules, trending: Rows) -> Flags:
        """Which of these chosen users are better served by the trending list. The caller deletes their keys."""
        own = self._users
        gives_way: Flags = own.age[users] >= self._enforced_limit
        if gives_way.any():
            gives_way[gives_way] = _may_see_trending(self._model, users[gives_way], rules, trending)
            self._note_absent(users[gives_way])
        return gives_way

    def give_way_unranked(self, most: int, rules: Rules, trending: Rows) -> Rows:
        """Up to `most` further users whose keys give way, though they were not chosen. The caller deletes the keys."""
        own = self._users
        start = self._unranked_from
        looked = slice(start, start + _LOOKED_ROWS)
        is_old = (own.key[looked] == _WRITTEN) & (own.written_at[looked] <= self._now - self._enforced_limit)
        users = (start + np.flatnonzero(is_old)[:most]).astype(np.int32)
        stop = int(users[-1]) + 1 if len(users) == most else looked.stop
        self._unranked_from = stop if stop < len(own.key) else 0
        users = users[_may_see_trending(self._model, users, rules, trending)]
        self._note_absent(users)
        return users

    def _note_absent(self, users: Rows) -> None:
        own = self._users
        own.key[users] = _ABSENT
        own.written_at[users] = self._now - self.age_limit

    @property
    def _enforced_limit(self) -> float:
        """A site with fewer users than that can refresh them all in time, and so can a silent one."""
        is_busy = self._model.history.users.size > self.age_limit and not self._is_silent
        return self.age_limit if is_busy else np.inf

    @property
    def _users(self) -> _Users:
        count = self._model.history.users.size
        if count > len(self._views.events):
            for table in self._tables:
                table.grow(-(-count // BLOCK_USERS) * BLOCK_USERS)
            self._views = _Users(*(table.data for table in self._tables))
        return self._views


def _may_see_trending(model: Model, users: Rows, rules: Rules, trending: Rows) -> Flags:
    """The trending list is not filtered for the user, so it must not take the place of a list that keeps a promise."""
    has_own_campaign = any("user" in each.targets and "trending" not in each.targets for each in rules.campaigns)
    has_own_rule = rules.name or rules.fatigue or rules.explore or rules.repeats == REPEAT_ONLY
    if has_own_campaign or has_own_rule or not len(trending):
        return np.zeros(len(users), np.bool_)
    lengths, entries = model.history.read(users)
    is_promise = np.isin(entries >> FLAG_BITS, trending) | (entries & DISLIKED > 0)
    is_promise &= entries != FORGOTTEN
    owners = np.repeat(np.arange(len(users)), lengths)
    may_see: Flags = np.bincount(owners[is_promise], minlength=len(users)) == 0
    may_see &= model.enrolment.arms_of(users) == NO_ARM
    return may_see & (model.markets.of(users) == 0) if rules.match else may_see


def _short(items: Rows) -> NDArray[np.uint16]:
    """0 stands for no item. Two rows seldom share a number, and a change then counts as a little smaller."""
    return (items + 1).astype(np.uint16)


@kernel
def _note_events(own: _Users, users: Rows, clocks: Longs, session: float) -> float:
    """Returns `session`, moved towards the gate that each list which had followed an event met when it was read."""
    for k, u in enumerate(users):
        idle_events = clocks[k] - 1 - own.seen_at[u]
        if own.key[u] >= _WRITTEN and not own.is_swept[u] and idle_events > 0:
            session += _RATE * (1 / (1 + idle_events / SESSION_EVENTS) - session)
        own.events[u] += 1
        own.seen_at[u] = clocks[k]
        own.written_at[u] = clocks[k]
        own.key[u] = _WRITTEN
        own.is_swept[u] = False
    return session


@step
def _priority(own: _Users, u: Any, now: float, limit: Any) -> Any:
    """The user's chance to return, times what their list has lost since it was written."""
    age = np.float32(now - own.written_at[u])
    chance = own.events[u] / np.float32(now - own.seen_at[u] + 1)
    key = own.key[u]
    is_urgent = (age >= limit) & (key != _KEPT) & (chance > 0)
    with_key = (_URGENT if is_urgent else chance) * age * age
    without_key = chance * min(age, limit) * min(age, limit) * np.float32(0.5)
    return without_key if key == _ABSENT else with_key


@kernel
def _choose(
    own: _Users, now: float, limit: Any, cursor: int, best: Floats, best_start: Rows, chosen: Rows
) -> tuple[int, int]:
    """Returns how many were chosen, and the cursor to go on from.

    A look takes blocks of rows at even steps from the cursor. For each place in a block, it chooses the best row.
    """
    blocks = len(own.events) // BLOCK_USERS
    stride = -(-blocks // _LOOKED_BLOCKS)
    count = 0
    empty_looks = 0
    while count < len(chosen) and empty_looks < stride:
        cursor += 1
        best[:] = 0
        for block in range(cursor % stride, blocks, stride):
            start = block * BLOCK_USERS
            for place in range(BLOCK_USERS):
                priority = _priority(own, np.uint64(start + place), now, limit)
                best_start[place] = start if priority > best[place] else best_start[place]
                best[place] = max(priority, best[place])
        empty_looks += 1
        for place in range(BLOCK_USERS):
            if best[place] > 0 and count < len(chosen):
                u = best_start[place] + place
                own.age[u] = now - own.written_at[u] if own.key[u] >= _WRITTEN else 0
                own.written_at[u] = now
                own.key[u] = _KEPT if own.age[u] >= limit else max(own.key[u], _WRITTEN)  # unless it gives way
                own.is_swept[u] = True
                chosen[count] = u
                count += 1
                empty_looks = 0
    return count, cursor
