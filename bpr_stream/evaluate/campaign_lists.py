"""Makes one list for each campaign during the replay: the list under its own rules and that campaign alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bpr_stream.config.rules import Campaign, Rules
from bpr_stream.evaluate.trials import LIST_ITEMS
from bpr_stream.lists.make import Lists
from bpr_stream.model.model import Model
from bpr_stream.records import NO_ROW, Longs, Rows

MOST_LISTS = 100_000  # of all campaigns together; beyond that, each gets an even sample of the moments

_CAMPAIGNS_PER_MAKER = 8  # a `Lists` keeps only a few boosts and scopes, and would make them anew for each list


class CampaignLists(NamedTuple):
    """One campaign's lists."""

    numbers: Longs  # of the trials' moments at which they were made
    lists: Rows


class CampaignReplay:
    """Says which campaigns' lists are due at each moment, and holds them."""

    def __init__(self, model: Model, rules: Rules, campaigns: Sequence[Campaign], moments: int) -> None:
        self._stride = max(1, math.ceil(len(campaigns) * moments / MOST_LISTS))
        numbers = np.arange(0, moments, self._stride)
        makers = [Lists(model) for _ in campaigns[::_CAMPAIGNS_PER_MAKER]]
        self.by_name: dict[str, CampaignLists] = {}
        self._jobs = []
        for place, campaign in enumerate(campaigns):
            lists = np.full((len(numbers), LIST_ITEMS), NO_ROW, np.int32)
            self.by_name[campaign.name] = CampaignLists(numbers, lists)
            self._jobs.append((makers[place // _CAMPAIGNS_PER_MAKER], replace(rules, campaigns=(campaign,)), lists))

    def due(self, number: int) -> Iterator[tuple[Lists, Rules, Rows]]:
        """For each list to make at this moment: its maker, its rules, and the place for its items."""
        if number % self._stride == 0:
            for maker, rules, lists in self._jobs:
                yield maker, rules, lists[number // self._stride]
