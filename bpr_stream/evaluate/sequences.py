"""Indexes a log by user and by item, for the baselines' kernels."""

from typing import NamedTuple

import numpy as np

from bpr_stream.evaluate.log import Log
from bpr_stream.records import Flags, Floats, Longs, Rows


class Sequences(NamedTuple):
    """An event's *position* is its index in the log sorted by user. Future events are included: check `clocks`."""

    users: Rows  # by event
    position_of: Longs  # by event
    user_starts: Longs  # by user, and one past the last
    owners: Rows  # the user, by position, as are the next four
    items: Rows
    weights: Floats
    excluding: Flags
    clocks: Longs  # the event's index in the log
    item_starts: Longs  # by item, into `occurrences`
    occurrences: Longs  # the positions of each item's positive events, oldest first
    occurred: Longs  # by item, how many of those have been replayed


def new_sequences(log: Log, excluding: Flags) -> Sequences:
    order = np.argsort(log.users, kind="stable")
    position_of = np.empty(len(log), np.int64)
    position_of[order] = np.arange(len(log))
    positive = np.flatnonzero(log.weights > 0)
    by_item = positive[np.argsort(log.items[positive], kind="stable")]
    return Sequences(
        users=log.users,
        position_of=position_of,
        user_starts=np.searchsorted(log.users[order], np.arange(len(log.user_ids) + 1)),
        owners=log.users[order],
        items=log.items[order],
        weights=log.weights[order],
        excluding=excluding[order],
        clocks=order,
        item_starts=np.searchsorted(log.items[by_item], np.arange(len(log.item_ids))),
        occurrences=position_of[by_item],
        occurred=np.zeros(len(log.item_ids), np.int64),
    )
