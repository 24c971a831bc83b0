"""Works out whom some control messages erase."""

from collections.abc import Iterable, Iterator

from bpr_stream.events.erasures import as_inherited, is_inherited, is_later
from bpr_stream.model.control import removal_of, rows_of_id, rows_of_person
from bpr_stream.records import ControlOp
from bpr_stream.services.trainer.state import TrainerState


class Erasing:
    """Turns ops into those that the model applies, and notes who is erased for the work outside the model.

    `forget` drops an id and its history without recording an erasure. Merges must have passed through `Merges`.
    """

    def __init__(self, state: TrainerState) -> None:
        self._model = state.model
        self._erasures = state.erasures
        self._merges = state.merges
        self.user_times_us: dict[str, int] = {}
        self.times_us: dict[int, int] = {}  # by hash

    def runs(self, ops: Iterable[ControlOp]) -> Iterator[list[ControlOp]]:
        """The ops to apply. Apply each run before taking the next, as whom an erasure reaches depends on merges."""
        run: list[ControlOp] = []
        for op in ops:
            if op.action not in ("erase", "forget"):
                run.append(op)
                continue
            if op.action == "erase" and not is_later(op.time_us, self._erasures.time_us(op.id)):
                continue  # it is done, and later events must stay
            if run and run[-1].action != "erase":
                yield run
                self._merges.note_applied(run)
                run = []
            run.append(self._removal(op))
        if run:
            yield run
            self._merges.note_applied(run)
        if self.user_times_us:
            self._merges.drop_ids(self.user_times_us)

    def _removal(self, op: ControlOp) -> ControlOp:
        """Only an erasure that names an alias reaches its account."""
        model = self._model
        is_whole_person = op.action == "erase" and not is_inherited(op.time_us)
        if op.action == "erase":
            rows = rows_of_person(model, op.id) if is_whole_person else rows_of_id(model, op.id)
            self._note([op.id], op.time_us)
            self._note([each for each in model.user_ids.at(rows.tolist()) if each != op.id], as_inherited(op.time_us))
        return removal_of(model, op.id, is_whole_person)

    def _note(self, user_ids: list[str], time_us: int) -> None:
        self.times_us |= self._erasures.add(user_ids, time_us)
        self.user_times_us |= {user_id: self._erasures.time_us(user_id) for user_id in user_ids}
