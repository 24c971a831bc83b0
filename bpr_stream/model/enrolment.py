"""The experiments' plans, and the arm of each user who has joined the latest one. Lists follow from these."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from bpr_stream.model.plans import Plan
from bpr_stream.model.table import Choice, Table, named, packed, unpacked, within
from bpr_stream.records import Arrays, ControlOp, Rows

NO_ARM = -1
MOST_PLANS = 20  # starting one more forgets the oldest

# A start or a stop takes effect this long after its record's time. So every trainer has it before the events that it
# concerns, and a live trainer counts as one does that reads them later.
NOTICE_MS = 3000


class Joined(NamedTuple):
    """Users who have got an arm of the latest plan."""

    users: Rows
    arms: Rows


class Enrolment:
    """Holds the experiments' plans, and which arm each user has."""

    def __init__(self) -> None:
        self.plans: list[Plan] = []  # oldest first; only the last may be running
        self._arms = Table(np.int8)  # by user row: the arm's position + 1, or 0. It reaches to the last who has one.

    @property
    def running(self) -> Plan | None:
        return self.plans[-1] if self.plans and self.plans[-1].stopped_ms is None else None

    def arms_of(self, users: Rows) -> Rows:
        arms = np.full(len(users), NO_ARM, np.int32)
        is_inside = (users >= 0) & (users < self._arms.size)
        arms[is_inside] += self._arms.data[users[is_inside]]
        return arms

    def set_plans(self, plans: Sequence[Plan]) -> None:
        before = self.running
        self.plans = list(plans)
        if self.running != before:
            self.clear(np.flatnonzero(self._arms.data).astype(np.int32))

    def join(self, joined: Joined) -> None:
        self._arms.grow(int(joined.users.max(initial=-1)) + 1)
        self._arms.put(joined.users, joined.arms + 1)

    def clear(self, users: Rows) -> None:
        self._arms.clear(users[users < self._arms.size])

    def dump(self, choice: Choice) -> Arrays:
        return {"plans": packed(self.plans)} | named("arms", self._arms.dump(choice))

    def restore(self, arrays: Arrays) -> None:
        self.plans = unpacked(arrays["plans"], list[Plan])
        self._arms.restore(within("arms", arrays))


def plans_after(plans: Sequence[Plan], op: ControlOp) -> list[Plan]:
    """A message that is repeated changes nothing. A start ends the experiment that is running."""
    at_ms = op.time_us // 1000 + NOTICE_MS
    is_known = any(plan.name == op.id for plan in plans)
    if op.action == "delete_experiment":
        return [plan for plan in plans if plan.name != op.id]
    if op.action == "stop_experiment":
        return [_stopped(plan, at_ms) if plan.name == op.id else plan for plan in plans]
    if is_known:
        return list(plans)
    return [*(_stopped(plan, at_ms) for plan in plans), Plan(op.id, op.arms, op.goal, at_ms)][-MOST_PLANS:]


def _stopped(plan: Plan, at_ms: int) -> Plan:
    return plan if plan.stopped_ms is not None else msgspec.structs.replace(plan, stopped_ms=at_ms)
