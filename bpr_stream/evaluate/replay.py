"""Replays a log through the production model, making each trial's list before its event is learned."""

from collections.abc import Callable

import numpy as np

from bpr_stream.engine import Engine
from bpr_stream.evaluate.log import Log
from bpr_stream.evaluate.trials import LIST_ITEMS, Trials
from bpr_stream.records import NO_ROW, Rows
from bpr_stream.settings import Settings

_CHUNK_EVENTS = 50_000


def model_lists(log: Log, trials: Trials, settings: Settings, advance: Callable[[int], None]) -> Rows:
    """One list of the log's item rows for each moment. `advance` is told how many events have been learned."""
    model, item_rows = Engine(settings), {item: row for row, item in enumerate(log.item_ids)}
    lists, learned = np.full((len(trials.moments), LIST_ITEMS), NO_ROW, np.int32), 0
    for number, moment in enumerate(trials.moments.tolist()):
        for start in range(learned, moment, _CHUNK_EVENTS):
            model.learn_events(log.events(start, min(start + _CHUNK_EVENTS, moment)))
            advance(start)
        learned = moment
        found = model.recommend(log.user_ids[log.users[moment]], LIST_ITEMS)
        lists[number, : len(found)] = [item_rows[item] for item, _ in found]
    advance(len(log))
    return lists
