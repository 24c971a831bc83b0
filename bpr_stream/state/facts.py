"""All that follows from the events alone, with no learning. Trainer and reader each keep it up with `observe`."""

from typing import Any, NamedTuple

import numpy as np

from bpr_stream.compiled.jit import kernel, step
from bpr_stream.records import Records
from bpr_stream.state.history import DISLIKED, FLAG_BITS, REPEATABLE, HistoryView, append
from bpr_stream.state.table import CHANGED, View
from bpr_stream.state.trend import count_event

EVENT = np.dtype([("user", np.int32), ("item", np.int32), ("weight", np.float32), ("repeatable", np.bool_)])
TOTALS = np.dtype(
    [
        ("clock", np.int64),  # events so far
        ("item_rows", np.int64),  # rows that those events have used; the tables may be ahead by a batch
    ],
    align=True,
)


class Facts(NamedTuple):
    history: HistoryView
    items: View
    totals: Records


@step
def observe(facts: Facts, event: Any) -> None:
    totals = facts.totals[0]
    totals.clock += 1
    totals.item_rows = max(totals.item_rows, event.item + 1)
    flags = DISLIKED if event.weight < 0 else REPEATABLE * event.repeatable
    append(facts.history, event.user, event.item << FLAG_BITS | flags)
    facts.history.users[event.user].last_seen = totals.clock
    count_event(facts.items.data, event.item, max(event.weight, 0.0), totals.clock)
    facts.items.changed[event.item] = CHANGED


@kernel
def observe_all(facts: Facts, events: Records) -> None:
    for k in range(len(events)):
        observe(facts, events[k])
