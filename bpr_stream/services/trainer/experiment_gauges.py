"""Shows the running experiment in the metrics. Every shard shares its sums, and shard 0's trainer adds them up.

Here a merged person counts once on each shard that has had their events. In a report they count once.
Each shard caps values by its own users.
"""

import msgspec
import numpy as np

from bpr_stream.experiments.cap import capped
from bpr_stream.experiments.sequence import is_split_wrong, lifts, sums_of
from bpr_stream.model.plans import VALUE, Plan
from bpr_stream.services.metrics import TrainerMetrics
from bpr_stream.services.service import Clock, Timer
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.store.shard_exchange import drop_experiment_totals, share_experiment_totals

_REPORT_SECONDS = 5.0


class _Totals(msgspec.Struct):
    """Each list is by arm."""

    started_ms: int
    users: list[int]
    goal: list[float]
    sums: list[list[float]]  # as the confidence sequence takes them


class ExperimentGauges:
    """Keeps the experiment's series up to date."""

    def __init__(self, state: TrainerState, metrics: TrainerMetrics, clock: Clock) -> None:
        self._state = state
        self._metrics = metrics
        self._report = Timer(clock, _REPORT_SECONDS)
        self._client = state.checkpoints.client
        self._keys = state.checkpoints.keys
        self._is_sharded = state.settings.scale.shards > 1
        self._shown: Plan | None = None
        self._clear()

    def work(self) -> None:
        plan = self._state.model.enrolment.running
        if plan != self._shown:
            if self._is_sharded:
                drop_experiment_totals(self._client, self._keys)
            self._clear()
            self._shown = plan
            self._report.expire()
        if plan and self._report.is_due:
            self._report.restart()
            shards = self._exchange(self._totals(plan))
            if self._keys.shard == 0:
                self._show(plan, [each for each in shards if each.started_ms == plan.started_ms])

    def _totals(self, plan: Plan) -> _Totals:
        arms, figures = self._state.ledgers.by_name[plan.name].of_goal()
        count = len(plan.arms)
        if plan.goal == VALUE:
            figures = capped(figures)
        users = np.bincount(arms, minlength=count)
        goal = np.bincount(arms, figures, count)
        return _Totals(plan.started_ms, users.tolist(), goal.tolist(), sums_of(arms, figures, count).tolist())

    def _exchange(self, own: _Totals) -> list[_Totals]:
        if not self._is_sharded:
            return [own]
        shards = share_experiment_totals(self._client, self._keys, msgspec.json.encode(own))
        return [msgspec.json.decode(each, type=_Totals) for each in shards]

    def _show(self, plan: Plan, shards: list[_Totals]) -> None:
        metrics = self._metrics
        users, goal, sums = (np.sum([getattr(each, name) for each in shards], 0) for name in ("users", "goal", "sums"))
        metrics.wrong_split.labels(plan.name).set(is_split_wrong(users, plan.shares))
        for arm, count, total in zip(plan.arms, users.tolist(), goal.tolist(), strict=True):
            metrics.arm_users.labels(plan.name, arm.name).set(count)
            metrics.arm_mean.labels(plan.name, arm.name).set(total / max(1, count))
        for arm, lift in zip(plan.arms[1:], lifts(sums), strict=True):
            for bound in "estimate", "low", "high":
                metrics.arm_lift.labels(plan.name, arm.name, bound).set(getattr(lift, bound))

    def _clear(self) -> None:
        metrics = self._metrics
        for gauge in metrics.arm_users, metrics.arm_mean, metrics.arm_lift, metrics.wrong_split:
            gauge.clear()
