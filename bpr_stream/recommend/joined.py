"""Joins the parts of a history that several shards have. Their rows cannot be compared, so it goes by item id."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

import numpy as np

from bpr_stream.records import NO_ROW, HistoryPart, Rows
from bpr_stream.state.history import FLAG_BITS, FORGOTTEN
from bpr_stream.state.model import Model


def history_part(model: Model, user: int) -> HistoryPart:
    _, entries = model.history.read(np.array([user], np.int32))
    entries, texts = entries[entries != FORGOTTEN], model.item_ids.texts
    flags = (entries % (1 << FLAG_BITS)).astype(np.uint8).tobytes()
    return HistoryPart(int(model.consumed_at.data[user]), [texts[i] for i in (entries >> FLAG_BITS).tolist()], flags)


def joined_histories(model: Model, people: Iterable[Sequence[HistoryPart]]) -> tuple[Rows, Rows]:
    """For `Ranker.for_guests`. The part that was active last goes last; items that the model lacks are left out."""
    histories = []
    for unsorted in people:
        parts = sorted(unsorted, key=attrgetter("consumed_at"))
        items = model.item_ids.find([item for part in parts for item in part.items])
        flags = np.frombuffer(b"".join(part.flags for part in parts), np.uint8)
        histories.append((items << FLAG_BITS | flags)[items != NO_ROW])
    return np.array([len(each) for each in histories], np.int32), np.concatenate(histories)
