"""Applies control messages to a trainer's state, and queues an erasure's work in Redis."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

from bpr_stream.model.batch import Batch, ControlEffects
from bpr_stream.model.control import apply_ops, ids_of_person
from bpr_stream.records import ControlOp
from bpr_stream.services.trainer.erasing import Erasing
from bpr_stream.services.trainer.experiments import ExperimentCounter
from bpr_stream.services.trainer.state import TrainerState
from bpr_stream.store.erased import record_erasure
from bpr_stream.store.model_writer import ModelWriter


class ControlApplier:
    """`send` gets each batch, for the feed."""

    def __init__(self, state: TrainerState, writer: ModelWriter, send: Callable[[Batch], None]) -> None:
        self._state = state
        self._writer = writer
        self._send = send
        self._experiments = ExperimentCounter(state.model, state.ledgers)
        self.erased_us: dict[str, int] = {}  # the time of each id that it has erased, until the caller takes it out

    def apply(self, ops: Iterable[ControlOp]) -> None:
        """Merges must have passed through `Merges`."""
        state = self._state
        erasing = Erasing(state)
        for run in erasing.runs(ops):
            # Before the model applies the ops, while it still knows each person's ids.
            user_ids = [each for op in run if op.action == "erase" for each in ids_of_person(state.model, op.id)]
            for keeper in state.kept_by_id if user_ids else ():
                keeper.erase(user_ids)
            for batch in apply_ops(state.model, run):
                state.learn(batch)
                for pair in batch.effects.merged if batch.effects else ():
                    state.row_counter.merge(*state.model.user_ids.at(pair))
                self._send(self._experiments.follow_control(batch))
        if erasing.times_us:
            user_ids = list(erasing.user_times_us)
            self.erased_us |= erasing.user_times_us
            self._note_erased(ControlEffects(erased=list(erasing.times_us.items())), user_ids)
            store = state.checkpoints
            self._writer.defer(partial(record_erasure, store.client, store.keys, user_ids, erasing.times_us))

    def apply_recorded(self, times_us: Mapping[int, int], known_ids: Collection[str] = ()) -> None:
        """Apply those of Redis's erasures, by hash, that this model has missed. `known_ids` may be among them."""
        state = self._state
        missed = state.erasures.missed(times_us)
        if not missed.times_us:
            return
        holders = [state.model.user_ids.texts, state.merges.user_ids, known_ids]
        holders += [keeper.ids.texts for keeper in state.kept_by_id]
        user_ids = sorted({user_id for ids in holders for user_id in missed.among(ids)})
        ops = [ControlOp("erase", user_id, time_us=missed.time_us(user_id)) for user_id in user_ids]
        self.apply(sorted(ops, key=lambda op: op.time_us))
        unknown = state.erasures.missed(times_us).times_us
        if unknown:
            state.erasures.update(unknown)
            self._note_erased(ControlEffects(1, erased=list(unknown.items())), None)

    def _note_erased(self, effects: ControlEffects, user_ids: Collection[str] | None) -> None:
        """An id that the model no longer has may still be in an older layer, or in a dead letter."""
        self._state.model.apply_effects(effects)
        self._send(Batch(effects=effects))
        self._state.holds_erased = True
        self._state.dead_letters.blank(user_ids, self._writer)
