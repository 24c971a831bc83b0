"""Orders in, the orders that the model should obey out; and what else an erasure has to reach, noted on the way."""

from collections.abc import Iterable, Iterator

from bpr_stream.ingest.erasures import NEVER, Erasures
from bpr_stream.records import Order
from bpr_stream.state.model import Model
from bpr_stream.state.orders import rows_of_person


class Erasing:
    def __init__(self, model: Model, erasures: Erasures) -> None:
        self._model, self._erasures = model, erasures
        self.user_ids: set[str] = set()
        self.times_us: dict[int, int] = {}  # by hash

    def runs(self, orders: Iterable[Order]) -> Iterator[list[Order]]:
        """The model must obey each run before the next is taken, as whom an erasure reaches depends on merges."""
        run: list[Order] = []
        for order in orders:
            if (time_us := self._erases_at(order)) == NEVER:
                run.append(order)
                continue
            if run and run[-1].op != "erase":
                yield run
                run = []
            for user_id in filter(None, (order.id, order.alias)):
                if self._erasures.time_us(user_id) < time_us:  # else it is done, and later events must stay
                    self._note(user_id, time_us)
                    run.append(Order("erase", user_id))
        yield run

    def _erases_at(self, order: Order) -> int:
        """A merge from before an erasure of one of its ids shows that the other was the erased person's too."""
        if order.op != "merge":
            return order.time_us if order.op == "erase" else NEVER
        time_us = max(self._erasures.time_us(order.id), self._erasures.time_us(order.alias))
        return time_us if order.time_us <= time_us else NEVER

    def _note(self, user_id: str, time_us: int) -> None:
        texts = self._model.user_ids.texts
        user_ids = [user_id, *(texts[row] for row in rows_of_person(self._model, user_id).tolist())]
        self.user_ids.update(user_ids)
        self.times_us |= self._erasures.add(user_ids, time_us)
