"""Keeps merges in time order with the events, and works out what a merge means if one of its ids was erased.

A trainer reads control messages ahead of a backlog of events. A merge must wait for its time, as a device's events
belong to the account that it had when they happened.

A merge from before an erasure of one of its ids shows that the other id was the erased person's too, unless the alias
moved to another account before the erasure. So the other id's erasure also waits for its time, and a move cancels it.
"""

import heapq
from collections.abc import Collection, Iterator, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from bpr_stream.events.erasures import NEVER, Erasures, as_inherited, hash_of, is_inherited
from bpr_stream.model.ids import Ids
from bpr_stream.model.model import Model
from bpr_stream.model.table import Choice, Table, named, within
from bpr_stream.records import NO_ROW, Arrays, ControlOp


class _Step(msgspec.Struct, frozen=True, order=True, array_like=True, gc=False):
    """A merge, or the erasure that one implies. It never holds an id that was erased after the merge."""

    due_us: int
    number: int  # keeps the order of steps that are due together
    time_us: int  # of the merge
    alias_hash: int
    account: str
    alias: str
    is_login: bool
    erased_us: int = NEVER  # the time of the erasure that has taken one of the ids away
    is_erasure: bool = False

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()


class Merges:
    """One shard's merges that wait, and the time of each alias's last one."""

    def __init__(self, model: Model, erasures: Erasures) -> None:
        self._model = model
        self._erasures = erasures
        self._merged_us = Table(np.int64)  # by user row
        self._stored = Ids()  # the text of each step that waits
        self._taken: list[str] = []  # the texts that are still to be released, which is quicker for many at once
        self._heap: list[_Step] = []
        self._implied: dict[int, _Step] = {}  # the erasures that wait, by the hash of their merge's alias
        self._logins: set[tuple[int, int]] = set()  # of those that wait: the time and the alias's hash
        self._count = 0
        self._is_restored = False  # and the heap has not been filled since

    @property
    def next_due_us(self) -> int | None:
        heap = self._steps()
        while heap and heap[0].is_erasure and self._implied.get(heap[0].alias_hash) != heap[0]:
            heapq.heappop(heap)  # it was cancelled
        return heap[0].due_us if heap else None

    @property
    def user_ids(self) -> set[str]:
        return {user_id for step in self._steps() for user_id in (step.account, step.alias) if user_id}

    def waiting_for(self, user_ids: Collection[str]) -> list[ControlOp]:
        """The merges that wait and name one of these ids. An id that was erased is empty."""
        steps = sorted(step for step in self._steps() if step.account in user_ids or step.alias in user_ids)
        return [ControlOp("merge", step.account, step.alias, step.time_us) for step in steps]

    def merged_us(self, alias: int) -> int:
        """The time of this row's last merge, or 0 if it is not known."""
        return int(self._merged_us.data[alias]) if 0 <= alias < self._merged_us.size else 0

    def add(self, op: ControlOp, now_us: int) -> None:
        """Let a merge from the control topic wait. One that is dated in the future is due now."""
        step = self._step_of(op)
        self._push(replace(step, due_us=min(step.due_us, now_us)))

    def has_login(self, op: ControlOp) -> bool:
        """Whether the control topic has already brought this login's merge, and it waits."""
        self._steps()
        return (op.login_us, hash_of(op.alias)) in self._logins

    def take_due(self, until_us: float) -> Iterator[ControlOp]:
        """The ops of the steps up to that time, for `Erasing`."""
        while (due_us := self.next_due_us) is not None and due_us <= until_us:
            step = heapq.heappop(self._heap)
            self._discard(step)
            if step.is_erasure:
                yield _erasure_of(step)
            elif not self._is_outdated(step):
                yield from self._resolve(step)

    def resolve(self, op: ControlOp) -> Iterator[ControlOp]:
        """The ops of a merge whose time has come, for `Erasing`."""
        return self._resolve(self._step_of(op))

    def note_applied(self, ops: Sequence[ControlOp]) -> None:
        merges = [op for op in ops if op.action == "merge"]
        rows = self._model.user_ids.find([op.alias for op in merges])
        self._merged_us.grow(int(rows.max(initial=NO_ROW)) + 1)
        for row, op in zip(rows.tolist(), merges, strict=True):
            if row != NO_ROW:
                self._merged_us.put(row, op.time_us)

    def drop_ids(self, erased_ids: Collection[str]) -> None:
        """Take these ids, which have just been erased, out of the steps that wait."""
        heap = self._steps()
        for place, step in enumerate(heap):
            if step.account not in erased_ids and step.alias not in erased_ids:
                continue
            changed = self._without_erased(step)
            is_cancelled = step.is_erasure and self._implied.get(step.alias_hash) != step
            if changed != step and not is_cancelled:
                self._discard(step)
                if not step.is_erasure:
                    heap[place] = changed
                    self._store(changed)

    def dump(self, choice: Choice) -> Arrays:
        if self._taken:
            self._stored.release(self._stored.find(self._taken))
            self._taken = []
        return named("steps", self._stored.dump(choice)) | named("merged_us", self._merged_us.dump(choice))

    def restore(self, arrays: Arrays) -> None:
        if arrays:  # formats before 6 have none, and neither has a model that was saved from Python
            self._stored.restore(within("steps", arrays))
            self._merged_us.restore(within("merged_us", arrays))
            self._is_restored = True

    def _steps(self) -> list[_Step]:
        if self._is_restored:
            self._is_restored = False
            self._heap = sorted(msgspec.json.decode(text, type=_Step) for text in self._stored.texts if text)
            for step in self._heap:
                self._index(step)
                self._count = max(self._count, step.number)
        return self._heap

    def _step_of(self, op: ControlOp) -> _Step:
        due_us = op.time_us if op.login_us is None else op.login_us
        return self._without_erased(
            _Step(due_us, 0, op.time_us, hash_of(op.alias), op.id, op.alias, op.login_us is not None)
        )

    def _without_erased(self, step: _Step) -> _Step:
        account_us = self._erasures.time_us(step.account) if step.account else NEVER
        alias_us = self._erasures.time_us(step.alias) if step.alias else NEVER
        if account_us >= step.time_us:
            step = replace(step, account="", erased_us=account_us)
        if alias_us >= step.time_us:
            step = replace(step, account="" if is_inherited(alias_us) else step.account, alias="", erased_us=alias_us)
        return step

    def _resolve(self, step: _Step) -> Iterator[ControlOp]:
        self._steps()
        implied = self._implied.get(step.alias_hash)
        if implied:
            self._discard(implied)
            if implied.erased_us < step.time_us:
                yield _erasure_of(implied)
            elif implied.alias:  # its events since that merge were the erased person's
                yield ControlOp("forget", implied.alias)
        if step.erased_us == NEVER:
            yield ControlOp("merge", step.account, step.alias, step.due_us)
        elif step.account or step.alias:
            if step.alias:
                yield ControlOp("forget", step.alias)
            self._push(replace(step, due_us=step.erased_us, is_erasure=True))

    def _is_outdated(self, step: _Step) -> bool:
        """A login can be passed on late, as by a shard that lags or a model that is rebuilt."""
        row = self._model.user_ids.row(step.alias)
        return step.is_login and self._model.aliases.is_alias(row) and self.merged_us(row) > step.due_us

    def _push(self, step: _Step) -> None:
        heap = self._steps()
        self._count += 1
        step = replace(step, number=self._count)
        heapq.heappush(heap, step)
        self._store(step)

    def _store(self, step: _Step) -> None:
        self._stored.admit([step.text], np.array([NO_ROW], np.int32))
        self._index(step)

    def _index(self, step: _Step) -> None:
        if step.is_erasure:
            self._implied[step.alias_hash] = step
        elif step.is_login:
            self._logins.add((step.due_us, step.alias_hash))

    def _discard(self, step: _Step) -> None:
        self._taken.append(step.text)
        if step.is_erasure:
            del self._implied[step.alias_hash]
        else:
            self._logins.discard((step.due_us, step.alias_hash))


def _erasure_of(step: _Step) -> ControlOp:
    """An account whose alias was named is erased whole, wherever it has been merged since."""
    if step.alias:
        return ControlOp("erase", step.alias, time_us=as_inherited(step.erased_us))
    return ControlOp("erase", step.account, time_us=step.erased_us)
