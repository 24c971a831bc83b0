"""Turns users' counts of impressions into the items that their lists must leave out."""

from typing import NamedTuple

import numpy as np

from bpr_stream.config.rules import Rules
from bpr_stream.model.exposure import Exposure
from bpr_stream.records import Longs, Records, Rows

_UNUSED = np.iinfo(np.int32).max


class Fatigued(NamedTuple):
    """The items that users have been shown too often. Each list has an ascending row, padded with a large number."""

    resting: Rows
    unexplorable: Rows  # those that rest, and those that the user has passed over too often to be explored

    def at(self, positions: Longs) -> "Fatigued":
        return Fatigued(self.resting[positions], self.unexplorable[positions])


def fatigued_items(exposure: Exposure, impression_counts: Records, lists: int, rules: Rules, now: float) -> Fatigued:
    rests = exposure.rests(impression_counts, rules.fatigue, now) if rules.fatigue else impression_counts[:0]
    others = [rests, exposure.passed_over(impression_counts)] if rules.explore else [rests[:0]]
    return Fatigued(_by_list([rests], lists), _by_list(others, lists))


def _by_list(impression_counts: list[Records], lists: int) -> Rows:
    keys = np.concatenate([each["owner"].astype(np.int64) << 32 | each["item"] for each in impression_counts])
    keys.sort()
    lengths = np.bincount(keys >> 32, minlength=lists)
    table = np.full((lists, lengths.max(initial=0)), _UNUSED, np.int32)
    table[np.arange(table.shape[1]) < lengths[:, None]] = keys & _UNUSED
    return table
