"""Cuts mapped messages into short runs of events, and keeps all else that they hold in its place among those."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from bpr_stream.events.list_acts import ListAct
from bpr_stream.events.mapper import Mapped
from bpr_stream.events.merges import Merges
from bpr_stream.model.control import is_merged
from bpr_stream.model.model import Model
from bpr_stream.records import ControlOp, Impressions, Payment, TypedEvents


class Slice(NamedTuple):
    """Some events, with the impressions, the payments, the acts in rows and the recorded events among them."""

    events: slice
    shown: Impressions
    payments: Sequence[Payment]
    list_acts: Sequence[ListAct]
    typed: TypedEvents


class _Place(NamedTuple):
    """How many of each came before."""

    events: int = 0
    shown: int = 0
    payments: int = 0
    list_acts: int = 0
    typed: int = 0


class _Login(NamedTuple):
    place: _Place
    op: ControlOp
    time_us: int  # of its record


def in_order(
    mapped: Mapped, model: Model, merges: Merges, apply: Callable[[Iterable[ControlOp]], None], most_events: int
) -> Iterator[Slice]:
    """Learn each slice before taking the next. Between them, `apply` gets the logins and the merges that are due.

    A login that the model already has ends no slice.
    """
    counts = zip(
        mapped.shown_before_merges,
        mapped.paid_before_merges,
        mapped.acts_before_merges,
        mapped.typed_before_merges,
        strict=True,
    )
    logins = deque(
        _Login(_Place(at, *others), op, op.login_us or 0)
        for (at, op), others in zip(mapped.merges, counts, strict=True)
    )
    # Of each event and those after it, so that one which is dated ahead does not bring a merge forward.
    earliest_ms = np.minimum.accumulate(mapped.record_times_ms[::-1])[::-1]
    start = _Place()
    end = _Place(len(mapped.events), len(mapped.shown), len(mapped.payments), len(mapped.list_acts), len(mapped.typed))
    while True:
        here = []
        while logins and logins[0].place <= start:
            here.append(logins.popleft())
        until_us = 1000 * int(earliest_ms[start.events]) - 1 if start.events < end.events else -math.inf
        if logins and logins[0].place.events == start.events:
            until_us = min(until_us, logins[0].time_us)
        apply(_due_ops(here, until_us, model, merges))

        stop = end
        due_us = merges.next_due_us
        if due_us is not None:
            position = int(earliest_ms.searchsorted(due_us // 1000, "right"))
            stop = _place_before(mapped, position) if position < end.events else end
        while logins and _changes_nothing(logins[0], stop, model, merges):
            logins.popleft()
        stop = min(stop, logins[0].place) if logins else stop
        yield from _between(mapped, start, stop, most_events)
        if stop == end and not logins:
            return
        start = stop


def _due_ops(logins: Sequence[_Login], until_us: float, model: Model, merges: Merges) -> Iterator[ControlOp]:
    is_unchanged = True  # the model may lag behind what has been yielded
    for login in logins:
        for op in merges.take_due(login.time_us):
            is_unchanged = False
            yield op
        if not (is_unchanged and is_merged(model, login.op)):
            is_unchanged = False
            yield from merges.resolve(login.op)
    yield from merges.take_due(until_us)


def _changes_nothing(login: _Login, stop: _Place, model: Model, merges: Merges) -> bool:
    due_us = merges.next_due_us
    return login.place <= stop and (due_us is None or login.time_us < due_us) and is_merged(model, login.op)


def _place_before(mapped: Mapped, event: int) -> _Place:
    shown = int(mapped.shown.positions.searchsorted(event, "right"))
    payments = bisect_right(mapped.payments, event, key=attrgetter("position"))
    list_acts = bisect_right(mapped.list_acts, event, key=attrgetter("position"))
    return _Place(event, shown, payments, list_acts, int(mapped.typed.positions.searchsorted(event, "right")))


def _between(mapped: Mapped, start: _Place, stop: _Place, most_events: int) -> Iterator[Slice]:
    while start < stop:
        last = min(_place_before(mapped, start.events + most_events), stop)
        impressions = mapped.shown.part(start.shown, last.shown, start.events)
        payments = mapped.payments[start.payments : last.payments]
        list_acts = mapped.list_acts[start.list_acts : last.list_acts]
        typed = mapped.typed.part(start.typed, last.typed, start.events)
        yield Slice(slice(start.events, last.events), impressions, payments, list_acts, typed)
        start = last
