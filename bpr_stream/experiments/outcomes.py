"""What each person in an experiment has done since they joined it, over all shards."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bpr_stream.experiments.cap import capped
from bpr_stream.model.plans import VALUE, Plan
from bpr_stream.records import Doubles, Longs, Rows

NO_TYPE = "(no type)"
OTHER_TYPES = "(other types)"


@dataclass(frozen=True, slots=True)
class Outcomes:
    """Every array has one place for each person, in the order in which they joined."""

    plan: Plan
    arms: Rows  # positions in `plan.arms`
    joined_ms: Longs
    positives: Doubles  # events with a positive weight
    events: Mapping[str, Doubles]  # by type
    values: Mapping[str, Doubles]  # by type, for those that have had any; a refund may make one negative
    counted_until_ms: int  # the time of the latest record that was counted
    unreadable_values: int = 0  # events whose `events.value` was no number, and counted as 0
    is_full: bool = False  # whether it has turned users away, having `limits.max_users`
    orders: Doubles | None = None  # None if the experiment is older than their count

    def of_goal(self, goal: str | None) -> Doubles:
        if goal is None:
            return self.positives
        zeros = np.zeros(len(self.arms))
        return sum(self.values.values(), zeros) if goal == VALUE else self.events.get(goal, zeros)

    def compared(self, goal: str | None) -> Doubles:
        """The figures of the goal as the arms are compared by them: a value is capped."""
        return capped(self.of_goal(goal)) if goal == VALUE else self.of_goal(goal)
