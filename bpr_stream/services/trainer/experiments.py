"""Keeps the experiments' ledgers in step with the model, and tells the reader who has joined which arm."""

from collections.abc import Sequence

import numpy as np

from bpr_stream.events.accounts import account_ids
from bpr_stream.events.mapper import Mapped
from bpr_stream.events.revenue import has_order_totals
from bpr_stream.experiments.ledger import Acts, Ledgers
from bpr_stream.model.batch import Batch
from bpr_stream.model.enrolment import Joined
from bpr_stream.model.model import Model
from bpr_stream.records import ControlOp, Payment, Rows

_NO_ACTS = Acts((), np.empty(0, np.int64), np.empty(0, np.bool_), (), np.empty(0))


class ExperimentCounter:
    """Passes a trainer's events, payments and control messages on to the ledgers."""

    def __init__(self, model: Model, ledgers: Ledgers) -> None:
        self._model = model
        self._ledgers = ledgers
        self._has_line_values = not has_order_totals(model.settings.events)

    def count(self, batch: Batch, mapped: Mapped, start: int, payments: Sequence[Payment] = ()) -> Batch:
        """The batch holds the mapped events from `start` on. It is returned with those who have joined.

        Of the payments, it counts those that follow one of these events.
        """
        if not self._ledgers.by_name:
            return batch
        users = batch.events["user"]
        part = slice(start, start + len(users))
        acts = Acts(
            self._model.user_ids.at(users.tolist()),
            mapped.record_times_ms[part],
            batch.events["weight"] > 0,
            mapped.types[part],
            np.array(mapped.values[part]) if mapped.values else np.zeros(len(users)),
            line_times_us=mapped.events.times_us[part] if self._has_line_values else None,
        )
        self._count(acts, [each for each in payments if part.start < each.position <= part.stop], start)
        return self._with_joined(batch, users)

    def count_before(self, start: int, payments: Sequence[Payment]) -> None:
        """Count those of the payments that come before the event at `start`."""
        earlier = [each for each in payments if each.position <= start]
        if earlier and self._ledgers.by_name:
            self._count(_NO_ACTS, earlier, start)

    def follow_control(self, batch: Batch) -> Batch:
        """Call it once the model has applied the batch. It is returned with those who have joined."""
        effects = batch.effects
        if not effects:
            return batch
        settings = self._model.settings
        texts = self._model.user_ids.texts
        if effects.plans is not None:
            self._ledgers.follow(effects.plans)
        for ledger in self._ledgers.by_name.values():
            for account, alias in effects.merged:
                # Several shards could not agree on an arm that one of them inherits, so there the hash decides.
                ledger.merge(texts[account], texts[alias], keeps_arm=settings.scale.shards == 1)
        return self._with_joined(batch, np.array([account for account, _ in effects.merged], np.int32))

    def with_own_goal(self, ops: Sequence[ControlOp]) -> list[ControlOp]:
        """An experiment that is started with no goal takes the trainer's."""
        goal = self._model.settings.experiment.goal
        return [op._replace(goal=op.goal or goal) if op.arms else op for op in ops]

    def _count(self, acts: Acts, payments: Sequence[Payment], start: int) -> None:
        if payments:
            acts = self._with_payments(acts, payments, start)
        for ledger in self._ledgers.by_name.values():
            ledger.count(acts, self._model.settings.limits.max_users)

    def _with_payments(self, acts: Acts, payments: Sequence[Payment], start: int) -> Acts:
        """Each goes to its place among the events, so that the result does not depend on batch sizes."""
        positions, users, types, values, times_ms = zip(*payments, strict=True)
        places = np.array(positions) - start
        people = account_ids(self._model, users)
        line_times_us = None
        if self._has_line_values:
            learned_us = np.empty(0, np.int64) if acts.line_times_us is None else acts.line_times_us
            line_times_us = np.insert(learned_us, places, 1000 * np.array(times_ms))
        return Acts(
            np.insert(np.array(acts.people, object), places, np.array(people, object)).tolist(),
            np.insert(acts.times_ms, places, times_ms),
            np.insert(acts.is_positive, places, False),
            np.insert(np.array(acts.types, object), places, np.array(types, object)).tolist(),
            np.insert(acts.values, places, values),
            (places + np.arange(len(places))).tolist(),
            line_times_us,
        )

    def _with_joined(self, batch: Batch, users: Rows) -> Batch:
        enrolment = self._model.enrolment
        plan = enrolment.running
        if not plan:
            return batch
        users = np.unique(users)
        arms = self._ledgers.by_name[plan.name].arms_of(self._model.user_ids.at(users.tolist()))
        is_new = arms != enrolment.arms_of(users)
        if not is_new.any():
            return batch
        joined = Joined(users[is_new], arms[is_new])
        enrolment.join(joined)
        return batch._replace(joined=joined)
