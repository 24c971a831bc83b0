"""The lists of `context`: candidates in the blend's order and, where they run out, the factor model's."""

import numpy as np

from bpr_stream.blend.features import features_of, fill_sheet, gated_weights
from bpr_stream.blend.query import Desk
from bpr_stream.blend.sources import open_head
from bpr_stream.compiled.jit import kernel
from bpr_stream.compiled.top import Top, offer, sort_best_first
from bpr_stream.compiled.vectors import dot
from bpr_stream.records import NO_ROW, Longs, Records, Rows


@kernel
def rank_candidates(desk: Desk, weights: Records, users: Rows, top: Top) -> None:
    """Fill `top`, one row a user."""
    open_head(desk)
    for row in range(len(users)):
        count = fill_sheet(desk, np.int64(users[row]))
        mixed = gated_weights(weights, desk.sheet)
        for n in range(count):
            offer(top, row, desk.sheet.items[n], dot(mixed, features_of(desk.sheet, n)))
        sort_best_first(top, row)


@kernel
def continue_lists(top: Top, rows: Longs, more: Top) -> None:
    """Fill up `top[rows[k]]` from `more[k]`. The scores are moved down, to go on from the last candidate's."""
    for k, row in enumerate(rows):
        items, scores, candidates = top.items[row], top.scores[row], 0
        while items[candidates] != NO_ROW:
            candidates += 1
        count, shift = candidates, 0.0
        for place, item in enumerate(more.items[k]):
            is_listed = False
            for n in range(candidates):
                is_listed |= items[n] == item
            if count < len(items) and item != NO_ROW and not is_listed:
                if count == candidates > 0:
                    shift = float(scores[count - 1]) - more.scores[k, place]
                items[count], scores[count] = item, more.scores[k, place] + shift
                scores[count] = min(scores[count], scores[max(count - 1, 0)])  # against rounding
                count += 1
